"""Getting back on its feet after an interrupt, such as Ctrl-C, that the program caught.

An interrupt can land between any two instructions, also where torch or graphlab has just taken the
mode off its stack. No `finally` covers them all. So each backward, which is seen with or without
the mode, checks that the mode is where it should be.
"""

from __future__ import annotations

from types import FrameType

from graphlab.recorder.compiled.compiled_calls import CompiledCalls
from graphlab.recorder.guard import Guard
from graphlab.recorder.intercept.mode import Mode

INTERRUPTED = (
    "An interrupt hit graphlab while it was taking notes, so it may have missed some of the"
    " operations between then and the next backward."
)
_IN_MODE = Mode.__torch_function__.__code__


def recover(guard: Guard, mode: Mode, compiled: CompiledCalls, engine: FrameType) -> None:
    """Call this as a backward starts. `engine` is the frame that stands in for torch's entry."""
    entry, frame = compiled.thread.entry, engine.f_back
    # The mode is rightly off in a compiled call, in a backward, and while it handles a call.
    while frame is not None and frame is not entry:
        if frame.f_code is engine.f_code or (frame.f_code is _IN_MODE and entry is None):
            break
        frame = frame.f_back
    if frame is None and mode.thread.following:
        above = mode.take_off()
        mode.put_on(above or 0)
        compiled.thread.entry = compiled.thread.call = None
        guard.was_interrupted |= above is None or entry is not None
    if guard.was_interrupted:
        guard.notices[INTERRUPTED] = None
