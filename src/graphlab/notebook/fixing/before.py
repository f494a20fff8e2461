"""The code and the settings that a named cell ran with, which later cells may have edited.

It keeps no tensor and no model alive. Those are described, and a replay uses the present ones.
"""

from __future__ import annotations

import os
import re
import sys
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from types import (
    CodeType,
    FunctionType,
    ModuleType,
)
from typing import Any

import numpy as np
from torch import Tensor, nn

from graphlab.notebook.fixing.slots import (
    GLOBAL,
    MISSING,
    Slot,
    absent,
    copied,
    is_constant,
    is_definition,
    is_users,
    shape_of,
    slots_of,
)
from graphlab.notebook.fixing.state.words import READS, names_in
from graphlab.recorder.torch_internals import autograd

Path = tuple[str, ...]  # a variable, and then steps such as ".lr" and "[0]"

_DEEPEST, _MOST = 40, 50_000  # Beyond these it is data, and no setting.


@dataclass(eq=False)
class _Kept:
    shape: object  # what another value must share with it to be compared part by part
    value: Any = MISSING  # if it can be put back: a constant, a function, a class or a module
    parts: dict[str, _Kept] = field(default_factory=dict)
    is_data: bool = False  # then nothing here shows whether it was edited
    only: weakref.ref[Any] | None = None  # for a module's data, which a reload may have edited


@dataclass(frozen=True, eq=False)
class Change:
    """Something that is no longer as it was, with the value that it had."""

    path: Path
    slot: Slot
    value: Any

    @property
    def can_be_undone(self) -> bool:
        return self.value is not MISSING and self.slot.can_be_set

    @contextmanager
    def undone(self) -> Iterator[None]:
        now = self.slot.get()
        try:
            self.slot.set(copied(self.value))
            yield
        finally:
            if self.slot.get() is not now:
                self.slot.set(now)

    @property
    def is_code(self) -> bool:
        return isinstance(self.value, CodeType) or is_definition(self.value)

    @property
    def name(self) -> str:
        """As the user would write it."""
        steps = takewhile(lambda step: step != ".__code__" and step[0] != "<", self.path)
        name = re.sub(r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1", "".join(steps))
        return re.sub(r"(.*)\.__class__", r"type(\1)", name)


class Before:
    """Whatever `names` lead to now, apart from the variables that the cell makes `itself`."""

    def __init__(
        self,
        namespace: dict[str, Any],
        names: Iterable[str],
        itself: Iterable[str] = (),
        imports: Iterable[str] = (),
    ) -> None:
        self.codes: list[CodeType] = []  # of the notebook's functions
        self.variables: dict[str, _Kept] = {}
        self.with_data: set[str] = set()
        self._namespace, self._waiting = namespace, list(names)
        self._count = 0
        self._files: dict[str, float] = {}
        self._seen: dict[int, tuple[object, _Kept]] = {}
        with autograd.functions_disabled():
            self.imports = {
                name: self._keep(sys.modules[name], 0) for name in imports if name in sys.modules
            }
            passed = {*itself, "get_ipython"}
            for name in self._waiting:  # It grows by the variables that functions read.
                if name in namespace and name not in passed:
                    passed.add(name)
                    self._count = 0
                    kept = self.variables[name] = self._keep(namespace[name], 0)
                    self.with_data |= {name} if kept.is_data else set()
        self._seen.clear()

    def edited_files(self) -> list[str]:
        return [file for file, time in self._files.items() if time_of(file) != time]

    def changes(self) -> list[Change]:
        found: dict[tuple[int, object], Change] = {}
        compared: dict[tuple[int, int], tuple[object, bool]] = {}

        def differs(kept: _Kept, now: Any, path: Path, into: Any) -> bool:
            """It notes the changes to the parts of `now`, unless `into` is None."""
            key = id(kept) + (into is None), id(now)
            if key not in compared:
                compared[key] = now, False
                slots = slots_of(now, self._namespace)
                # `net.forward = ...` hides what its class has under that name.
                hiding = (step for step in slots if step[1] != "_" and hasattr(type(now), step[1:]))
                added = {
                    step: _Kept(MISSING) for step in hiding if slots[step].get() is not MISSING
                }
                results = [
                    look(part, slots.get(step) or absent(now, step), (*path, step), into)
                    for step, part in (added | kept.parts if kept.parts else {}).items()
                ]
                compared[key] = now, any(results)
            return compared[key][1]

        def look(kept: _Kept, slot: Slot, path: Path, into: Any) -> bool:
            now = slot.get()
            is_other = now is MISSING or shape_of(now) != kept.shape
            is_other |= kept.only is not None and kept.only() is not now
            if is_definition(kept.value) and now is not kept.value:
                # A cell that was run again as it stood has made an equal one.
                is_other = is_other or differs(kept, now, path, None)
                now = kept.value if is_other else now
            if is_other and into is not None:
                into.setdefault((id(slot.holder), slot.key), Change(path, slot, kept.value))
            if kept.parts and (not is_other or now is kept.value):
                return differs(kept, now, path, into) or is_other
            return is_other

        with autograd.functions_disabled():
            for holder, roots in (sys.modules, self.imports), (self._namespace, self.variables):
                for name, kept in roots.items():
                    look(kept, Slot(holder, name, True), (name,), found)
        return list(found.values())

    def _keep(self, value: Any, depth: int) -> _Kept:
        if is_constant(value):
            return _Kept(shape_of(value), copied(value))
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        kept = _Kept(shape_of(value), value if is_definition(value) else MISSING)
        self._seen[id(value)] = value, kept
        if type(value) is FunctionType and value.__globals__ is self._namespace:
            self.codes.append(value.__code__)
            self._waiting += names_in(value.__code__, *READS)
        if type(value) is ModuleType and is_users(value) and (file := vars(value).get("__file__")):
            self._files[file] = time_of(file)
        is_within = depth < _DEEPEST and self._count < _MOST
        slots = slots_of(value, self._namespace) if is_within else {}
        self._count += len(slots)
        for step, slot in slots.items():
            if (part := slot.get()) is not MISSING:
                kept.parts[step] = self._keep(part, depth + 1)
                is_global = type(value) is ModuleType or step.startswith(GLOBAL)
                if is_global and issubclass(type(part), (Tensor, np.ndarray)):
                    kept.parts[step].only = weakref.ref(part)
        if not (is_definition(value) or issubclass(type(value), nn.Parameter)):
            parts = (part for step, part in kept.parts.items() if step != "._buffers")
            kept.is_data = not slots or any(part.is_data for part in parts)
        return kept


def time_of(file: str) -> float:
    return os.path.getmtime(file) if os.path.exists(file) else 0
