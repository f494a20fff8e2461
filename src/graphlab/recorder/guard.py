"""Running the recorder's bookkeeping where the program can neither see it nor be stopped by it."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from graphlab.errors import GraphlabWarning
from graphlab.recorder.interrupts import interrupt_in
from graphlab.recorder.torch_internals import autograd, compiler, lookup
from graphlab.trace.credentials import masked
from graphlab.trace.timeline import STOPPED_WATCHING

Result = TypeVar("Result")
TOO_DEEP = (
    "The program came too close to Python's recursion limit for graphlab to take notes, so it may"
    " have missed some of the deepest operations."
)
STOPPED_TOO_DEEP = (
    f"{STOPPED_WATCHING} when the program came too close to Python's recursion limit;"
    " your program goes on unchanged."
)
_ROOM = 100  # frames: bookkeeping that needs more has run away


class _Thread(threading.local):
    # For each tracer that is running, where the function mode lay until it began.
    pauses: tuple[int | None, ...] = ()


class Guard:
    def __init__(self) -> None:
        self.notices: dict[str, None] = {}  # what could not be seen, in whole sentences
        self.lock = threading.RLock()
        self.thread = _Thread()
        self.was_interrupted = False
        # The observers whose notes can go missing without making later conclusions wrong.
        self.dispensable: tuple[object, ...] = ()
        # Work that has been put off. It is done before any observer but those that can do without.
        self.owed: Callable[[], None] | None = None
        self.unhurried: set[object] = set()
        if unsupported := lookup.notice():
            self.notices[unsupported] = None
        self.active = not unsupported

    @partial(compiler.never_compile, nor_callees=True)
    def run(self, observer: Callable[..., Result], *args: Any) -> Result | None:
        """Call `observer`. A fault in it ends the watching, with one warning, and gives None.

        An interrupt is the program's, and passes through.
        """
        if not self.active or self.thread.pauses:
            return None
        try:
            with self.lock, autograd.functions_disabled():
                if self.owed and observer not in self.unhurried:
                    self.owed()
                return observer(*args)
        except BaseException as error:
            try:
                if type(error) is RecursionError:
                    _descend(_ROOM)
            except RecursionError:  # the program may still fit, or else will raise by itself
                self.active &= observer in self.dispensable
                self.notices[TOO_DEEP if self.active else STOPPED_TOO_DEEP] = None
                return None
            if interrupt_in(error) is None:
                self._stand_aside(error)
                return None
            self.was_interrupted = True
            # In a variable it would make a cycle, and keep the program's tensors alive.
            raise interrupt_in(error) or error  # noqa: B904

    def _stand_aside(self, fault: BaseException) -> None:
        self.active = False
        if self.owed:  # what went before the fault was seen, and still counts
            with suppress(Exception), self.lock, autograd.functions_disabled():
                self.owed()
        notice = masked(
            f"{STOPPED_WATCHING} after a fault of its own ({type(fault).__name__}: {fault});"
            " your program goes on unchanged."
        )
        self.notices[notice] = None
        warn(notice)


def _descend(levels: int) -> None:
    if levels:
        next(map(_descend, (levels - 1,)))  # through C, which may have a limit of its own


def warn(notice: str) -> None:
    try:
        warnings.warn(notice, GraphlabWarning, stacklevel=3)
    except GraphlabWarning:  # warnings are errors here, and this one must stop nothing
        print(notice, file=sys.stderr)
