"""Running a widget's callback on the thread that runs cells."""

from __future__ import annotations

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class CellThread:
    """The thread on which this object was made.

    JupyterLab may deliver clicks on another thread, while a cell runs. A measurement seeds the
    random generator and resets the compiler, so it must wait until that cell has ended.
    """

    def __init__(self) -> None:
        self._thread = threading.current_thread()
        self._loop: asyncio.AbstractEventLoop | None
        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:
            self._loop = None

    def run(self, work: Callable[[], None]) -> None:
        if self._loop is None or threading.current_thread() is self._thread:
            work()
        else:
            self._loop.call_soon_threadsafe(work)


@contextmanager
def interruptible() -> Iterator[None]:
    """A kernel ignores an interrupt unless it is answering a message on its main thread.

    The caller must catch the KeyboardInterrupt, which would otherwise end the kernel's event loop.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
