"""Hold back what a step prints when it is called again, so that a ``print`` shows once."""

from __future__ import annotations

import bdb
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO


@contextmanager
def held_back(printed: list[str]) -> Iterator[None]:
    """Add the block's output to ``printed``. If it is interrupted, the output shows after all."""
    try:
        with redirect_stdout(_Holder(sys.stdout, printed)):
            yield
    except BaseException:
        print("".join(printed), end="")
        raise


class _Holder:
    def __init__(self, stream: TextIO, printed: list[str]) -> None:
        self._stream, self._printed = stream, printed

    def write(self, text: str) -> int:
        # A debugger that has stopped in the step must still be seen, and so must a logger that
        # was set up in the step and has kept this stream.
        frames = traceback.walk_stack(sys._getframe())
        if sys.stdout is not self or any(f.f_code.co_filename == bdb.__file__ for f, _ in frames):
            return self._stream.write(text)
        self._printed.append(text)
        return len(text)

    def flush(self) -> None:
        self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
