"""Choosing the steps to measure, and telling each recording what they did."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import FrameType

import torch
from torch import Tensor

from graphlab.recorder.listeners import Listener, Listeners
from graphlab.recorder.observe.training.chokes import Chokes, Look, Suspicion
from graphlab.recorder.observe.training.gauges import Gauge, may_measure
from graphlab.recorder.observe.training.parameters import Registry
from graphlab.recorder.observe.training.values import Numbers, is_readable, number_at_hand
from graphlab.recorder.source.sites import Sites
from graphlab.recorder.state.storages import memory_of, tick
from graphlab.recorder.state.weak_table import WeakTable
from graphlab.trace.light_events import Parameter, Parameters, StepMeasured, StepTaken
from graphlab.trace.vitals import starved_layers

_THINNING = 4  # the gap between samples is the count of steps over this
_WIDEST_GAP = 97  # a prime, so that no cycle in the program always hides from the samples
_MAX_UNREAD = 64
_MAX_READS_IN_VAIN = 2000
_SHORT_LIVED = 8  # after so many optimizers have come and gone, a new one must first last a while
_A_WHILE = 32  # steps
_BACKWARDS_IN_A_LOOK = 4


@dataclass(slots=True, eq=False)
class _Track:
    """The steps of one optimizer, or those that the program writes out by hand."""

    steps: int = 0
    due: int = 0  # the next step to measure
    dense_at: int = 0  # the step from which the samples thin out
    audience: tuple[Listener, ...] = ()
    starts: dict[Listener, int] = field(default_factory=dict)  # the steps before each one's first
    kept: dict[Parameter, Tensor] = field(default_factory=dict)  # subsets, as last measured
    suspicion: Suspicion = field(default_factory=Suspicion)
    look: Look | None = None


@dataclass(slots=True, eq=False)
class Measuring:
    track: _Track
    event: StepMeasured
    steps: dict[Listener, int]  # its number in each recording
    gauges: dict[Parameter, Gauge] = field(default_factory=dict)
    scaling: dict[str, Tensor] = field(default_factory=dict)  # what GradScaler knows of the step
    has_read_again: bool = False
    look: Look | None = None


class Sampler:
    def __init__(
        self, sites: Sites, registry: Registry, chokes: Chokes, listeners: Listeners
    ) -> None:
        self._sites, self._registry, self._chokes = sites, registry, chokes
        self._listeners = listeners
        self._tracks: WeakTable[_Track] = WeakTable()
        self._tracks_made = 0
        self._unread: deque[tuple[Measuring, Numbers]] = deque()
        self.by_hand = _Track()
        self._read_by_hand: dict[Parameter, Gauge] = {}
        self._reads_in_vain = 0  # since the last update by hand
        self.steps = 0  # of optimizers
        self.wanted: dict[_Track, int] = {}  # how many more backward calls each would look at
        self.looking: list[Look] = []

    def all_steps(self) -> int:
        return self.steps + self.by_hand.steps

    # An optimizer's step

    def begin(self, optimizer: torch.optim.Optimizer, frame: FrameType) -> Measuring | None:
        """Count a step that is about to be taken. None unless it is one to measure."""
        entry = self._tracks.entries.get(id(optimizer))
        track = entry.value if entry and entry() is optimizer else self._track(optimizer)
        self.steps += 1
        track.steps += 1
        if track.steps < track.due and track.audience is self._listeners.all:
            return None
        gauges = self.gauges(optimizer) if self._is_due(track, track.steps) else None
        return None if gauges is None else self._measuring(track, optimizer, frame, gauges)

    def gauges(self, optimizer: torch.optim.Optimizer) -> dict[Parameter, Gauge] | None:
        """Of its weights and gradients as they are now. None if nothing may be computed."""
        held, tensors = self._registry.held_by(optimizer, is_use=False)
        if not tensors or not may_measure(tensors[0]):
            return None
        gauges = {}
        parameters = iter(held.parameters)
        for group in optimizer.param_groups:
            rate = number_at_hand(group.get("lr"))
            for tensor, parameter in zip(group["params"], parameters, strict=False):
                gradient = _gradient_of(tensor)
                if tensor.requires_grad or gradient is not None:
                    gauges[parameter] = gauge = Gauge(parameter, tensor, rate)
                    gauge.read_gradient(gradient)
                if held.record.steps <= 1 and (memory := memory_of(tensor)) and memory.last_write:
                    parameter.initialised = parameter.initialised or memory.last_write.place
        return gauges

    def read_again(self, measuring: Measuring) -> None:
        """A closure has computed the gradients, which the step may clear once it has used them."""
        measuring.has_read_again = True
        for parameter, gauge in measuring.gauges.items():
            if (tensor := self._registry.tensor(parameter)) is not None:
                gauge.read_gradient(_gradient_of(tensor))

    def finish(self, measuring: Measuring, had_closure: bool = False) -> None:
        if had_closure and not measuring.has_read_again:
            self.read_again(measuring)
        track, kept = measuring.track, measuring.track.kept
        if measuring.event.optimizer:
            track.kept = {}
        for parameter, gauge in measuring.gauges.items():
            if (tensor := self._registry.tensor(parameter)) is None:
                continue
            if (subset := gauge.finish(tensor, kept.get(parameter))) is not None:
                track.kept[parameter] = subset
        measuring.look, track.look = track.look, None
        self.wanted.pop(track, None)
        scalars = [*measuring.scaling.values()]
        for gauge in measuring.gauges.values():
            scalars += gauge.scalars.values()
        if len(self._unread) < _MAX_UNREAD:
            numbers = Numbers(scalars + (measuring.look.scalars if measuring.look else []))
            self._unread.append((measuring, numbers))
        self.tell()

    def skipped(self, optimizer: torch.optim.Optimizer, scale: object, frame: FrameType) -> None:
        """GradScaler did not call the step, so it is not counted as one."""
        track = self._track(optimizer)
        self._is_due(track, track.steps + 1)
        track.due = 0  # to know whether the next is skipped too
        if is_readable(scale) and may_measure(scale):
            event = self._event(optimizer, frame)
            steps = {each: track.steps + 1 - start for each, start in track.starts.items()}
            scaling = {"scale": scale, "skipped": torch.ones_like(scale)}
            self.finish(Measuring(_Track(), event, steps, scaling=scaling))

    # A step that is known only once it has been taken

    def is_next_due(self, optimizer: torch.optim.Optimizer) -> bool:
        track = self._track(optimizer)
        return self._is_due(track, track.steps + 1)

    def taken(
        self,
        optimizer: torch.optim.Optimizer,
        frame: FrameType,
        gauges: dict[Parameter, Gauge] | None,
    ) -> None:
        track = self._track(optimizer)
        self.steps += 1
        track.steps += 1
        if gauges is not None:
            self.finish(self._measuring(track, optimizer, frame, gauges))

    def gradient_read(self, parameter: Parameter, tensor: Tensor, gradient: Tensor | None) -> None:
        """The program may be about to update by hand a parameter that no optimizer steps."""
        self._read_by_hand.pop(parameter, None)
        track = self.by_hand
        is_input = self.steps and not parameter.is_weight  # as an adversarial example is
        if is_input or gradient is None or not self._is_due(track, track.steps + 1):
            return
        self._reads_in_vain += 1
        if self._reads_in_vain <= _MAX_READS_IN_VAIN and may_measure(tensor):
            self._read_by_hand[parameter] = gauge = Gauge(parameter, tensor, None)
            gauge.read_gradient(gradient)

    def updated_by_hand(self, step: StepTaken) -> None:
        track = self.by_hand
        track.steps += not step.continues
        self._reads_in_vain = 0
        if read := [each for each in self._read_by_hand if each in step.applied]:
            event = StepMeasured(step.time, step.place, step.action, None)
            gauges = {each: self._read_by_hand.pop(each) for each in read}
            self.finish(Measuring(track, event, self._advance(track), gauges))
            for table in (self._read_by_hand, track.kept):
                for gone in [each for each in table if self._registry.tensor(each) is None]:
                    del table[gone]

    # Around a backward

    def before_backward(self, reached: Parameters, outputs: Sequence[Tensor]) -> None:
        for track, backwards in list(self.wanted.items()):
            if backwards and not reached.isdisjoint(starved := track.suspicion.starved):
                self.wanted[track] -= 1
                track.look, track.due = self._chokes.look(starved, outputs), 0
                self.looking.append(track.look)

    def after_backward(self) -> None:
        while self.looking:
            handles = self.looking.pop().handles
            while handles:
                handles.pop().remove()

    def measure_next(self, is_afresh: bool = False) -> None:
        """Measure each optimizer's next step and, if `is_afresh`, densely after it."""
        for track in (self.by_hand, *(track for _, track in self._tracks.items())):
            track.due = 0
            if is_afresh:
                track.dense_at = track.steps

    # Telling

    def numbers(self) -> list[Numbers]:
        return [numbers for _, numbers in self._unread]

    def tell(self) -> None:
        """Tell of the steps whose numbers have been fetched."""
        while self._unread and not self._unread[0][1].on_devices:
            measuring, numbers = self._unread.popleft()
            event, fetched = measuring.event, iter(numbers.values)
            scaling = dict(zip(measuring.scaling, fetched, strict=False))
            event.is_skipped, event.scale = bool(scaling.get("skipped")), scaling.get("scale")
            scale = scaling.get("scale", 1.0)
            figures = [gauge.figures(fetched, scale) for gauge in measuring.gauges.values()]
            event.descent = measuring.look.descent(fetched) if measuring.look else None
            if event.is_skipped:
                measuring.track.due = 0
            else:
                event.figures = tuple(figures)
                event.starved = starved_layers(figures)
                self._consider_a_look(measuring.track, event)
            for listener in self._listeners.all:
                if listener in measuring.steps:
                    event.step = measuring.steps[listener]
                    listener.take_light(event)

    def clear(self) -> None:
        self._tracks.clear()
        self._unread.clear()
        self._read_by_hand.clear()
        self.wanted.clear()
        self.by_hand = _Track()

    def _track(self, optimizer: torch.optim.Optimizer) -> _Track:
        track = self._tracks.get(optimizer)
        if track is None:
            self._tracks.put(optimizer, track := _Track())
            self._tracks_made += 1
            if self._tracks_made - len(self._tracks.entries) > _SHORT_LIVED:
                self._is_due(track, 1)
                track.due = 0 if self._tracks_made.bit_count() == 1 else _A_WHILE
        return track

    def _is_due(self, track: _Track, step: int) -> bool:
        if track.audience is not (audience := self._listeners.all):
            if any(each not in track.starts for each in audience):
                track.due, track.dense_at = 0, step - 1
            track.starts = {each: track.starts.get(each, step - 1) for each in audience}
            track.audience = audience
        return step >= track.due

    def _advance(self, track: _Track) -> dict[Listener, int]:
        gap = (track.steps - track.dense_at) // _THINNING
        track.due = track.steps + max(1, min(gap, _WIDEST_GAP))
        return {each: track.steps - start for each, start in track.starts.items()}

    def _event(self, optimizer: torch.optim.Optimizer, frame: FrameType) -> StepMeasured:
        record, place = self._registry.record_of(optimizer), self._sites.here(frame)[0].place
        self._registry.read_schedule(optimizer)
        return StepMeasured(tick(), place, record.kind, record)

    def _measuring(
        self,
        track: _Track,
        optimizer: torch.optim.Optimizer,
        frame: FrameType,
        gauges: dict[Parameter, Gauge],
    ) -> Measuring:
        measuring = Measuring(track, self._event(optimizer, frame), self._advance(track), gauges)
        # GradScaler leaves it to a fused step to unscale the gradients, and to skip itself.
        for name, attribute in (("scale", "grad_scale"), ("skipped", "found_inf")):
            if is_readable(value := vars(optimizer).get(attribute)) and value.numel() == 1:
                measuring.scaling[name] = value
        return measuring

    def _consider_a_look(self, track: _Track, event: StepMeasured) -> None:
        is_new = not event.starved <= track.suspicion.looked_at
        if track.suspicion.calls_for_a_look(event, track.steps):
            if is_new:
                track.dense_at = max(track.dense_at, track.steps - 2 * _THINNING)
            self.wanted[track] = _BACKWARDS_IN_A_LOOK
            if len(self.wanted) > _MAX_UNREAD:
                del self.wanted[next(iter(self.wanted))]


def _gradient_of(tensor: Tensor) -> Tensor | None:
    return tensor.grad if tensor.is_leaf or tensor.retains_grad else None
