"""What other threads are working on. Putting that back would undo their work too."""

from __future__ import annotations

import sys
import threading
from types import CellType, FunctionType, ModuleType
from typing import Any

from graphlab.notebook.fixing.state.kinds import Sort, kind_of
from graphlab.notebook.fixing.state.reach import Reach
from graphlab.notebook.fixing.state.words import names_in
from graphlab.recorder.source.frames import outwards


def in_use(namespace: dict[str, Any]) -> tuple[set[int], set[int]]:
    """The ids of the objects whose methods other threads are in, and of all that the user's use."""
    serving = set(map(id, threading.enumerate()))
    theirs, rebinds = Reach(namespace, serving, deep=False), False
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    for frame in (each for innermost in frames.values() for each in outwards(innermost)):
        variables = dict(frame.f_locals)
        if theirs.is_users_code(frame.f_globals):
            theirs.add_code(frame.f_code, frame.f_globals)
            rebinds |= frame.f_globals is namespace and any(names_in(frame.f_code, "STORE_GLOBAL"))
            if frame.f_locals is not frame.f_globals:
                theirs.add("", *variables.values())
        serving.add(id(variables.get("self")))
    theirs.walk()
    changeable = {
        key
        for key in theirs.holdings
        if kind_of(value := theirs.objects[key]).sort is not Sort.FIXED
        and not issubclass(type(value), (type, ModuleType, FunctionType, CellType))
    }
    return serving, changeable if rebinds else changeable - {id(namespace)}
