"""Having Linux refuse a thread, and all that it starts, every write outside some folders."""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from graphlab.programs.confinement.linux import call

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_SET_NO_NEW_PRIVILEGES = 38
_WRITE_FILE = 1 << 1
_REMOVE_OR_MAKE = sum(1 << bit for bit in range(4, 13))
_REFER, _TRUNCATE = 1 << 13, 1 << 14
_CONNECT_TCP = 1 << 1


@cache
def version() -> int:
    """0 where there is no Landlock."""
    with suppress(OSError):
        return call("syscall", _CREATE_RULESET, None, 0, 1) if sys.platform == "linux" else 0
    return 0


def restrict_this_thread(writable: Iterable[str]) -> None:
    """It cannot be lifted. From version 4 on it also refuses every TCP connection."""
    to_files = _WRITE_FILE | _TRUNCATE * (version() >= 3)
    changes = to_files | _REMOVE_OR_MAKE | _REFER * (version() >= 2)
    handled = struct.pack("QQ", changes, _CONNECT_TCP * (version() >= 4))
    rules = call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    # Workers pass tensors through /dev/shm, and CUDA writes to its devices and its threads' names.
    allowed = dict.fromkeys((*writable, "/dev/shm"), changes) | {
        "/dev": to_files,
        "/proc": to_files,
    }
    try:
        for folder in filter(os.path.isdir, allowed):
            descriptor = os.open(folder, os.O_PATH)
            rule = struct.pack("=Qi", allowed[folder], descriptor)
            call("syscall", _ADD_RULE, rules, 1, rule, 0)
            os.close(descriptor)
        call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        call("syscall", _RESTRICT_SELF, rules, 0)
    finally:
        os.close(rules)
