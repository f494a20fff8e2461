"""Running the recorder's bookkeeping where the program can neither see it nor be stopped by it."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from graphlab.errors import GraphlabWarning
from graphlab.recorder.torch_internals import autograd, compiler, lookup
from graphlab.trace.timeline import STOPPED_WATCHING

Result = TypeVar("Result")


class _Thread(threading.local):
    # For each tracer that is running, where the function mode lay until it began.
    pauses: tuple[int | None, ...] = ()


class Guard:
    def __init__(self) -> None:
        self.notices: dict[str, None] = {}  # what could not be seen, in whole sentences
        self.lock = threading.RLock()
        self.thread = _Thread()
        self.was_interrupted = False
        if unsupported := lookup.notice():
            self.notices[unsupported] = None
        self.active = not unsupported

    @partial(compiler.never_compile, nor_callees=True)
    def run(self, observer: Callable[..., Result], *args: Any) -> Result | None:
        """Call `observer`. A fault in it ends the watching, with one warning, and gives None."""
        if not self.active or self.thread.pauses:
            return None
        try:
            with self.lock, autograd.functions_disabled():
                return observer(*args)
        except Exception as fault:
            self._stand_aside(fault)
            return None
        except BaseException:
            self.was_interrupted = True
            raise

    def _stand_aside(self, fault: Exception) -> None:
        self.active = False
        notice = (
            f"{STOPPED_WATCHING} after a fault of its own ({type(fault).__name__}: {fault});"
            " your program goes on unchanged."
        )
        self.notices[notice] = None
        warn(notice)


def warn(notice: str) -> None:
    try:
        warnings.warn(notice, GraphlabWarning, stacklevel=3)
    except GraphlabWarning:  # warnings are errors here, and this one must stop nothing
        print(notice, file=sys.stderr)
