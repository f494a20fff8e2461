"""The code and the settings that a named cell ran with, which later cells may have edited.

It keeps no tensor and no model alive. Those are described, and a replay uses the present ones.
"""

from __future__ import annotations

import argparse
import copy
import os
import re
import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache, partial
from itertools import takewhile
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader

from graphlab.notebook.fixing.state import kinds
from graphlab.notebook.fixing.state.words import READS, names_in
from graphlab.recorder.source.sites import is_users_file
from graphlab.recorder.torch_internals import autograd

Path = tuple[str, ...]  # a variable, and then steps such as ".lr" and "[0]"

# It is asked for each object of a long list.
is_users: Callable[[Any], bool] = lru_cache(64)(kinds.is_users)

_MISSING = object()
_GLOBAL = "'s "  # the step from a function to a variable of its module
_LONGEST, _DEEPEST, _MOST = 1000, 40, 50_000  # Beyond these it is data, and no setting.
_CONSTANTS = (
    *(str, bytes, int, float, complex, type(None), range, slice, Enum, PurePath, CodeType),
    *(np.number, np.bool_, torch.dtype, torch.device, torch.Size),
)
_WRAPPERS = (MethodType, staticmethod, classmethod, property, partial)
_INSIDES = ("__func__", "__self__", "fget", "fset", "func", "args", "keywords")
_WITH_PRIVATE_STATE = (Optimizer, LRScheduler, DataLoader)
_WITH_SETTINGS = (nn.Module, SimpleNamespace, argparse.Namespace, *_WITH_PRIVATE_STATE)
_BOOKKEEPING = {
    *("__builtins__", "__spec__", "__loader__", "__doc__", "__dict__", "__weakref__"),
    *("__annotations__", "__firstlineno__", "__warningregistry__", "__slotnames__", "_abc_impl"),
    *("__dataclass_fields__", "__dataclass_params__"),
}


@dataclass(frozen=True, eq=False)
class Slot:
    """An attribute or an item."""

    holder: Any
    key: Any
    is_item: bool = False

    def get(self) -> Any:
        if self.is_item:
            is_there = not isinstance(self.holder, dict) or self.key in self.holder
            return self.holder[self.key] if is_there else _MISSING
        if isinstance(self.holder, type):
            return vars(self.holder).get(self.key, _MISSING)
        with suppress(AttributeError, ValueError):
            return object.__getattribute__(self.holder, self.key)
        return _MISSING

    @property
    def can_be_set(self) -> bool:
        return not issubclass(type(self.holder), (tuple, *_WRAPPERS))

    def set(self, value: object) -> None:
        holder, key = self.holder, self.key
        base: Any = type if isinstance(holder, type) else object
        if value is _MISSING:
            holder.pop(key, None) if self.is_item else base.__delattr__(holder, key)
        elif self.is_item:
            holder[key] = value
        else:
            base.__setattr__(holder, key, value)


@dataclass(eq=False)
class _Kept:
    shape: object  # what another value must share with it to be compared part by part
    value: Any = _MISSING  # if it can be put back: a constant, a function, a class or a module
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
        return self.value is not _MISSING and self.slot.can_be_set

    @contextmanager
    def undone(self) -> Iterator[None]:
        now = self.slot.get()
        try:
            self.slot.set(_copied(self.value))
            yield
        finally:
            if self.slot.get() is not now:
                self.slot.set(now)

    @property
    def is_code(self) -> bool:
        return isinstance(self.value, CodeType) or _is_definition(self.value)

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
        return [file for file, time in self._files.items() if _time_of(file) != time]

    def changes(self) -> list[Change]:
        found: dict[tuple[int, object], Change] = {}
        compared: dict[tuple[int, int], tuple[object, bool]] = {}

        def differs(kept: _Kept, now: Any, path: Path, into: Any) -> bool:
            """It notes the changes to the parts of `now`, unless `into` is None."""
            key = id(kept) + (into is None), id(now)
            if key not in compared:
                compared[key] = now, False
                slots = self._slots(now)
                results = [
                    look(part, slots.get(step) or _absent(now, step), (*path, step), into)
                    for step, part in kept.parts.items()
                ]
                compared[key] = now, any(results)
            return compared[key][1]

        def look(kept: _Kept, slot: Slot, path: Path, into: Any) -> bool:
            now = slot.get()
            is_other = now is _MISSING or _shape(now) != kept.shape
            is_other |= kept.only is not None and kept.only() is not now
            if _is_definition(kept.value) and now is not kept.value:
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
        if _is_constant(value):
            return _Kept(_shape(value), _copied(value))
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        kept = _Kept(_shape(value), value if _is_definition(value) else _MISSING)
        self._seen[id(value)] = value, kept
        if type(value) is FunctionType and value.__globals__ is self._namespace:
            self.codes.append(value.__code__)
            self._waiting += names_in(value.__code__, *READS)
        if type(value) is ModuleType and is_users(value) and (file := vars(value).get("__file__")):
            self._files[file] = _time_of(file)
        slots = self._slots(value) if depth < _DEEPEST and self._count < _MOST else {}
        self._count += len(slots)
        for step, slot in slots.items():
            if (part := slot.get()) is not _MISSING:
                kept.parts[step] = self._keep(part, depth + 1)
                is_global = type(value) is ModuleType or step.startswith(_GLOBAL)
                if is_global and issubclass(type(part), (Tensor, np.ndarray)):
                    kept.parts[step].only = weakref.ref(part)
        if not (_is_definition(value) or issubclass(type(value), nn.Parameter)):
            parts = (part for step, part in kept.parts.items() if step != "._buffers")
            kept.is_data = not slots or any(part.is_data for part in parts)
        return kept

    def _slots(self, value: Any) -> dict[str, Slot]:
        """Where its settings and its code are, by the step that leads to each."""
        kind = type(value)
        if issubclass(kind, (type, ModuleType)):
            if value is sys.modules["__main__"] or not is_users(value):
                return {}
            slots = _attributes(value, vars(value))
            if isinstance(value, type):
                slots[".__bases__"] = Slot((value.__bases__,), 0, True)
            return slots
        if kind is FunctionType:
            return self._slots_of_function(value)
        if issubclass(kind, _WRAPPERS):
            return _attributes(value, _INSIDES)
        if issubclass(kind, Tensor):
            return _attributes(value, ["requires_grad"] * issubclass(kind, nn.Parameter))
        slots = _items(value)
        if is_users(kind) or issubclass(kind, _WITH_SETTINGS):
            own = Slot(value, "__dict__").get()
            names = [*(() if own is _MISSING else own), *getattr(kind, "__slots__", ())]
            if issubclass(kind, _WITH_PRIVATE_STATE):
                names = [each for each in names if each[0] != "_" and each not in ("state", "step")]
            slots |= _attributes(value, [*names, *["__class__"] * is_users(kind)])
        return slots

    def _slots_of_function(self, function: FunctionType) -> dict[str, Slot]:
        names = function.__globals__
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        slots = {f"<{name}>": Slot(cell, "cell_contents") for name, cell in cells}
        if names is not self._namespace and not is_users_file(names.get("__file__") or "<"):
            wrapped = vars(function).get("__wrapped__", _MISSING)  # by a library's decorator
            return {step: slot for step, slot in slots.items() if slot.get() is wrapped}
        slots |= _attributes(function, ("__code__", "__defaults__", "__kwdefaults__"))
        if names is not self._namespace:
            for name in names.keys() & names_in(function.__code__, *READS):
                slots[f"{_GLOBAL}{name}"] = Slot(names, name, True)
        return slots


def _attributes(holder: object, names: Iterable[str]) -> dict[str, Slot]:
    return {f".{name}": Slot(holder, name) for name in names if name not in _BOOKKEEPING}


def _items(value: Any) -> dict[str, Slot]:
    if not issubclass(type(value), (dict, list, tuple)) or len(value) > _LONGEST:
        return {}
    keys = value if isinstance(value, dict) else range(len(value))
    # By position unless it has a name, since a hook's key is new each time.
    return {
        f"[{key if type(key) is str else index!r}]": Slot(value, key, True)
        for index, key in enumerate(keys)
    }


def _absent(holder: Any, step: str) -> Slot:
    if step.startswith(_GLOBAL):
        return Slot(holder.__globals__, step.removeprefix(_GLOBAL), True)
    return Slot(holder, step[1:]) if step[0] == "." else Slot((_MISSING,), 0, True)


def _is_constant(value: Any, depth: int = 3) -> bool:
    kind = type(value)
    if kind in (list, tuple, set, frozenset, dict, OrderedDict):
        parts = (
            (*value, *value.values()) if isinstance(value, dict) and len(value) <= 100 else value
        )
        return (
            depth > 0 and len(value) <= 100 and all(_is_constant(each, depth - 1) for each in parts)
        )
    return issubclass(kind, _CONSTANTS)


def _copied(value: Any) -> Any:
    return copy.deepcopy(value) if type(value) in (list, tuple, set, dict, OrderedDict) else value


def _is_definition(value: Any) -> bool:
    """A function that closes over objects is none: it belongs to those that it was made for."""
    if type(value) is FunctionType:
        held = [Slot(cell, "cell_contents").get() for cell in value.__closure__ or ()]
        held += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return all(_is_constant(each) or isinstance(each, type) for each in held)
    if type(value) in (staticmethod, classmethod):
        return _is_definition(value.__func__)
    if type(value) is BuiltinFunctionType:
        return isinstance(value.__self__, (type, ModuleType, type(None)))
    return issubclass(type(value), (type, ModuleType))


def _shape(value: Any) -> object:
    kind = type(value)
    if kind is CodeType:  # Where it stands is no part of what it does.
        constants = [_shape(each) for each in value.co_consts]
        return value.co_code, constants, value.co_names, value.co_varnames, value.co_freevars
    if _is_constant(value):
        return repr(sorted(map(repr, value)) if kind in (set, frozenset) else value)
    if kind is FunctionType:
        return value.__module__, value.__qualname__, value.__code__.co_freevars
    if issubclass(kind, type) and is_users(value):
        return value.__qualname__, sorted(vars(value).keys() - _BOOKKEEPING)
    if issubclass(kind, (type, ModuleType, BuiltinFunctionType)):
        return kind, value.__name__, getattr(value, "__module__", None) if kind is type else None
    if issubclass(kind, Tensor):
        return (
            Tensor,
            value.dtype,
            None if nn.parameter.is_lazy(value) or value.is_nested else value.shape,
        )
    return "of the user's" if is_users(kind) else kind, list(_items(value))


def _time_of(file: str) -> float:
    return os.path.getmtime(file) if os.path.exists(file) else 0
