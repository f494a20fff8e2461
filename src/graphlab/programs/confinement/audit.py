"""Refusing the writes that got past the detours, where the system itself will not."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from graphlab.programs.confinement.overlay import DEVICE
from graphlab.programs.confinement.python_files import WRITING
from graphlab.programs.confinement.trial import Trial

# Which arguments of each event are paths that it changes.
_CHANGES = {
    "open": slice(1),
    "os.rename": slice(2),
    "os.link": slice(2),
    "os.symlink": slice(1, 2),
    **{
        f"os.{name}": slice(1)
        for name in ("remove", "rmdir", "mkdir", "truncate", "chmod", "chown", "utime", "setxattr")
    },
}
_NATIVE_WRITER = re.compile(
    r"_?w?(fopen|open|openat|creat|unlink|remove|rename|mkdir|rmdir|truncate|system|popen)(64)?"
    r"|(Create|Delete|Move|Copy)File(Ex)?[AW]|(Create|Remove)Directory[AW]"
)

_running: list[tuple[Trial, Callable[[], bool]]] = []
# The threads that outlive a trial stay refused, as they do under Landlock.
_left_behind: WeakKeyDictionary[threading.Thread, Trial] = WeakKeyDictionary()


@contextmanager
def refusing_writes(trial: Trial, outsiders: frozenset[int]) -> Iterator[None]:
    _add_hook()
    _running.append((trial, lambda: threading.get_ident() not in outsiders))
    try:
        yield
    finally:
        _running.pop()
        for thread in threading.enumerate():
            if thread.ident not in outsiders and thread is not threading.current_thread():
                _left_behind[thread] = trial


@cache
def _add_hook() -> None:
    sys.addaudithook(_hear)  # It can never be taken off.


def _hear(event: str, args: tuple[Any, ...]) -> None:
    if event not in _CHANGES and event != "ctypes.dlsym":
        return
    if _running and _running[-1][1]():
        trial = _running[-1][0]
    elif _left_behind and threading.current_thread() in _left_behind:
        trial = _left_behind[threading.current_thread()]
    else:
        return
    if event == "ctypes.dlsym":
        if _NATIVE_WRITER.fullmatch(str(args[1])):
            raise trial.refuse(f"call {args[1]} through ctypes")
    elif event != "open" or args[2] & WRITING:
        shared = tuple(folder + os.sep for folder in trial.shared)
        for path in (os.fsdecode(each) for each in args[_CHANGES[event]] if type(each) is not int):
            whole = os.path.abspath(path)
            if not (DEVICE.match(whole) or (whole + os.sep).startswith(shared)):
                raise trial.refuse(f"change {path}")
