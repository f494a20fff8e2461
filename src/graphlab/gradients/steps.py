"""Keeping a run's steps: its updates or, where it makes none, its finished gradients."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from graphlab.gradients.followers import Followers
from graphlab.gradients.names import Name, Namer
from graphlab.gradients.nudging import drawn_from, nudged
from graphlab.gradients.random_state import digest
from graphlab.gradients.runs import BY_HAND, Buffers, Parameter, Settings, Step
from graphlab.gradients.shares import Ledger, is_cleared
from graphlab.gradients.sketch import (
    Values,
    Vector,
    can_be_trained,
    cpu_copy,
    local,
    outline,
    sample,
    sketch,
)
from graphlab.gradients.updates import Update
from graphlab.recorder.intercept.engine import BackwardCall
from graphlab.recorder.source import frames
from graphlab.recorder.state.storages import memory_of
from graphlab.recorder.torch_internals import autograd

_SAMPLED_BUFFER = 4


class _Steps:
    def __init__(
        self, settings: Settings, ledger: Ledger | None, top: FrameType, names: Mapping[str, object]
    ) -> None:
        self.parameters: dict[Any, Parameter] = {}
        self.count = 0  # the most steps that any parameter has
        self.limit = settings.steps
        self.is_past_limit = False
        self._settings, self._ledger, self._top = settings, ledger, top
        self._namer = Namer(names)

    def _name(
        self, optimizer: Optimizer | None, tensors: list[Tensor]
    ) -> tuple[str, dict[int, Name]]:
        return self._namer.name(optimizer, tensors, self._frames())

    def _frames(self) -> list[FrameType]:
        inner = takewhile(lambda frame: frame is not self._top, frames.outwards(sys._getframe(1)))
        return list(inner)[::-1]

    def _describe(self, tensor: Tensor, name: Name, optimizer: str | None = None) -> Parameter:
        # In float32, so that a model and its `.double()` twin know each other.
        first_weights = bytes(sample(tensor).float().view(torch.uint8).tolist())
        parameter = Parameter(name, optimizer, tuple(tensor.shape), tensor.dtype, first_weights)
        if self._settings.is_exact:
            parameter.tensor, parameter.start = tensor, cpu_copy(tensor)
        if self._ledger is not None:
            parameter.offered = self._ledger.offered(tensor)
        return parameter

    def _kept(self, gradient: Tensor | None, parameter: Parameter) -> Values | None:
        if gradient is None or self._settings.is_exact:
            return gradient
        return sketch(gradient, len(parameter.steps))

    def _keep(self, parameter: Parameter, step: Step) -> None:
        if self.limit is not None and len(parameter.steps) >= self.limit:
            self.is_past_limit = True
        if not self.is_past_limit:
            parameter.steps.append(step)
            self.count = max(self.count, len(parameter.steps))


@dataclass
class _UnderWay:
    random_state: int
    time: int
    weights: Vector | None
    replacement: Tensor | None
    step: Step | None = None


class Updates(_Steps):
    """Hears of each update, and puts a nudge or nothing in its place if the settings say so."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.made = 0
        self._time = 0  # counts the updates of parameters that are not held
        self._under_way: dict[Tensor, _UnderWay] = {}
        self._firsts: dict[str, Tensor] = {}  # the first parameter of each network
        self._pins = dict(self._settings.pinned)
        self._next_search = 0  # for modules, which takes too long to do at every step
        self.followers = Followers(self.parameters)

    def before(self, update: Update) -> None:
        by_hand, known = update.optimizer is None, self.parameters
        with autograd.functions_disabled():
            # A frozen one counts too, so that its steps are in line if it is trained later.
            trained = list(filter(can_be_trained, update.parameters))
            # What was written before an optimizer's first step, as by SAM, was no update after all.
            if new := [p for p in trained if p not in known or known[p].by_hand > by_hand]:
                label, names = self._name(update.optimizer, trained)
                for tensor in new:
                    name = names[id(tensor)]
                    known[tensor] = self._describe(tensor, name, BY_HAND if by_hand else label)
                    if not self._settings.is_exact:
                        first = self._firsts.setdefault(name.network, tensor)
                        known[tensor].buffers = known[first].buffers
            self._note_buffers(set(trained))
            random_state = digest()
            for tensor in trained:
                weights = None if self._settings.is_exact else outline(tensor)
                self._note_writes(tensor, weights)
                replacement = self._replacement(tensor)
                self._under_way[tensor] = _UnderWay(random_state, self._time, weights, replacement)

    def after(self, update: Update) -> None:
        """A hand-written update may come here several times, once for each of its writes."""
        with autograd.functions_disabled():
            for tensor in filter(self._under_way.__contains__, update.parameters):
                parameter, this = self.parameters[tensor], self._under_way[tensor]
                this.step = step = this.step or self._finish(tensor, update.gradients[tensor], this)
                weights = sample(tensor)
                scale = (tensor.numel() / max(1, len(weights))) ** 0.5
                parameter.weights_length = scale * float(weights.norm())
                if self._settings.is_exact:
                    parameter.last_weights = cpu_copy(tensor)
                    continue
                # A nudge spoils the later writes of a hand-written update, and a pin all of them.
                is_spoiled = parameter.by_hand or parameter.first_weights in self._pins
                if this.replacement is None or not is_spoiled:
                    step.weights, step.updated = this.weights, outline(tensor)
                if this.replacement is not None:
                    local(tensor.data).copy_(this.replacement)

    def undo_pinned(self, targets: list[Tensor]) -> None:
        """Take back what has just been written to a pinned parameter."""
        memories = set(map(memory_of, targets))
        for tensor, this in self._under_way.items():
            is_pinned = self.parameters[tensor].first_weights in self._pins
            if is_pinned and this.replacement is not None and memory_of(tensor) in memories:
                local(tensor.data).copy_(this.replacement)

    def at_backward(self) -> None:
        with autograd.functions_disabled():
            if self.count >= self._next_search:
                self._next_search = 2 * self.count or 1
                self.followers.add(self._namer.modules(self._frames()))
            self._note_buffers()
            self._settle()

    def at_end(self, is_complete: bool) -> None:
        """A run that was cut short may have been about to write to its weights."""
        if is_complete:
            with autograd.functions_disabled():
                return self._settle()
        for this in self._under_way.values():
            if this.step is not None:
                this.step.settled = None

    def _settle(self) -> None:
        if not self.is_past_limit:
            self.followers.note(self.count)
        for tensor, this in self._under_way.items():
            is_as_it_was = tensor.dtype == self.parameters[tensor].dtype and not tensor.is_meta
            if this.step is not None and this.replacement is None and is_as_it_was:
                weights = outline(tensor)
                is_new = self._note_writes(tensor, weights)
                this.step.settled = weights if is_new else this.step.updated

    def _note_writes(self, tensor: Tensor, weights: Vector | None) -> bool:
        """Whether it has been written to since its last step."""
        this = self._under_way.get(tensor)
        updated = this.step.updated if this and this.step and this.replacement is None else None
        if weights is None or updated is None or weights.tobytes() == updated.tobytes():
            return False
        self.parameters[tensor].is_written = True
        return True

    def _note_buffers(self, among: set[Tensor] | None = None) -> None:
        """Sample those of every network, or of the networks that these parameters begin."""
        for network, first in self._firsts.items():
            module = self._namer.owners.get(network)
            if self.is_past_limit or not isinstance(module, nn.Module):
                continue
            if among is None or first in among:
                _note_buffers(module, self.parameters[first])

    def _finish(self, tensor: Tensor, gradients: list[Tensor | None], this: _UnderWay) -> Step:
        parameter = self.parameters[tensor]
        self.made += 1
        kept = [self._kept(each, parameter) for each in gradients or [None]]
        step = Step(kept, this.time, this.random_state)
        if parameter.first_weights not in self._settings.held:
            self._time += 1
            if self._ledger is not None:
                self._ledger.note_update()
        if self._ledger is not None:
            step.shares = self._ledger.take(tensor, step.has_gradient)
        self._keep(parameter, step)
        return step

    def _replacement(self, tensor: Tensor) -> Tensor | None:
        parameter, settings = self.parameters[tensor], self._settings
        if settings.weights == "trained":
            return None
        weights = local(tensor)
        if (start := self._pins.get(parameter.first_weights or b"")) is not None:
            if (last := self._under_way.get(tensor)) and last.replacement is not None:
                weights = last.replacement
            elif start:
                weights = drawn_from(start, weights)
        if settings.weights == "frozen" or parameter.first_weights in settings.held:
            return weights.clone()
        return nudged(weights, len(parameter.steps))


class FinishedGradients(_Steps):
    """A step is a result of `autograd.grad`, or `.grad` as it stood last before it was cleared.

    Tensors are known by name here, as a loop may make a new input or weight in every round.
    """

    def before(self, call: BackwardCall) -> Callable[[Sequence[Tensor | None]], None]:
        """Call it before a backward, and call what it returns with the engine's results."""
        inputs, accumulates = call.inputs, call.accumulate_grad
        if not inputs:
            nodes = call.graph()
            inputs = [node.variable for node in nodes if type(node) is autograd.AccumulateGrad]
        kind = Tensor if autograd.running_node() is None else torch.nn.Parameter
        tensors = [each for each in inputs if isinstance(each, kind)]
        adding = {id(each) for each in tensors if accumulates and not is_cleared(each)}

        def after(results: Sequence[Tensor | None]) -> None:
            with autograd.functions_disabled():
                given = [each.grad for each in tensors] if accumulates else results
                pairs = zip(tensors if accumulates else inputs, given, strict=True)
                names = {} if self.is_past_limit else self._name(None, tensors)[1]
                for tensor, gradient in pairs:
                    if id(tensor) in names:
                        self._finish(tensor, names[id(tensor)], gradient, id(tensor) in adding)

        return after

    def _finish(self, tensor: Tensor, name: Name, gradient: Tensor | None, adds: bool) -> None:
        key = name.network, name.parameter, tensor.shape
        if key not in self.parameters:
            self.parameters[key] = self._describe(tensor, name)
        parameter = self.parameters[key]
        if adds and parameter.steps:
            parameter.steps.pop()
        step = Step([self._kept(gradient, parameter)], 0, digest())
        if self._ledger is not None:
            step.shares = self._ledger.take(tensor, step.has_gradient, is_step=not adds)
        self._keep(parameter, step)


def _note_buffers(module: nn.Module, first: Parameter) -> None:
    rows = {
        path: (sample(buffer, _SAMPLED_BUFFER).tolist() * _SAMPLED_BUFFER)[:_SAMPLED_BUFFER]
        for path, buffer in module.named_buffers()
        if buffer.layout == torch.strided
        and not (buffer.is_meta or buffer.is_quantized or buffer.is_nested)
        and not nn.parameter.is_lazy(buffer)
    }
    if paths := tuple(path for path, row in rows.items() if row):
        if first.buffers and first.buffers[-1].paths == paths:
            paths = first.buffers[-1].paths  # to be stored once
        samples = torch.tensor([rows[path] for path in paths], dtype=torch.float64, device="cpu")
        first.buffers.append(Buffers(len(first.steps), paths, samples.numpy().copy()))
