"""Noticing a model that an evaluation left in eval mode, and that is then trained."""

from __future__ import annotations

from dataclasses import dataclass
from types import FrameType

from torch import nn

from graphlab.recorder.cuts.trails import Cuts
from graphlab.recorder.listeners import Listeners
from graphlab.recorder.observe.training.parameters import Registry
from graphlab.recorder.source.names import Names, unwrapped
from graphlab.recorder.source.sites import Sites
from graphlab.recorder.source.variables import is_training, methods_of, minds_mode, named_modules
from graphlab.recorder.state.storages import tick
from graphlab.recorder.state.weak_table import WeakTable
from graphlab.trace.graph import ancestry
from graphlab.trace.light_events import BackwardRan, LeftInEval, Parameters
from graphlab.trace.places import Moment, Place

_MAX_LINES = 256


@dataclass(slots=True)
class _Switch:
    """The call that took a module out of train mode."""

    moment: Moment
    parameters: Parameters | None = None
    event: LeftInEval | None = None
    latest: BackwardRan | None = None  # that reached it


class EvalMode:
    def __init__(
        self, sites: Sites, names: Names, cuts: Cuts, registry: Registry, listeners: Listeners
    ) -> None:
        self._sites, self._names, self._cuts = sites, names, cuts
        self._registry, self._listeners = registry, listeners
        self.switches: WeakTable[_Switch] = WeakTable()
        self._switched_back: WeakTable[bool] = WeakTable()
        self._events: dict[object, LeftInEval] = {}

    def before_eval(self, module: nn.Module, frame: FrameType) -> None:
        module = unwrapped(module)
        place = _past_overrides(self._sites.here(frame)[0].place, module)
        if is_training(module):
            self.switches.put(module, _Switch(Moment(tick(), place, "eval")))
        elif (switch := self.switches.get(module)) and (event := switch.event):
            # A line that prepares a model for fine-tuning runs only once.
            event.is_deliberate &= not (place and event.place and place.key == event.place.key)

    def after_backward(self, backward: BackwardRan) -> None:
        for module, switch in self.switches.items():
            if is_training(module):
                self._note_return(module)
                continue
            if switch.parameters is None:
                switch.parameters = self._registry.parameters_of(module)
            if not switch.parameters:
                self.switches.discard(module)
            elif not backward.fed.isdisjoint(switch.parameters):
                self._reached(module, switch, backward)
        self.switches.sweep()

    def _note_return(self, module: nn.Module) -> None:
        """It is back in train mode, which the all-clear may say if that makes a difference."""
        self.switches.discard(module)
        if not self._switched_back.get(module):
            self._switched_back.put(module, True)
            if self._is_whole(module) and any(minds_mode(m) for _, m in named_modules(module)):
                for parameter in self._registry.parameters_of(module):
                    parameter.was_back_from_eval = True

    def _is_whole(self, module: nn.Module) -> bool:
        record = self._names.modules.get(module)
        return record is not None and record.path == record.root

    def _reached(self, module: nn.Module, switch: _Switch, backward: BackwardRan) -> None:
        parameters, moment = switch.parameters or frozenset(), switch.moment
        if switch.event is None:
            parts = [each for _, each in named_modules(module)]
            # Some parts in eval mode and others not is how a backbone's statistics are frozen.
            is_whole = self._is_whole(module) and not any(map(is_training, parts))
            if not (is_whole and moment.place and self._was_evaluated(moment, parameters)):
                return self.switches.discard(module)
            layers = [type(each).__name__ for each in parts if minds_mode(each)]
            is_new = not any(each.was_updated for each in parameters)
            # A stage that trains only a head begins here, and its backbone is meant to rest.
            frozen = self._registry.frozen_in(module)
            is_probe = any(is_new or (each and each.was_updated) for each in frozen)
            if is_probe or not layers or len(self._events) >= _MAX_LINES:
                return self.switches.discard(module)
            new = LeftInEval(moment.time, moment.place, "eval", backward, parameters, (*layers,))
            new.is_deliberate = is_new
            switch.event = self._events.setdefault((moment.place.key, parameters), new)
            if switch.event is new:
                self._listeners.take_light(new)
        # A backward that only passes through it, or that explains or attacks it, is not applied.
        latest, switch.latest = switch.latest, backward
        if latest is not None and _was_applied(latest, parameters):
            switch.event.steps += 1

    def _was_evaluated(self, since: Moment, parameters: Parameters) -> bool:
        """Whether it has since made a result that was cut off and that no backward ran through."""
        leaves = {each.node for each in parameters}
        for trail in reversed(self._cuts.recent):
            if trail.cut.time > since.time and trail.cut.how not in ("frozen", "grad"):
                nodes = ancestry(trail.sources)
                is_forward = trail.cut.how in ("no_grad", "inference") or any(
                    node.parents for node in nodes
                )
                has_run = any(node.first_run for node in nodes)
                if is_forward and not has_run and not leaves.isdisjoint(nodes):
                    return True
        return False


def _past_overrides(place: Place | None, module: nn.Module) -> Place | None:
    """The program's own call, rather than a `super().train(mode)` that hands it on."""
    while place and place.function in ("train", "eval") and len(place.chain) > 1:
        if (place.file, place.function) not in methods_of(module):
            break
        place = place.from_caller(1)
    return place


def _was_applied(backward: BackwardRan, parameters: Parameters) -> bool:
    if backward.was_applied and backward.fed <= parameters:
        return True  # perhaps by hand
    optimizers = {each for parameter in backward.fed & parameters for each in parameter.optimizers}
    return any(
        share.backward is backward and not share.parameters.isdisjoint(parameters)
        for each in optimizers
        for share in (each.last_step.shares if each.last_step else ())
    )
