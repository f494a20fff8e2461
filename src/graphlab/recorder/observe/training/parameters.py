"""The records of parameters and optimizers, and where the program made them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from types import FrameType
from weakref import ref

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler

from graphlab.recorder.observe.training.live_graph import parents_of
from graphlab.recorder.observe.training.values import is_readable, number_at_hand
from graphlab.recorder.source.names import Names
from graphlab.recorder.source.sites import Sites
from graphlab.recorder.source.variables import has_backward_hooks, named_parameters
from graphlab.recorder.state.fingerprint import Fingerprint, differ, fingerprint
from graphlab.recorder.state.leaves import Leaf, Leaves
from graphlab.recorder.state.storages import Memory, memory_of, tick
from graphlab.recorder.state.weak_table import WeakTable
from graphlab.recorder.torch_internals import sharding
from graphlab.recorder.torch_internals.autograd import AccumulateGrad, AutogradNode, sequence_of
from graphlab.trace.light_events import Optimizer, Parameter, Schedule
from graphlab.trace.places import Place

_PARAMS = itemgetter("params")


@dataclass(slots=True)
class Held:
    """What an optimizer holds, in the order of its groups."""

    record: Optimizer
    parameters: list[Parameter] = field(default_factory=list)
    leaves: list[Leaf] = field(default_factory=list)
    identities: list[int] = field(default_factory=list)
    stepped_at: int = 0  # of its latest step that was only noted
    scheduler: ref[LRScheduler] | None = None


@dataclass(slots=True)
class Weights:
    """What one step finds in its optimizer."""

    held: Held
    tensors: list[Tensor]
    has_gradient: list[bool]


@dataclass(slots=True)
class _Unchanged:
    memory: Memory | None
    version: int
    time: int
    values: Fingerprint | None = None


class Registry:
    def __init__(self, sites: Sites, names: Names, leaves: Leaves) -> None:
        self._sites, self._names, self._leaves = sites, names, leaves
        self._optimizers: WeakTable[Held] = WeakTable()
        self._scheduled: dict[int, tuple[Optimizer, Schedule]] = {}  # by the scheduler's id
        self._origins: WeakTable[tuple[Place | None, int, bool]] = WeakTable()
        # How each parameter stood when training first met it, for as long as nothing updates it.
        self._unchanged: dict[Parameter, _Unchanged] = {}
        self._next_review = 256

    def parameter(self, leaf: Leaf) -> Parameter:
        if leaf.parameter is None:
            tensor = leaf.ref()
            leaf.parameter = Parameter(leaf.node, isinstance(tensor, torch.nn.Parameter))
            if origin := self._origins.get(tensor):
                leaf.parameter.made, leaf.parameter.made_time, leaf.parameter.is_wrapped = origin
        return leaf.parameter

    def find_shards(self, reached: Iterable[Leaf]) -> None:
        """Under FSDP2 a backward reaches copies, which stand for the shards that are trained."""
        if not sharding.is_imported() or all(leaf.parameter for leaf in reached):
            return
        modules = (module for module, _ in self._names.modules.items())
        for copy, shard in sharding.copies_and_shards(modules):
            leaf, kept = self._leaves.of(copy), self._leaves.of(shard)
            leaf.parameter, leaf.keeper = self.parameter(kept), sharding.Shard(shard)
            if named := next((each.node for each in (kept, leaf) if each.node.module), None):
                for node in (leaf.node, kept.node):
                    node.name, node.module = named.name, named.module

    def has_optimizers(self) -> bool:
        return bool(self._optimizers.entries)

    def is_hooked(self, parameters: Iterable[Parameter]) -> bool:
        """Whether a network that has some of these also has a layer with a backward hook."""
        roots = {each.node.module.root for each in parameters if each.node.module}
        return any(
            record.root in roots and has_backward_hooks(module)
            for module, record in self._names.modules.items()
        )

    def tensor(self, parameter: Parameter) -> Tensor | None:
        leaf = self._leaves.by_node.get(parameter.node)
        return None if leaf is None else leaf.ref()

    def parameters_of(self, module: torch.nn.Module) -> frozenset[Parameter]:
        """Those that are not frozen."""
        tensors = (each for _, each in named_parameters(module) if each.requires_grad)
        return frozenset(self.parameter(leaf) for leaf in map(self._leaves.known, tensors) if leaf)

    def frozen_in(self, module: torch.nn.Module) -> list[Parameter | None]:
        """None for each one that training has never met."""
        tensors = (each for _, each in named_parameters(module) if not each.requires_grad)
        return [leaf.parameter if leaf else None for leaf in map(self._leaves.known, tensors)]

    def made(self, parameter: Tensor, is_wrapped: bool, frame: FrameType) -> None:
        self._origins.put(parameter, (self._sites.here(frame)[0].place, tick(), is_wrapped))

    def maker_of(self, parameter: Tensor) -> Place | None:
        return (self._origins.get(parameter) or (None,))[0]

    def built(self, optimizer: torch.optim.Optimizer, frame: FrameType) -> None:
        record = self.held_by(optimizer)[0].record
        if record.built is None:
            record.built, record.built_time = self._sites.here(frame)[0].place, tick()

    def scheduled(self, scheduler: LRScheduler, frame: FrameType) -> None:
        """Of several schedulers, the one to remember is the first that set the rate to 0."""
        optimizer = scheduler.optimizer
        held, site = self.held_by(optimizer)[0], self._sites.here(frame)[0]
        if held.record.rate != 0 or held.record.schedule is None:
            held.record.schedule = Schedule(site.variable, site.place)
            held.scheduler = ref(scheduler)
            self._scheduled[id(scheduler)] = held.record, held.record.schedule
        self.read_schedule(optimizer)

    def read_schedule(self, optimizer: torch.optim.Optimizer) -> None:
        if (held := self._optimizers.get(optimizer)) is None:
            return
        _read_rate(held.record, optimizer)
        if held.record.schedule and held.scheduler and (scheduler := held.scheduler()):
            held.record.schedule.was_stepped |= _was_stepped(scheduler)

    def scheduler_ends(self, scheduler: LRScheduler) -> None:
        """It may have been stepped after the last sample. Weak references may be dead by now."""
        if found := self._scheduled.pop(id(scheduler), None):
            record, schedule = found
            schedule.was_stepped |= _was_stepped(scheduler)
            if optimizer := vars(scheduler).get("optimizer"):
                _read_rate(record, optimizer)

    def note_uses(self, nodes: Iterable[AutogradNode]) -> None:
        for node in nodes:
            for parent in parents_of(node):
                if type(parent) is AccumulateGrad:
                    parameter = self.parameter(self._leaves.of(parent.variable))
                    parameter.first_use = min(parameter.first_use, sequence_of(node))

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [optimizer for optimizer, _ in self._optimizers.items()]

    def record_of(self, optimizer: torch.optim.Optimizer) -> Optimizer:
        """Like `held_by`, but trusting that it holds what it held at its last step."""
        held = self._optimizers.get(optimizer)
        return (held if held and held.record.steps else self.held_by(optimizer)[0]).record

    def held_by(
        self, optimizer: torch.optim.Optimizer, is_use: bool = True
    ) -> tuple[Held, list[Tensor]]:
        held = self._optimizers.get(optimizer)
        if held is None:
            kind = type(optimizer)
            held = Held(Optimizer(kind.__name__))
            held.record.is_torchs = kind.__module__.startswith("torch.optim.")
            self._optimizers.put(optimizer, held)
        tensors = [*chain.from_iterable(map(_PARAMS, optimizer.param_groups))]
        identities = [*map(id, tensors)]
        record = held.record
        if identities != held.identities:
            held.identities = identities
            held.leaves = [*map(self._leaves.of, tensors)]
            held.parameters = [*map(self.parameter, held.leaves)]
            record.parameters = frozenset(held.parameters)
            for parameter in held.parameters:
                parameter.is_weight = True
                if record not in parameter.optimizers:
                    parameter.optimizers = (*parameter.optimizers[-7:], record)
        record.is_in_use |= is_use
        return held, tensors

    def name(self, optimizer: torch.optim.Optimizer, frame: FrameType) -> None:
        if self._names.optimizers.get(optimizer) is None:
            self._names.search_from(frame, self._sites.here(frame)[0])
        self.find_optimizers()

    def clear(self) -> None:
        self._origins.clear()

    def watch(self, parameters: Iterable[Parameter]) -> None:
        """From now on, a write to one of these counts as an update."""
        for parameter in parameters:
            if parameter.was_updated or parameter in self._unchanged:
                continue
            if (tensor := self.tensor(parameter)) is not None:
                self._unchanged[parameter] = _Unchanged(memory_of(tensor), tensor._version, tick())
        if len(self._unchanged) > self._next_review:
            self.find_updates()

    def note_values(self) -> None:
        """Of those that the first steps left alone. Restoring a checkpoint is no update."""
        self.find_updates()
        for parameter, unchanged in self._unchanged.items():
            tensor = self.tensor(parameter)
            if unchanged.values is None and parameter.is_weight and is_readable(tensor):
                unchanged.values = fingerprint(tensor)

    def review(self) -> None:
        self.find_updates()
        self.find_optimizers()
        for optimizer in self.optimizers():
            self.read_schedule(optimizer)

    def find_optimizers(self) -> None:
        """Name them, and take in those that exist but that this recording has not seen used."""
        for optimizer, name in self._names.optimizers.items():
            held = self._optimizers.get(optimizer)
            if held is not None:
                held.record.name = name
            elif "param_groups" in vars(optimizer):
                self.held_by(optimizer)[0].record.is_in_use = False

    def find_updates(self) -> None:
        """Weights that moved were updated, by whatever means. Only a device needs a sign first."""
        for parameter, unchanged in list(self._unchanged.items()):
            tensor, memory = self.tensor(parameter), unchanged.memory
            write = memory.last_write if memory else None
            is_written = write is not None and write.time > unchanged.time
            if tensor is None or unchanged.values is None:
                parameter.was_updated |= is_written or (
                    tensor is not None and tensor._version != unchanged.version
                )
            elif is_written or tensor._version != unchanged.version or tensor.is_cpu:
                parameter.was_updated |= differ(unchanged.values, fingerprint(tensor))
            if parameter.was_updated or tensor is None:
                del self._unchanged[parameter]
        self._next_review = 2 * len(self._unchanged) + 256


def _read_rate(record: Optimizer, optimizer: torch.optim.Optimizer) -> None:
    rates = [number_at_hand(group.get("lr")) for group in optimizer.param_groups]
    record.rate = None if None in rates else max(filter(None, rates), default=0.0)


def _was_stepped(scheduler: LRScheduler) -> bool:
    return bool(vars(scheduler).get("last_epoch", 0) > 0)
