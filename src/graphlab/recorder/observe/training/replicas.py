"""Noticing the steps of a DDP replica whose forward went round the wrapper.

The wrapper averages gradients only in a backward that its own forward has prepared.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from torch import nn

from graphlab.recorder.listeners import Listeners
from graphlab.recorder.observe.training.parameters import Registry
from graphlab.recorder.source.names import Names
from graphlab.recorder.source.variables import members, methods_of
from graphlab.recorder.state.leaves import Leaves
from graphlab.recorder.state.storages import tick
from graphlab.recorder.state.weak_table import WeakTable
from graphlab.recorder.torch_internals.modules import averages_in_python
from graphlab.trace.events import Backward
from graphlab.trace.light_events import Parameter, StepTaken, WentRoundWrapper
from graphlab.trace.places import Place


@dataclass(slots=True)
class _Replica:
    weight: Parameter | None = None  # its largest that has had a gradient, which stands for all
    step: StepTaken | None = None  # that weight's latest
    was_called: bool = False  # since that step
    forward: Place | None = None  # a line that called the module itself
    event: WentRoundWrapper | None = None


class Replicas:
    def __init__(
        self, names: Names, leaves: Leaves, registry: Registry, listeners: Listeners
    ) -> None:
        self._names, self._leaves = names, leaves
        self._registry, self._listeners = registry, listeners
        self._replicas: WeakTable[_Replica] = WeakTable()

    def called(self, wrapper: nn.Module) -> None:
        """Its forward ran with gradients on."""
        self._look(wrapper).was_called = True

    def after_backward(self, event: Backward) -> None:
        for wrapper, _ in self._names.ddp_wrappers.items():
            replica = self._look(wrapper)
            if not (replica.was_called or replica.forward or averages_in_python(wrapper)):
                self._meet(replica, wrapper, event)

    def review(self) -> None:
        for wrapper, _ in self._names.ddp_wrappers.items():
            self._look(wrapper)

    def _meet(self, replica: _Replica, wrapper: nn.Module, event: Backward) -> None:
        if not event.roots:
            return  # its graph was not copied
        own = {each.node: each for each in self._registry.parameters_of(wrapper)}
        if not (fed := [own[node] for node in event.fed if node in own]):
            return
        replica.weight = max(fed, key=_size)
        uses = (node for node in event.nodes if replica.weight.node in node.parents)
        if place := next((node.place for node in uses if node.place), None):
            inside = methods_of(members(wrapper).children["module"])
            outside = (
                n for n, at in enumerate(place.chain) if (at.file, at.function) not in inside
            )
            replica.forward = place.from_caller(next(outside, 0))

    def _look(self, wrapper: nn.Module) -> _Replica:
        """Judge the step that it has taken since the last look."""
        if (replica := self._replicas.get(wrapper)) is None:
            self._replicas.put(wrapper, replica := _Replica())
        weight = replica.weight
        step = next((each.last_step for each in weight.optimizers[::-1]), None) if weight else None
        if weight is None or step is None or step is replica.step:
            return replica
        is_trained = any(weight in share.parameters for share in step.shares)
        # A program that exchanges as many numbers itself may be doing its own averaging.
        if is_trained and not replica.was_called and self._leaves.most_exchanged < _size(weight):
            if replica.event is None:
                name = self._names.ddp_wrappers.get(wrapper) or "the wrapper"
                replica.event = WentRoundWrapper(tick(), replica.forward, None, name, step)
                self._listeners.take_light(replica.event)
            replica.event.steps += 1
        replica.step, replica.was_called = step, False
        return replica


def _size(parameter: Parameter) -> int:
    return prod(parameter.node.shape or ())
