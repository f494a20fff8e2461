"""Calling a function on a thread of its own, since Landlock binds a thread for good."""

from __future__ import annotations

import contextvars
import ctypes
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from graphlab.programs.confinement.diversions import Detours

Result = TypeVar("Result")

_SLICE = 0.05  # seconds


def call_on_own_thread(function: Callable[[], Result]) -> Result:
    """An interrupt is passed on to it. A second one leaves it behind, if it is stuck."""
    outcome: Future[Result] = Future()

    def work() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
    try:
        thread.start()
        while not outcome.done():
            thread.join(_SLICE)
    except BaseException:
        if thread.ident is not None and not outcome.done():
            interrupt = ctypes.py_object(KeyboardInterrupt)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident), interrupt)
            outcome.exception()
        raise
    return outcome.result()


def _sleep(sleep: Any, seconds: float) -> None:
    end = time.monotonic() + seconds
    sleep(min(seconds, _SLICE))
    while (left := end - time.monotonic()) > 0:
        sleep(min(left, _SLICE))


def _wait(wait: Any, event: threading.Event, timeout: float | None = None) -> bool:
    while timeout is None and not wait(event, _SLICE):
        pass
    return wait(event, timeout)


def _get(get: Any, source: Any, block: bool = True, timeout: float | None = None) -> Any:
    while block and timeout is None:
        with suppress(queue.Empty):
            return get(source, timeout=_SLICE)
    return get(source, block, timeout)


# Only the main thread is woken by an interrupt, so this one waits in slices.
DETOURS: Detours = {"time:sleep": _sleep, "threading:Event.wait": _wait, "queue:Queue.get": _get}
