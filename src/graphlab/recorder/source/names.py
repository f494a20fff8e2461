"""Giving modules, tensors and optimizers the user's names."""

from __future__ import annotations

from collections.abc import Iterable
from types import FrameType

import torch
from torch import Tensor

from graphlab.recorder.source import frames
from graphlab.recorder.source.sites import Site, Sites
from graphlab.recorder.source.variables import (
    Found,
    is_training,
    joined,
    members,
    named_modules,
    survey,
)
from graphlab.recorder.state.leaves import Leaves
from graphlab.recorder.state.storages import memory_of
from graphlab.recorder.state.tensors import shape_of
from graphlab.recorder.state.weak_table import WeakTable
from graphlab.recorder.torch_internals import autograd
from graphlab.recorder.torch_internals.modules import COMPILED_INNER
from graphlab.trace.events import Failure
from graphlab.trace.graph import Buffer, Module

_SEARCHES_WITHOUT_PAUSE = 8
_DDP = torch.nn.parallel.DistributedDataParallel
_PARALLEL = (torch.nn.DataParallel, _DDP)


class Names:
    """Names are read from the running frames, which is slow, so only when one is missing."""

    def __init__(self, sites: Sites, leaves: Leaves) -> None:
        self._sites = sites
        self._leaves = leaves
        self.modules: WeakTable[Module] = WeakTable()
        self.optimizers: WeakTable[str] = WeakTable()
        self.ddp_wrappers: WeakTable[str] = WeakTable()

    def locate(self, frame: FrameType) -> tuple[Site, Module | None]:
        """The site of a running frame, and the innermost module that is being called."""
        site, call = self._sites.here(frame)
        if call is None:
            return site, None
        module = call.f_locals["self"]
        record = self.modules.get(module)
        if record is None:
            record = self._record(module)
            self.search_from(call, site)
        return site, record

    def search_from(self, frame: FrameType, site: Site) -> list[Found]:
        """Like `search`, but ever more rarely at a site that keeps asking."""
        site.searches += 1
        if site.searches > _SEARCHES_WITHOUT_PAUSE and site.searches.bit_count() > 1:
            return []
        return self.search(frames.outwards(frame))

    def search(self, stack: Iterable[FrameType]) -> list[Found]:
        """Name whatever the frames lead to, and return it."""
        stack = list(stack)
        found = survey([frame for frame in stack if self._sites.is_users(frame)])
        running = [
            Found("", frame.f_locals["self"], -1, weak=True)
            for frame in stack
            if frame.f_code is autograd.MODULE_CALL
        ]
        modules = [item for item in found + running if item.is_a(torch.nn.Module)]
        self._name_modules(modules)
        self._name_tensors([item for item in found if item.is_a(Tensor)])
        for item in sorted(found, key=outermost_first):
            is_optimizer = item.is_a(torch.optim.Optimizer)
            if is_optimizer and item.name and not self.optimizers.get(item.value):
                self.optimizers.put(item.value, item.name)
        self._leaves.unnamed = False
        return found

    def modules_in_eval_mode(self) -> set[Module]:
        return {record for module, record in self.modules.items() if not is_training(module)}

    def name_subject(self, failure: Failure, tensor: Tensor, found: list[Found]) -> None:
        """Say which tensor an error is about."""
        leaf = self._leaves.known(tensor)
        names = sorted((item for item in found if item.value is tensor), key=outermost_first)
        failure.name = (leaf and leaf.node.name) or next((item.name for item in names), None)
        failure.shape = shape_of(tensor)

    def _record(self, module: torch.nn.Module) -> Module:
        record = self.modules.get(module)
        if record is None:
            record = Module(None, type(module).__name__)
            self.modules.put(module, record)
        return record

    def _name_modules(self, found: list[Found]) -> None:
        """A module is named as part of the largest one that holds it."""
        best: dict[int, tuple[str, torch.nn.Module]] = {}
        found.sort(key=outermost_first)
        for item in sorted(found, key=lambda each: (each.weak, _is_wrapper(each.value))):
            name, module = item.name, item.value
            while _is_wrapper(module):
                if issubclass(type(module), _DDP) and not self.ddp_wrappers.get(module):
                    self.ddp_wrappers.put(module, name)
                key, module = next(iter(members(module).children.items()))
                name = name if key == COMPILED_INNER else joined(name, key)
            best.setdefault(id(module), (name, module))
        trees = [named_modules(module, name) for name, module in best.values()]
        named: set[int] = set()
        for tree in sorted(trees, key=len, reverse=True):
            for path, module in tree:
                record = self._record(module)
                if id(module) not in named:
                    named.add(id(module))
                    # One that first ran in a constructor was known only by its place in `self`.
                    is_renamed = record.root is None and bool(tree[0][0])
                    if record.path is None or is_renamed:
                        record.path, record.root = path or None, tree[0][0] or None
                    self._name_members(module, record, is_renamed)

    def _name_members(self, module: torch.nn.Module, record: Module, is_renamed: bool) -> None:
        _, parameters, buffers = members(module)
        for role, tensors in (("parameter", parameters), ("buffer", buffers)):
            for key, tensor in tensors.items():
                name = joined(record.path or record.kind, key)
                is_trained = tensor.requires_grad or self._leaves.known(tensor)
                if is_trained and tensor._base is None and tensor.is_leaf:
                    node = self._leaves.of(tensor).node
                    if node.module is not None and not (is_renamed and node.module is record):
                        continue  # named already, here or where it is tied
                    node.name, node.module = name, record
                name_memory(tensor, name, role)

    def _name_tensors(self, found: list[Found]) -> None:
        """A storage takes the name of the largest tensor in it, as the innermost frame has it."""
        for item in sorted(found, key=outermost_first):
            leaf = self._leaves.known(item.value)
            if leaf and leaf.node.name is None and item.name:
                leaf.node.name = item.name
                if leaf.node.buffer and leaf.node.buffer.shape == leaf.node.shape:
                    _name_buffer(leaf.node.buffer, item.name, leaf.node.shape)
        found.sort(key=_as_owner)
        for item in found:
            memory = memory_of(item.value)
            if memory and item.name:
                _name_buffer(memory.buffer, item.name, shape_of(item.value))


def outermost_first(item: Found) -> tuple[bool, int, int]:
    """A helper's argument is `net`; the name by which the user knows it is the caller's."""
    return item.weak, -item.scope, item.depth


def _as_owner(item: Found) -> tuple[int, bool, bool, int, bool, int]:
    tensor = item.value
    is_alias = tensor._base is not None
    return (
        -Tensor.numel(tensor),
        not tensor.requires_grad,
        is_alias,
        item.depth,
        item.weak,
        item.scope,
    )


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    while _is_wrapper(module):
        (module,) = members(module).children.values()
    return module


def _is_wrapper(module: torch.nn.Module) -> bool:
    """The user knows a model by its own name rather than by its wrapper's."""
    children = list(members(module).children)
    return children == [COMPILED_INNER] or (
        children == ["module"] and issubclass(type(module), _PARALLEL)
    )


def _name_buffer(buffer: Buffer, name: str, shape: tuple[int, ...]) -> None:
    if buffer.name is None:
        buffer.name, buffer.shape = name, shape


def name_memory(tensor: Tensor, name: str, role: str) -> None:
    memory = memory_of(tensor)
    if memory is None:
        return
    buffer = memory.buffer
    buffer.role = role
    if Tensor.numel(tensor) * tensor.element_size() >= buffer.nbytes:
        buffer.name, buffer.shape = name, shape_of(tensor)
    else:
        start = int(tensor.storage_offset())
        memory.parts = memory.parts or {}
        memory.parts[range(start, start + Tensor.numel(tensor))] = name, shape_of(tensor)
