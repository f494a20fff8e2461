"""Sorting objects by where their state lies."""

from __future__ import annotations

import io
import socket
import struct
import sys
import types
from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass
from enum import Enum, auto
from itertools import accumulate
from typing import Any, Generic, Protocol

import numpy as np

from graphlab.recorder.source.sites import is_users_file

# Each table names packages, modules and classes, and covers the classes that derive from them.

# They are the kernel's or the process's. Files, sockets and children are the confinement's affair.
_ALONE = {
    *("IPython", "ipykernel", "jupyter_client", "comm", "zmq", "tornado", "google.colab"),
    *("traitlets.config", "traitlets.traitlets.BaseDescriptor", "asyncio.events", "_pytest"),
    *("_frozen_importlib", "_frozen_importlib_external", "typing", "weakref.finalize"),
    *("logging", "os._Environ", "_socket", "_ssl", "subprocess", "psutil", "wandb"),
    *("multiprocessing.process", "multiprocessing.synchronize", "multiprocessing.heap"),
    *("torch.utils.tensorboard", "tensorboard", "tensorboardX", "tqdm.std.TqdmDefaultWriteLock"),
    *("torch._dynamo", "torch._inductor", "torch._ops", "torch._guards"),
    "torch.utils._config_module",
    *("graphlab.api", "graphlab.recorder", "graphlab.trace", "matplotlib.font_manager.FontManager"),
}
# Their state is in another process or in compiled code, though a Python class stands before it.
_LOST = {
    *("multiprocessing.queues", "multiprocessing.pool.Pool", "multiprocessing.connection"),
    *("multiprocessing.managers.BaseProxy", "concurrent.futures.process.ProcessPoolExecutor"),
    *("torch.utils.data.dataloader._BaseDataLoaderIter", "ctypes.CDLL", "_ctypes.CFuncPtr"),
    *("_ctypes._Pointer", "ctypes.c_void_p"),
}
# Compiled types whose state `keeping` can read and write.
_KEPT = {
    *("builtins.dict", "builtins.list", "builtins.set", "collections.deque", "builtins.cell"),
    *("builtins.type", "builtins.module", "builtins.function", "types.SimpleNamespace"),
    *("builtins.bytearray", "builtins.memoryview", "array.array", "mmap.mmap", "_ctypes._CData"),
    *("_io", "_queue.SimpleQueue", "_thread.lock", "_thread._local", "_random.Random"),
    *("numpy.ndarray", "numpy.random", "torch.Tensor", "torch.storage.UntypedStorage"),
    *("torch._C.Generator", "torch.ScriptModule"),
}
# Compiled types that never change, though what they hold may.
_FIXED = {
    *(f"builtins.{name}" for name in ("str", "bytes", "int", "float", "tuple", "frozenset")),
    *(f"builtins.{name}" for name in ("property", "staticmethod", "classmethod", "mappingproxy")),
    *(f"builtins.{name}" for name in ("dict_keys", "dict_values", "dict_items", "slice", "super")),
    *("functools.partial", "operator", "_csv.writer", "_contextvars.ContextVar", "numpy.void"),
    *("weakref.ReferenceType", "weakref.ProxyType", "weakref.CallableProxyType"),
}
# Compiled types with nothing that a program could see change: constants, caches and handles.
_INERT = {
    *(f"builtins.{name}" for name in ("BaseException", "traceback", "frame", "code", "PyCapsule")),
    *(f"builtins.{name}_descriptor" for name in ("getset", "member", "method", "wrapper")),
    *("_abc", "_thread.RLock", "_thread._ThreadHandle", "_collections._tuplegetter"),
    *("collections._tuplegetter", "_struct", "_csv.Dialect", "_json", "torch", "pyarrow"),
    *("matplotlib", "kiwisolver", "contourpy", "pandas._libs.index", "pandas._libs.hashtable"),
    *("builtins.safe_open", "safetensors", "builtins.CoreBPE", "sentencepiece"),
    "pandas._libs.internals.BlockValuesRefs",
}
_LAYERS = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom)
_CONTAINERS = (OrderedDict, dict, list, deque, set, type)
_POINTER = struct.calcsize("P")
_CLASS = vars(object)["__class__"]


class Sort(Enum):
    ALONE = auto()  # never looked into
    KEPT = auto()  # all of its state that matters can be put back
    FIXED = auto()  # the same, but for the objects that it was made with, which cannot be swapped
    FOREIGN = auto()  # compiled code holds its state, so the replay needs a copy
    LOST = auto()  # not even a copy would do


@dataclass(frozen=True)
class Kind:
    """What is known of a type. `fields` are the descriptors of its slots and the like."""

    sort: Sort
    lineage: frozenset[str]
    fields: tuple[Any, ...]
    container: type | None  # the built-in one that it derives from


known_kinds: dict[type, Kind] = {}


def kind_of(value: object) -> Kind:
    kind = type(value)
    return known_kinds.get(kind) or known_kinds.setdefault(kind, _studied(kind))


def _studied(kind: type) -> Kind:
    # `Generic` says nothing of a class: data sets, loaders and environments all derive from it.
    bases = (base for base in kind.__mro__ if base not in (Generic, Protocol))
    lineage = frozenset(name for base in bases for name in _names(base))
    container = next((base for base in _CONTAINERS if issubclass(kind, base)), None)
    return Kind(_sort(kind, lineage), lineage, _fields(kind), container)


def is_users(owner: type | types.ModuleType) -> bool:
    module = sys.modules.get(owner.__module__) if isinstance(owner, type) else owner
    if module is sys.modules["__main__"]:
        return True
    if not issubclass(type(module), types.ModuleType):
        return False
    names = object.__getattribute__(module, "__dict__")  # A lazy module loads if it is asked.
    file = names.get("__file__")
    if "__path__" in names and file is None:  # a folder with no __init__.py
        file = next(iter(names["__path__"]), None)
    return isinstance(file, str) and is_users_file(file) and not file.endswith((".so", ".pyd"))


def is_stream(value: Any) -> bool:
    """Whether it leads straight to a file, a pipe or a socket."""
    while issubclass(type(value), _LAYERS):
        value = value.buffer if isinstance(value, io.TextIOWrapper) else value.raw
    return issubclass(type(value), (io.FileIO, socket.SocketIO))


def _names(kind: type) -> list[str]:
    return list(accumulate(f"{kind.__module__}.{kind.__name__}".split("."), "{}.{}".format))


def _sort(kind: type, lineage: frozenset[str]) -> Sort:
    if lineage & _LOST:
        return Sort.LOST
    if lineage & _ALONE and not (is_users(kind) or "torch.nn" in lineage):
        return Sort.ALONE
    compiled = _compiled_base(kind)
    if compiled is object or lineage & _KEPT:
        return Sort.KEPT
    if lineage & _FIXED:
        return Sort.FIXED
    if compiled.__name__.startswith("pybind11_detail_function_record"):
        return Sort.ALONE  # Each compiled function of torch's is bound to one.
    if compiled.__name__.startswith("pybind11_object"):  # All of its classes share that layout.
        compiled = kind.__mro__[kind.__mro__.index(compiled) - 1]
    if _INERT.intersection(name for base in compiled.__mro__ for name in _names(base)):
        return Sort.KEPT
    # By Python's rules, what is hashed by its value never changes.
    is_value = compiled.__hash__ not in (None, object.__hash__) and not hasattr(kind, "__next__")
    return Sort.FIXED if is_value or issubclass(kind, np.generic) else Sort.FOREIGN


def _compiled_base(kind: type) -> type:
    """The nearest base whose instances have room for more than attributes and slots."""
    while (base := kind.__base__) is not None:
        extras = len(_slots(kind)) + sum(
            getattr(kind, offset) > 0 and not getattr(base, offset)
            for offset in ("__dictoffset__", "__weakrefoffset__")
        )
        extras += sys.version_info < (3, 12) and kind.__dictoffset__ < 0 < base.__itemsize__
        if kind.__basicsize__ > base.__basicsize__ + extras * _POINTER:
            break
        kind = base
    return kind


def _slots(kind: type) -> list[Any]:
    members = vars(kind).values() if "__slots__" in vars(kind) else ()
    return [
        each
        for each in members
        if type(each) is types.MemberDescriptorType and each.__objclass__ is kind
    ]


def _fields(kind: type) -> tuple[Any, ...]:
    fields = [slot for base in kind.__mro__ for slot in _slots(base)]
    for owner, names in (
        (types.CellType, ["cell_contents"]),
        (types.FunctionType, ["__defaults__", "__kwdefaults__", "__code__"]),
        (defaultdict, ["default_factory"]),
    ):
        fields += [vars(owner)[name] for name in names if issubclass(kind, owner)]
    if not issubclass(kind, type):
        found = (vars(base).get("__dict__") for base in kind.__mro__)
        natural = (types.GetSetDescriptorType, types.MemberDescriptorType)
        fields += [each for each in found if type(each) in natural][:1]
    return (_CLASS, *fields) if kind.__flags__ & 1 << 9 else tuple(fields)  # a class on the heap
