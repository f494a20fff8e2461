"""Calling the C library."""

from __future__ import annotations

import ctypes
import os


def call(function: str, *args: int | str | bytes | None) -> int:
    values = [
        ctypes.c_long(each) if isinstance(each, int) else each and os.fsencode(each)
        for each in args
    ]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*values)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
