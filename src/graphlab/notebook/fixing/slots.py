"""Where an object keeps its settings and its code, and what makes two values alike."""

from __future__ import annotations

import argparse
import copy
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache, partial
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

# It is asked for each object of a long list.
is_users: Callable[[Any], bool] = lru_cache(64)(kinds.is_users)

MISSING = object()
GLOBAL = "'s "  # the step from a function to a variable of its module
_LONGEST = 1000  # Beyond this it is data, and no setting.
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
            return self.holder[self.key] if is_there else MISSING
        if isinstance(self.holder, type):
            return vars(self.holder).get(self.key, MISSING)
        with suppress(AttributeError, ValueError):
            return object.__getattribute__(self.holder, self.key)
        return MISSING

    @property
    def can_be_set(self) -> bool:
        return not issubclass(type(self.holder), (tuple, *_WRAPPERS))

    def set(self, value: object) -> None:
        holder, key = self.holder, self.key
        base: Any = type if isinstance(holder, type) else object
        if value is MISSING:
            holder.pop(key, None) if self.is_item else base.__delattr__(holder, key)
        elif self.is_item:
            holder[key] = value
        else:
            base.__setattr__(holder, key, value)


def slots_of(value: Any, namespace: dict[str, Any]) -> dict[str, Slot]:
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
        return _slots_of_function(value, namespace)
    if issubclass(kind, _WRAPPERS):
        return _attributes(value, _INSIDES)
    if issubclass(kind, Tensor):
        return _attributes(value, ["requires_grad"] * issubclass(kind, nn.Parameter))
    slots = _items(value)
    if is_users(kind) or issubclass(kind, _WITH_SETTINGS):
        own = Slot(value, "__dict__").get()
        names = [*(() if own is MISSING else own), *getattr(kind, "__slots__", ())]
        if issubclass(kind, _WITH_PRIVATE_STATE):
            names = [each for each in names if each[0] != "_" and each not in ("state", "step")]
        slots |= _attributes(value, [*names, *["__class__"] * is_users(kind)])
    return slots


def _slots_of_function(function: FunctionType, namespace: dict[str, Any]) -> dict[str, Slot]:
    names = function.__globals__
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    slots = {f"<{name}>": Slot(cell, "cell_contents") for name, cell in cells}
    if names is not namespace and not is_users_file(names.get("__file__") or "<"):
        wrapped = vars(function).get("__wrapped__", MISSING)  # by a library's decorator
        return {step: slot for step, slot in slots.items() if slot.get() is wrapped}
    slots |= _attributes(function, ("__code__", "__defaults__", "__kwdefaults__"))
    if names is not namespace:
        for name in names.keys() & names_in(function.__code__, *READS):
            slots[f"{GLOBAL}{name}"] = Slot(names, name, True)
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


def absent(holder: Any, step: str) -> Slot:
    if step.startswith(GLOBAL):
        return Slot(holder.__globals__, step.removeprefix(GLOBAL), True)
    return Slot(holder, step[1:]) if step[0] == "." else Slot((MISSING,), 0, True)


def is_constant(value: Any, depth: int = 3) -> bool:
    kind = type(value)
    if kind in (list, tuple, set, frozenset, dict, OrderedDict):
        parts = (
            (*value, *value.values()) if isinstance(value, dict) and len(value) <= 100 else value
        )
        return (
            depth > 0 and len(value) <= 100 and all(is_constant(each, depth - 1) for each in parts)
        )
    return issubclass(kind, _CONSTANTS)


def copied(value: Any) -> Any:
    return copy.deepcopy(value) if type(value) in (list, tuple, set, dict, OrderedDict) else value


def is_definition(value: Any) -> bool:
    """A function that closes over objects is none: it belongs to those that it was made for."""
    if type(value) is FunctionType:
        held = [Slot(cell, "cell_contents").get() for cell in value.__closure__ or ()]
        held += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return all(is_constant(each) or isinstance(each, type) for each in held)
    if type(value) in (staticmethod, classmethod):
        return is_definition(value.__func__)
    if type(value) is BuiltinFunctionType:
        return isinstance(value.__self__, (type, ModuleType, type(None)))
    return issubclass(type(value), (type, ModuleType))


def shape_of(value: Any) -> object:
    kind = type(value)
    if kind is CodeType:  # Where it stands is no part of what it does.
        constants = [shape_of(each) for each in value.co_consts]
        return value.co_code, constants, value.co_names, value.co_varnames, value.co_freevars
    if is_constant(value):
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
