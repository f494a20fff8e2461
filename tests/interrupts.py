"""Pressing Ctrl-C at an exact point."""

import gc
import inspect
import itertools
import sys


def interrupt_at(number, call):
    """Raise KeyboardInterrupt as the `number`th function starts. False if there were fewer."""
    started = itertools.count()

    def profile(frame, event, _):
        # Python drops what is raised while it closes a generator.
        is_function = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if is_function and next(started) == number:
            raise KeyboardInterrupt

    # It also drops what is raised in a weak reference's callback. The call then runs to its end.
    dropped, hook = [], sys.unraisablehook
    sys.unraisablehook = lambda event: dropped.append(event.exc_type)
    gc.disable()  # Python 3.11.2 can crash if it collects while a profiler is set.
    try:
        sys.setprofile(profile)
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
        gc.enable()
        sys.unraisablehook = hook
    assert set(dropped) <= {KeyboardInterrupt}
    return bool(dropped)
