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
        # The same goes for the callback that drops an import's lock.
        if is_function and frame.f_code.co_name != "cb" and next(started) == number:
            raise KeyboardInterrupt

    gc.disable()  # Python also drops what is raised in a weak reference's callback
    try:
        sys.setprofile(profile)
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
        gc.enable()
    return False
