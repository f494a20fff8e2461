"""Running a widget's callback on the thread that runs cells."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable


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
