"""Keeping a run's steps: its updates or, where it makes none, its finished gradients."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from graphlab.gradients.names import Name, Namer
from graphlab.gradients.nudging import nudged
from graphlab.gradients.random_state import digest
from graphlab.gradients.rounding import precision_of_types
from graphlab.gradients.runs import Parameter, Settings, Step
from graphlab.gradients.shares import Ledger, is_cleared
from graphlab.gradients.sketch import sample, sketch
from graphlab.gradients.updates import Update
from graphlab.recorder.intercept.engine import BackwardCall
from graphlab.recorder.source import frames
from graphlab.recorder.source.sites import Sites
from graphlab.recorder.torch_internals import autograd

_UNNAMED = "(no variable)"


class _Steps:
    def __init__(self, settings: Settings, ledger: Ledger | None, top: FrameType) -> None:
        self.parameters: dict[Any, Parameter] = {}
        self.count = 0  # the most steps that any parameter has
        self.limit = settings.steps
        self.is_past_limit = False
        self._settings, self._ledger, self._top = settings, ledger, top
        self._namer, self._sites = Namer({}), Sites()

    def _name(self, optimizer: Optimizer | None, tensors: list[Tensor]) -> dict[int, Name]:
        inner = takewhile(lambda frame: frame is not self._top, frames.outwards(sys._getframe(1)))
        own = [frame for frame in inner if self._sites.is_users(frame)]
        label, names = self._namer.name(optimizer, tensors, own[::-1])
        loose = {key: name for key, name in names.items() if name.network == label}
        # Tensors outside any module stay under their optimizer only if it has several.
        for key, name in loose.items() if optimizer is None or len(loose) == 1 else ():
            names[key] = replace(name, network=name.parameter if name.aliases else _UNNAMED)
        return names

    def _keep(self, parameter: Parameter, step: Step) -> None:
        if self.limit is not None and len(parameter.steps) >= self.limit:
            self.is_past_limit = True
        if not self.is_past_limit:
            parameter.steps.append(step)
            self.count = max(self.count, len(parameter.steps))


class Updates(_Steps):
    """Hears of each update, and puts a nudge or nothing in its place if the settings say so."""

    def __init__(self, settings: Settings, ledger: Ledger | None, top: FrameType) -> None:
        super().__init__(settings, ledger, top)
        self.made = 0
        self._time = 0  # counts the updates of parameters that are not held
        self._under_way: dict[Tensor, tuple[Step, Tensor | None]] = {}
        self._kept: set[Tensor] = set()

    def before(self, update: Update) -> None:
        with autograd.functions_disabled():
            trained = [p for p in update.parameters if p.requires_grad or p.grad is not None]
            if new := [tensor for tensor in trained if tensor not in self.parameters]:
                names = self._name(update.optimizer, trained)
                for tensor in new:
                    self.parameters[tensor] = _describe(tensor, names[id(tensor)], self._ledger)
            random_state = digest()
            for tensor in trained:
                step = Step(None, self._time, random_state, sample(tensor))
                self._under_way[tensor] = step, self._replacement(tensor)
                self._kept.discard(tensor)

    def after(self, update: Update) -> None:
        """A hand-written update may come here several times, once for each of its writes."""
        with autograd.functions_disabled():
            for tensor in filter(self._under_way.__contains__, update.parameters):
                step, replacement = self._under_way[tensor]
                step.update = sample(tensor) - step.weights
                if replacement is not None:
                    tensor.data.copy_(replacement)
                if tensor not in self._kept:
                    self._kept.add(tensor)
                    self._finish(tensor, step, (update.gradients[tensor] or [None])[0])

    def _finish(self, tensor: Tensor, step: Step, gradient: Tensor | None) -> None:
        parameter = self.parameters[tensor]
        self.made += 1
        if gradient is not None:
            step.gradient = sketch(gradient, len(parameter.steps))
        if parameter.first_weights not in self._settings.held:
            self._time += 1
            if self._ledger is not None:
                self._ledger.note_update()
        if self._ledger is not None:
            step.shares = self._ledger.take(tensor, step.has_gradient)
        self._keep(parameter, step)

    def _replacement(self, tensor: Tensor) -> Tensor | None:
        parameter, settings = self.parameters[tensor], self._settings
        if settings.weights == "trained":
            return None
        if settings.weights == "frozen" or parameter.first_weights in settings.held:
            return tensor.detach().clone()
        return nudged(tensor.detach(), len(parameter.steps))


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
                names = {} if self.is_past_limit else self._name(None, tensors)
                for tensor, gradient in pairs:
                    if id(tensor) in names:
                        self._finish(tensor, names[id(tensor)], gradient, id(tensor) in adding)

        return after

    def _finish(self, tensor: Tensor, name: Name, gradient: Tensor | None, adds: bool) -> None:
        key = name.network, name.parameter, tensor.shape
        if key not in self.parameters:
            self.parameters[key] = _describe(tensor, name, self._ledger)
        parameter = self.parameters[key]
        if adds and parameter.steps:
            parameter.steps.pop()
        step = Step(None, 0, digest(), sample(tensor))
        if gradient is not None:
            step.gradient = sketch(gradient, len(parameter.steps))
        if self._ledger is not None:
            step.shares = self._ledger.take(tensor, step.has_gradient, is_step=not adds)
        self._keep(parameter, step)


def _describe(tensor: Tensor, name: Name, ledger: Ledger | None) -> Parameter:
    tolerance = precision_of_types([tensor.dtype]).tolerance
    first_weights = sample(tensor).astype("float32").tobytes()
    offered = [] if ledger is None else ledger.offered(tensor)
    return Parameter(name, tuple(tensor.shape), first_weights, tolerance, offered=offered)
