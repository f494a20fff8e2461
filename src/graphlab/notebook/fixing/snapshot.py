"""Noting the state of whatever a cell can reach, and putting it back after a replay.

The replay works on the user's own objects. Copies would not do: closures, hooks and schedulers
would still point at the originals.
"""

from __future__ import annotations

import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphlab.recorder.source.sites import is_users_file
from graphlab.recorder.torch_internals import autograd

# Their objects are the kernel's or the screen's, and change on their own.
_LEFT_ALONE = {
    *("IPython", "ipykernel", "ipywidgets", "traitlets", "zmq", "matplotlib", "tqdm"),
    *("asyncio", "concurrent", "logging", "multiprocessing", "queue", "threading", "weakref"),
}
_PLAIN = (str, bytes, int, float, bool, type(None))
_MODULE_PARTS = ("__loader__", "__spec__")


class Snapshot:
    """`iterators` names the variables that lead to something whose position cannot be put back."""

    def __init__(self, namespace: dict[str, Any], names: Iterable[str]) -> None:
        self.iterators: list[str] = []
        self.graphs: dict[object, str] = {}  # each tensor's `grad_fn`, and the way to it
        self._undos: list[Callable[[], object]] = [partial(_refill, namespace, dict(namespace))]
        self._seen: dict[int, object] = {id(namespace): namespace}
        self._namespace = namespace
        with autograd.functions_disabled():
            for name in names:
                waiting = [namespace.get(name)]
                while waiting:
                    value = waiting.pop()
                    if type(value) not in _PLAIN and id(value) not in self._seen:
                        self._seen[id(value)] = value
                        waiting.extend(self._note(name, value))

    def restore(self) -> None:
        with autograd.functions_disabled():
            for undo in self._undos:
                undo()

    def _note(self, name: str, value: Any) -> Iterator[object]:
        """Keep what is needed to restore one object, and yield the objects that it holds."""
        kind = type(value)
        if str(kind.__module__).partition(".")[0] in _LEFT_ALONE:
            return
        if issubclass(kind, (type, ModuleType)):
            yield from self._note_attributes(value) if _is_users(value) else ()
        elif kind is FunctionType:
            yield from (*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__)
            if value.__globals__ is self._namespace or is_users_file(value.__code__.co_filename):
                yield from map(value.__globals__.get, names_in(value.__code__))
        elif kind in (MethodType, staticmethod, classmethod):
            yield from (value.__func__, getattr(value, "__self__", None))
        elif kind is partial:
            yield from (value.func, value.args, value.keywords)
        elif kind is CellType:
            with suppress(ValueError):  # The variable has no value yet.
                self._keep(value, "cell_contents")
                yield value.cell_contents
        else:
            yield from self._note_contents(name, value)
            yield kind
            with suppress(AttributeError, TypeError):
                yield object.__getattribute__(value, "__dict__")

    def _note_contents(self, name: str, value: Any) -> Iterator[object]:
        kind, undos = type(value), self._undos
        if issubclass(kind, Tensor):
            yield from self._note_tensor(name, value)
        elif issubclass(kind, dict):
            undos.append(partial(_refill, value, dict(value)))
            yield from (*value, *value.values())
        elif issubclass(kind, (list, deque, set)):
            undos.append(partial(_refill, value, list(value)))
            yield from value
        elif issubclass(kind, tuple):
            yield from value
        elif kind is np.ndarray and value.flags.writeable:
            undos.append(partial(np.copyto, value, value.copy()))
        elif issubclass(kind, (torch.Generator, np.random.RandomState)):
            undos.append(partial(value.set_state, value.get_state()))
        elif kind is random.Random:
            undos.append(partial(value.setstate, value.getstate()))
        elif kind is np.random.Generator:
            self._keep(value.bit_generator, "state")
        elif hasattr(kind, "__next__") and value is not sys.stdout and value is not sys.stderr:
            self.iterators.append(name)

    def _note_tensor(self, name: str, tensor: Tensor) -> Iterator[object]:
        if tensor.grad_fn is not None:
            self.graphs[tensor.grad_fn] = name
        if tensor._base is not None:
            yield tensor._base
        elif not (torch.nn.parameter.is_lazy(tensor) or tensor.is_meta or tensor.is_inference()):
            self._undos.append(_TensorState(tensor).restore)
        if tensor.is_leaf:
            yield tensor.grad

    def _note_attributes(self, owner: Any) -> Iterator[object]:
        members = {key: each for key, each in vars(owner).items() if key != "__builtins__"}

        def restore() -> None:
            for key in vars(owner).keys() - members.keys() - {"__builtins__"}:
                delattr(owner, key)
            for key, member in members.items():
                if vars(owner).get(key) is not member:
                    setattr(owner, key, member)

        self._undos.append(restore)
        yield from (member for key, member in members.items() if key not in _MODULE_PARTS)
        yield from getattr(owner, "__bases__", ())

    def _keep(self, owner: object, attribute: str) -> None:
        self._undos.append(partial(setattr, owner, attribute, getattr(owner, attribute)))


class _TensorState:
    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._memory = tensor, tensor.data
        self._values = self._memory.to("cpu", copy=True)
        self._is_leaf, self._requires_grad = tensor.is_leaf, tensor.requires_grad
        self._grad = tensor.grad if tensor.is_leaf else None
        self._restore_bookkeeping = autograd.keep_version_and_hooks(tensor)

    def restore(self) -> None:
        tensor, memory = self._tensor, self._memory
        if memory.layout != torch.strided or not torch.equal(memory.cpu(), self._values):
            memory.copy_(self._values)
        if self._is_leaf:
            tensor.detach_()
            tensor.data = memory
            tensor.requires_grad_(self._requires_grad).grad = self._grad
        self._restore_bookkeeping()


def names_in(code: CodeType) -> Iterator[str]:
    """The global names that code may use, among them those of the functions that it defines."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def _is_users(owner: type | ModuleType) -> bool:
    module = sys.modules.get(owner.__module__) if isinstance(owner, type) else owner
    if module is sys.modules["__main__"]:
        return owner is not module
    file = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(file, str) and is_users_file(file)


def _refill(container: Any, contents: Any) -> None:
    if isinstance(container, dict):
        now, then = (*container, *container.values()), (*contents, *contents.values())
    else:
        now, then = tuple(container), tuple(contents)
    if list(map(id, now)) != list(map(id, then)):
        container.clear()
        if isinstance(container, dict):
            for key, item in contents.items():
                container[key] = item
        else:
            (container.update if isinstance(container, set) else container.extend)(contents)
