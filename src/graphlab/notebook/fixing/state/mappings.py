"""Memory that is a file. A write to it would reach the disk at once, so none may happen."""

from __future__ import annotations

import ctypes
import gc
import mmap
import os
import sys
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

CAN_BE_PRIVATE = sys.platform == "linux"
_MAY_MOVE, _MOVE_TO, _MAP_FIXED, _MAP_NORESERVE = 1, 2, 0x10, 0x4000
_GONE = " (deleted)"
_NO_FILES = ("/dev/zero", "/dev/shm/torch_", "/dev/shm/pym-", "/memfd:", "/SYSV")


@dataclass(frozen=True)
class Mapping:
    start: int
    end: int
    is_writable: bool
    path: str = ""
    offset: int = 0


class Mappings:
    """Those that are read-only, and those that write through to a file."""

    def __init__(self) -> None:
        found = _listed_by_linux() if CAN_BE_PRIVATE else _made_by_python()
        self._all = sorted(found, key=lambda each: each.start)
        self._ends = [each.end for each in self._all]

    def over(self, start: int, end: int) -> list[Mapping]:
        first = last = bisect_left(self._ends, start + 1)
        while last < len(self._all) and self._all[last].start < end:
            last += 1
        return self._all[first:last]


def _listed_by_linux() -> Iterator[Mapping]:
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).split("\n")[:-1]:
        span, rights, offset, _, _, *rest = line.split(maxsplit=5)
        path, (start, end) = "".join(rest), (int(each, 16) for each in span.split("-"))
        is_device = path.startswith("/dev/") and not path.startswith("/dev/shm/")
        is_file = path.startswith("/") and not path.startswith(_NO_FILES) and not is_device
        if is_file and rights in ("r--s", "r--p", "rw-s"):
            yield Mapping(start, end, "w" in rights, path.replace(r"\012", "\n"), int(offset, 16))


def _made_by_python() -> Iterator[Mapping]:
    for each in gc.get_objects():
        if (
            issubclass(type(each), mmap.mmap)
            and not each.closed
            and "ACCESS_COPY" not in mmap.mmap.__repr__(each)
        ):
            memory = np.frombuffer(each, np.uint8)
            yield Mapping(
                memory.ctypes.data, memory.ctypes.data + len(each), memory.flags.writeable
            )


@contextmanager
def made_private(mapping: Mapping) -> Iterator[None]:
    """Put a copy-on-write mapping at the same address, which every view and tensor then sees."""
    start, size = mapping.start, mapping.end - mapping.start
    with ExitStack() as on_exit:
        if mapping.path.endswith(_GONE):  # It cannot be opened, but it may have another name.
            source, flags = -1, mmap.MAP_ANONYMOUS
        else:
            source, flags = os.open(mapping.path, os.O_RDONLY), 0
            on_exit.callback(os.close, source)
        aside = _call("mremap", start, 0, size, _MAY_MOVE)  # a second mapping of the same pages
        on_exit.callback(_call, "mremap", aside, size, size, _MAY_MOVE | _MOVE_TO, start)
        flags |= mmap.MAP_PRIVATE | _MAP_FIXED | _MAP_NORESERVE
        _call("mmap", start, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, source, mapping.offset)
        if source == -1:
            ctypes.memmove(start, aside, size)
        yield


def _call(name: str, *arguments: int) -> int:
    function = getattr(ctypes.CDLL(None, use_errno=True), name)
    function.restype = ctypes.c_ssize_t
    result: int = function(*map(ctypes.c_ssize_t, arguments))
    if result == -1:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result
