"""Observing an optimizer's step as one event, in whichever thread it runs."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from types import FrameType

from torch import Tensor
from torch.optim import Optimizer

from graphlab.recorder.call import Call, Target
from graphlab.recorder.fast_path.noted_step import NotedStep
from graphlab.recorder.fast_path.policy import FastPath
from graphlab.recorder.intercept.sorting import declared_targets
from graphlab.recorder.observe.training.parameters import Weights
from graphlab.recorder.observe.writes import Writes
from graphlab.recorder.source.names import Names
from graphlab.recorder.source.sites import Site
from graphlab.recorder.state.leaves import Leaves
from graphlab.recorder.state.storages import Watches, tick
from graphlab.recorder.state.tensors import base_of, version_of
from graphlab.recorder.torch_internals.autograd import SHOWS_RAW_SAVED
from graphlab.trace.events import Gradient, Op, Step
from graphlab.trace.places import Place

_FEEDS, _VERSION = attrgetter("feeds"), attrgetter("_version")


class Stepping:
    """One step that is running."""

    def __init__(self, optimizer: Optimizer, site: Site, bumps_versions: bool) -> None:
        self.optimizer, self.site, self.bumps_versions = optimizer, site, bumps_versions
        self.event = Step(0, site.place, type(optimizer).__name__)
        groups = optimizer.param_groups
        self.parameters: list[Tensor] = [tensor for group in groups for tensor in group["params"]]
        # With the mode on, each write to one of these is seen.
        self.parameter_ids: set[int] = set()
        # With the mode off, their versions tell afterwards what was written.
        self.targets: list[Target] = []

    def is_own_call(self, frame: FrameType) -> bool:
        """Whether a call comes from torch's optimizer, rather than from a closure or a hook."""
        return frame.f_globals.get("__name__", "").startswith("torch.optim.")


class _Thread(threading.local):
    step: Stepping | None = None


@dataclass
class Steps:
    names: Names
    leaves: Leaves
    watches: Watches
    fast_path: FastPath
    writes: Writes
    thread: _Thread = field(default_factory=_Thread)

    def zero_grad(self, optimizer: Optimizer, place: Place | None) -> None:
        if not self.fast_path.omits_zero_grad(optimizer):
            self.fast_path.emit(Op(tick(), place, "zero_grad"))

    def note(self, optimizer: Optimizer, place: Place | None, weights: Weights) -> NotedStep | None:
        """For a step that runs with the mode off. None if it must be recorded in full."""
        backlog, held, tensors = self.fast_path.backlog, weights.held, weights.tensors
        if not self.fast_path.may_note_step(optimizer) or (
            backlog.notes and not (SHOWS_RAW_SAVED and _bumps_versions(optimizer))
        ):
            return None
        if self.leaves.zeroed_at > held.stepped_at:
            for leaf, tensor in zip(held.leaves, tensors, strict=True):
                self.leaves.settle(leaf, tensor.grad)
        held.stepped_at, feeds = tick(), [*map(_FEEDS, held.leaves)]
        step = NotedStep(
            held.stepped_at, place, held.record, held.leaves, weights.has_gradient, feeds
        )
        if backlog.notes:
            step.before = [*map(_VERSION, tensors)]
        backlog.held.append(step)
        return step

    def note_versions(self, step: NotedStep, tensors: list[Tensor]) -> None:
        step.after = [*map(_VERSION, tensors)]

    def begin(self, optimizer: Optimizer, site: Site, is_mode_on: bool) -> Stepping:
        bumps_versions = _bumps_versions(optimizer)
        self.fast_path.before_step(optimizer, bumps_versions and not is_mode_on)
        step = Stepping(optimizer, site, bumps_versions)
        if is_mode_on:
            step.parameter_ids = set(map(id, step.parameters))
        else:
            step.targets = self._prepare(step, step.parameters)
        return step

    def before_own_call(self, step: Stepping, call: Call) -> None:
        """Of an optimizer's own calls, only the writes to its parameters matter."""
        self.fast_path.interrupt()
        targets = declared_targets(call)[0]
        updated = (each for each in targets if id(base_of(each)) in step.parameter_ids)
        call.targets = self._prepare(step, updated)

    def after_own_call(self, step: Stepping, call: Call) -> None:
        self._record(step, call.targets, call.frame)

    def finish(self, step: Stepping, frame: FrameType) -> None:
        event = step.event
        if step.bumps_versions:
            written = [target for target in step.targets if target[0]._version != target[1]]
        else:
            written = [target for target in step.targets if target[0].grad is not None]
        self._record(step, written, frame)
        gradients = []
        for tensor in step.parameters:
            if tensor.is_leaf and (grad := tensor.grad) is not None:
                leaf = self.leaves.of(tensor)
                self.leaves.settle(leaf, grad)
                gradients.append(Gradient(leaf.node, leaf.feeds))
        event.gradients = tuple(gradients)
        event.name = self.names.optimizers.get(step.optimizer)
        if event.name is None:
            self.names.search_from(frame, step.site)
            event.name = self.names.optimizers.get(step.optimizer)
        self.fast_path.emit(event)

    def _prepare(self, step: Stepping, targets: Iterable[Tensor]) -> list[Target]:
        """Fingerprints are needed unless torch itself will notice a spoiled tensor."""
        if step.bumps_versions and not self.watches.any_packed:
            return [(tensor, version_of(tensor)) for tensor in targets]
        return [self.writes.prepare(tensor) for tensor in targets]

    def _record(self, step: Stepping, targets: Iterable[Target], frame: FrameType) -> None:
        step.event.time = tick()
        step.event.writes += self.writes.record(targets, step.event, "optimizer", step.site, frame)


def _bumps_versions(optimizer: Optimizer) -> bool:
    """Fused kernels, and optimizers that write through `.data`, move no version counter."""
    return is_torchs(optimizer) and not any(group.get("fused") for group in optimizer.param_groups)


def is_torchs(optimizer: Optimizer) -> bool:
    return type(optimizer).__module__.startswith("torch.optim.")
