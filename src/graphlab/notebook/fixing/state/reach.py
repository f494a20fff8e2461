"""Finding every object that some code can get at."""

from __future__ import annotations

import gc
import sys
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from queue import SimpleQueue
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from graphlab.notebook.fixing.state.holdings import Holdings
from graphlab.notebook.fixing.state.kinds import Kind, Sort, is_stream, is_users, kind_of
from graphlab.notebook.fixing.state.words import READS, names_in
from graphlab.recorder.source.sites import is_users_file
from graphlab.recorder.torch_internals import modules

_PLAIN = {str, bytes, int, float, complex, bool, type(None)}
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
# With these, code can get at a variable that it does not name. `%time` uses the last.
_REFLECTION = {"globals", "locals", "vars", "eval", "exec", "get_ipython"}


class Reach:
    """The tables go by id. Unless it is `deep`, it looks into no class and no module."""

    def __init__(
        self, namespace: dict[str, Any], skipped: Iterable[int], *, deep: bool = True
    ) -> None:
        self.objects: dict[int, Any] = {id(namespace): namespace}
        self.origins: dict[int, str] = {}  # the variable that leads to each
        self.holdings = {id(namespace): Holdings(namespace, kind_of(namespace))}
        self.holders: dict[int, list[int]] = defaultdict(list)
        self.library_attributes: list[tuple[Any, str]] = []  # those that the code may assign to
        self._namespace, self._is_deep = namespace, deep
        self._waiting: deque[tuple[str, Any]] = deque()
        self._libraries: list[tuple[str, Any]] = []
        self._read: set[str] = set()
        self._assigned: set[str] = set()
        self._has_all = False
        streams = (sys.stdin, sys.stdout, sys.stderr, sys.__stdin__, sys.__stdout__, sys.__stderr__)
        self.skipped = {*map(id, (*streams, sys.modules, vars(sys.modules["builtins"]))), *skipped}

    def add(self, name: str, *values: object, holder: object = None) -> None:
        for value in values:
            if type(value) not in _PLAIN:
                if id(value) not in self.origins:
                    self.origins[id(value)] = name
                    self._waiting.append((name, value))
                if holder is not None:
                    self.holders[id(value)].append(id(holder))

    def add_code(self, code: CodeType, names: dict[str, Any], name: str = "") -> None:
        """`names` are its globals, and `name` is the variable that leads to it."""
        self._read.update(names_in(code, *_ATTRIBUTES))
        self._assigned.update(names_in(code, "STORE_ATTR", "DELETE_ATTR"))
        if names is self._namespace:
            for word in names_in(code, *READS):
                self._add_variable(word)
        elif self._is_deep:
            self.add(name, names)
        else:
            self.add(name, *map(names.get, names_in(code, *READS)))
        for imported in set(names_in(code, "IMPORT_NAME")):
            # An import is taken to be both absolute and relative.
            tops = {each.partition(".")[0] for each in (imported, names.get("__package__") or "")}
            for full_name, module in list(sys.modules.items()):
                if full_name == imported or (
                    full_name.partition(".")[0] in tops and is_users(module)
                ):
                    self.add(full_name, module)

    def is_users_code(self, names: dict[str, Any]) -> bool:
        """Going by its globals."""
        file = names.get("__file__")
        return names is self._namespace or (isinstance(file, str) and is_users_file(file))

    def walk(self) -> None:
        followed: set[tuple[int, str]] = set()
        while self._waiting:
            while self._waiting:
                self._visit(*self._waiting.popleft())
            for name, library in self._libraries:
                for word in self._read.intersection(_members(library)):
                    if (id(library), word) not in followed:
                        followed.add((id(library), word))
                        self._follow(f"{name}.{word}", _members(library)[word])
        self.library_attributes = [
            (library, word) for _, library in self._libraries for word in self._assigned
        ]

    def _follow(self, name: str, member: object) -> None:
        """Of an installed library only the data that the code names, such as `plt.rcParams`."""
        is_data = kind_of(member).sort is Sort.KEPT and not callable(member)
        if is_data or issubclass(type(member), (type, ModuleType)):
            self.add(name, member)

    def _visit(self, name: str, value: Any) -> None:
        kind = kind_of(value)
        if value is self._namespace or value is sys.modules["__main__"]:
            self._add_all_variables()
            return
        self.objects[id(value)] = value
        if id(value) in self.skipped or kind.sort in (Sort.ALONE, Sort.LOST):
            return
        if issubclass(type(value), (type, ModuleType)):
            if not self._is_deep:
                return
            if not is_users(value):
                self._libraries.append((name, value))
                return
        elif is_stream(value) or self._is_librarys_globals(value):
            return
        held: list[object] = []
        if kind.fields or kind.container:
            holdings = self.holdings[id(value)] = Holdings(value, kind)
            held = holdings.held()
        if type(value) is FunctionType:
            self.add(name, *value.__closure__ or ())
            if self.is_users_code(value.__globals__):
                self.add_code(value.__code__, value.__globals__, name)
            if not self._is_deep:
                return
        if kind.lineage.isdisjoint(RENEWED):
            self.add(name, *held, *_built_in(value, kind), holder=value)
        self.add(name, *_beside(value, kind))

    def _is_librarys_globals(self, value: Any) -> bool:
        return type(value) is dict and "__spec__" in value and not self.is_users_code(value)

    def _add_variable(self, name: str) -> None:
        self.add(name, self._namespace.get(name), holder=self._namespace)
        if name in _REFLECTION:
            self._add_all_variables()

    def _add_all_variables(self) -> None:
        if not self._has_all:
            self._has_all = True
            for name in sorted(self._namespace, key=lambda name: name.startswith("_")):
                self._add_variable(name)


# The replay gets these with new insides, from `stand_ins`, so the old ones are out of its reach.
RENEWED = {"pandas.core.generic.NDFrame", "concurrent.futures.thread.ThreadPoolExecutor"}


def _members(library: Any) -> Any:
    return (
        vars(library) if isinstance(library, type) else object.__getattribute__(library, "__dict__")
    )


def _built_in(value: Any, kind: Kind) -> Iterator[object]:
    """What it holds where nothing else can be put."""
    if issubclass(type(value), weakref.ref):
        yield weakref.ref.__call__(value)
    elif type(value) in weakref.ProxyTypes:
        with suppress(ReferenceError, AttributeError):
            yield value.__repr__.__self__
    elif type(value) is ContextVar:
        yield value.get(None)
    elif "functools._lru_cache_wrapper" in kind.lineage:
        pass  # Its table is linked to a list in compiled code.
    elif kind.sort is not Sort.KEPT:
        yield from gc.get_referents(value)
    elif issubclass(type(value), np.ndarray) and value.dtype.hasobject:
        yield from np.asarray(value).ravel().tolist()
    elif issubclass(type(value), SimpleQueue):
        for each in gc.get_referents(value):
            yield from each if type(each) is list and sys.version_info < (3, 13) else (each,)


def _beside(value: Any, kind: Kind) -> Iterator[object]:
    """What it leads to, and may go on leading to while the replay has a stand-in for that."""
    lineage = kind.lineage
    if issubclass(type(value), type):
        yield from value.__bases__
    elif "torch.Tensor" in lineage:
        yield from _beside_tensor(value)
    elif "numpy.ndarray" in lineage or "numpy.void" in lineage:
        yield value.base if isinstance(value.base, np.ndarray | Tensor) else None
    elif "builtins.memoryview" in lineage:
        with suppress(ValueError):  # It has been released.
            yield value.obj if kind_of(value.obj).sort is Sort.KEPT else None
    elif "torch.ScriptModule" in lineage:
        yield from modules.scripted_attributes(value).values()
    elif "numpy.random._generator.Generator" in lineage:
        yield value.bit_generator
    elif "numpy.random.bit_generator.BitGenerator" in lineage:
        yield getattr(value, "seed_seq", None)
    elif issubclass(type(value), threading.local):
        yield value.__dict__
    elif "pandas" in lineage and not lineage.isdisjoint(RENEWED):
        for column in [value] if value.ndim == 1 else (each for _, each in value.items()):
            yield from column.tolist() if column.dtype == object else ()
    elif "_io" in lineage:
        yield from (getattr(value, part, None) for part in ("buffer", "raw"))


def _beside_tensor(tensor: Tensor) -> Iterator[object]:
    yield tensor._base
    yield tensor.grad if tensor.is_leaf or tensor.retains_grad else None
    yield from modules.tensor_hooks(tensor)
