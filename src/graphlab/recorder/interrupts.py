"""Telling an interrupt, which is the program's, from an error that the bookkeeping caused.

A signal handler runs wherever the main thread happens to be, and may raise any class. So does a
debugger, and one thread can raise in another. Only the traceback tells, and it is read after the
fact: wrapping the handlers would show in `signal.getsignal`.
"""

from __future__ import annotations

import dis
import inspect
import os
import signal
import sys
from functools import partial
from pathlib import Path
from types import FrameType

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_CALLED = sys.stdlib_module_names | {"torch", "numpy"}  # whose native code the bookkeeping calls
_DELETED = object()


def pass_on(error: BaseException) -> None:
    """Begin each `except` with this, so that it handles only what its own `try` caused."""
    if isinstance(error, RecursionError) or interrupt_in(error) is not None:
        raise


def interrupt_in(error: BaseException) -> BaseException | None:
    """`error` if it is an interrupt, or the one that it wraps, as in a generator."""
    if _is_interrupt(error):
        return error
    return None if error.__cause__ is None else interrupt_in(error.__cause__)


def _is_interrupt(error: BaseException) -> bool:
    if not isinstance(error, Exception):
        return True
    link = error.__traceback__
    while link is not None and link.tb_next is not None:
        link = link.tb_next
        if is_handler(link.tb_frame):
            return True
    if link is None or link.tb_frame.f_code.co_code[link.tb_lasti] == dis.opmap["RAISE_VARARGS"]:
        return False
    # No statement raised it, so native code did, or another thread. That can send only a class.
    if type(error).__module__.partition(".")[0] not in _CALLED:
        return True
    return not error.args and not isinstance(error, (StopIteration, MemoryError))


def is_handler(frame: FrameType) -> bool:
    """A handler is given the frame that it interrupts, though it may have let go of it since."""
    code = frame.f_code
    if code.co_filename.startswith(_PACKAGE) or frame.f_back is None:
        return False
    names, rest, _, variables = inspect.getargvalues(frame)
    given = [variables.get(name, _DELETED) for name in names[: code.co_argcount]]
    if rest is not None:
        more = variables.get(rest, _DELETED)
        given += more if type(more) is tuple else (more,)
    if any(each is frame.f_back for each in given) or (given and given[-1] is _DELETED):
        return True
    return any(_code_of(signal.getsignal(number)) is code for number in signal.valid_signals())


def _code_of(handler: object) -> object:
    while isinstance(handler, partial):
        handler = handler.func
    if callable(handler) and not inspect.isroutine(handler):
        handler = type(handler).__call__
    return getattr(handler, "__code__", None)
