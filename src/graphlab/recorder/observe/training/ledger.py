"""Following each backward's gradient until a step applies it or something clears it."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from types import FrameType

import torch
from torch import Tensor

from graphlab.recorder.listeners import Listeners
from graphlab.recorder.observe.training.parameters import Registry
from graphlab.recorder.observe.training.sampler import Sampler
from graphlab.recorder.observe.training.values import is_readable
from graphlab.recorder.source.frames import takes_values
from graphlab.recorder.source.sites import Sites
from graphlab.recorder.state.leaves import Leaves
from graphlab.recorder.state.storages import Memory, memory_of, tick
from graphlab.recorder.torch_internals.autograd import CLIPPING, SCALING
from graphlab.trace.light_events import (
    BackwardRan,
    GradientsCleared,
    Optimizer,
    Parameter,
    Parameters,
    Share,
    StepTaken,
)
from graphlab.trace.places import Moment, Place

_MERGE_ABOVE = 16  # waiting backward calls
_MAX_WAITING = 256
_NOT_THE_PROGRAM = ("torch.", "graphlab.gradients.", "graphlab.recorder.")
_NONE: Parameters = frozenset()


class Ledger:
    """What a program does by hand to one `.grad` after another is told as one event, afterwards."""

    def __init__(
        self,
        sites: Sites,
        leaves: Leaves,
        registry: Registry,
        sampler: Sampler,
        listeners: Listeners,
    ) -> None:
        self._sites, self._leaves, self._registry = sites, leaves, registry
        self._sampler, self._listeners = sampler, listeners
        self.steps = 0  # of every kind
        self.longest = 0  # the most steps that any one optimizer has taken
        self.latest: BackwardRan | None = None
        self._by_hand = Optimizer("")  # counts the updates that no optimizer makes
        self._waiting: dict[BackwardRan, int] = {}  # each with how many calls it stands for
        self._filled: set[Parameter] = set()  # whose `.grad` holds something
        self._spent: set[Parameter] = set()  # and a step has applied that
        self._zeroed: set[Parameter] = set()  # whose `.grad` is there, and holds nothing
        self._discards: deque[GradientsCleared] = deque(maxlen=8)
        # What the program has done by hand since `_looked_at`.
        self._read: dict[Parameter, tuple[Memory | None, int]] = {}
        self._assigned: dict[Parameter, Moment] = {}
        self._assigning: tuple[object, Place | None] = (None, None)
        self._looked_at = 0

    def before_backward(self, reached: Parameters, without_gradient: Parameters) -> None:
        self.catch_up()
        if filled := reached & self._filled:
            emptied = [*filled & without_gradient]
            # Before a gradient can be called stale, its values must show that it is still there.
            kept = (filled & self._spent).difference(emptied)
            if kept and all(map(self._is_all_zeros, kept)):
                emptied += kept
            if emptied:
                self._clear(frozenset(emptied), None)

    def after_backward(self, event: BackwardRan) -> None:
        self.latest = event
        self._filled |= event.fed
        self._zeroed -= event.fed
        self._waiting[event] = 1
        if len(self._waiting) > _MERGE_ABOVE:
            self._merge()
        if len(self._filled) + len(self._zeroed) > 2 * len(self._leaves.by_node) + _MAX_WAITING:
            for table in (self._filled, self._spent, self._zeroed):
                table -= {each for each in table if self._registry.tensor(each) is None}
        self._looked_at = event.time
        if event.is_routine:
            self._listeners.take_routine(event, (event.loss, event.paths, event.fed))
        else:
            self._listeners.take_light(event)

    def zero_grad(self, optimizer: torch.optim.Optimizer, to_none: bool, frame: FrameType) -> None:
        parameters = self._registry.record_of(optimizer).parameters
        self.catch_up()
        self._clear(parameters, self._sites.here(frame)[0].place)
        if to_none:
            self._zeroed -= parameters
        else:
            self._zeroed |= parameters

    def step(self, optimizer: torch.optim.Optimizer, frame: FrameType) -> StepTaken:
        held, tensors = self._registry.held_by(optimizer)
        self.catch_up()
        record = held.record
        if not record.steps:
            self._registry.name(optimizer, frame)
            # What looked like updates by hand only prepared this step.
            self._spent -= {each for each in record.parameters if not _is_stepped(each)}
        applied, unfrozen = record.parameters, _NONE
        pairs = zip(held.parameters, tensors, strict=False)
        missing = [each for each, tensor in pairs if tensor.grad is None]
        if missing or not applied.isdisjoint(self._zeroed):
            applied = applied.difference(missing, self._zeroed)
            pairs = zip(held.parameters, tensors, strict=True)
            unfrozen = frozenset([each for each, tensor in pairs if tensor.requires_grad])
            if unseen := (record.parameters - applied) & self._filled:
                self._clear(unseen, None)
        place = self._sites.here(frame)[0].place
        return self._step(record, place, applied, unfrozen - applied)

    def read(self, tensor: Tensor, frame: FrameType) -> None:
        """`frame` has asked for `tensor.grad`."""
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_NOT_THE_PROGRAM):
            if module == CLIPPING:
                self.catch_up()  # its write would hide the one that zeroed a gradient
            for backward in self._waiting:
                backward.was_measured |= module == CLIPPING
                backward.was_read |= module == SCALING  # it skips a step that would overflow
            return
        leaf = self._leaves.known(tensor)
        parameter = leaf.parameter if leaf else None
        if parameter is not None and parameter not in self._read:
            self._read[parameter] = memory_of(tensor), tick()
            if parameter in self._filled and not _is_stepped(parameter):
                self._sampler.gradient_read(parameter, tensor)
        if not takes_values(frame.f_code, frame.f_lasti):
            return
        if parameter is not None and parameter in self._filled:
            parameter.was_read = True
            self._mark_read(parameter)
        elif parameter is None and self.latest is not None:
            self.latest.was_read = True  # an activation's gradient, as for a saliency map

    def assigned(self, tensor: Tensor, gradient: Tensor | None, frame: FrameType) -> None:
        """The program is about to set `tensor.grad`."""
        leaf = self._leaves.known(tensor)
        if leaf is None or (parameter := leaf.parameter) is None:
            return
        # `Module.zero_grad` comes here for each parameter, so look its line up only once.
        caller = frame.f_back or frame
        position = id(frame.f_code), frame.f_lasti, id(caller.f_code), caller.f_lasti
        if position != self._assigning[0]:
            self._assigning = position, self._sites.here(frame)[0].place
        if gradient is not None:
            if gradient is tensor.grad:  # as in `p.grad /= n`
                return
            self._mark_read(parameter)
        self._assigned[parameter] = Moment(tick(), self._assigning[1], "grad =")

    def catch_up(self) -> None:
        """Tell what the program has done by hand since the last event."""
        has_zeroed = self._leaves.zeroed_at > self._looked_at
        if not (self._read or self._assigned or has_zeroed):
            return
        # For each line: when it began, whether it updates or clears, and what.
        lines: dict[tuple[int, bool], tuple[Moment, list[Parameter]]] = {}
        deeds = [(moment, each, True) for each, moment in self._updates()]
        deeds += [(moment, each, False) for each, moment in self._clearings(has_zeroed)]
        for moment, parameter, is_update in sorted(deeds, key=lambda deed: deed[0].time):
            lines.setdefault((id(moment.place), is_update), (moment, []))[1].append(parameter)
        touched = [*self._read, *self._assigned]
        self._read, self._assigned, self._assigning = {}, {}, (None, None)
        for (_, is_update), (moment, parameters) in lines.items():
            if is_update:
                self._update_by_hand(frozenset(parameters), moment.place)
            else:
                self._clear(frozenset(parameters), moment.place)
                self._zeroed.update(parameters)
        if self._zeroed:  # the program may have dropped or filled these itself
            self._zeroed.difference_update([each for each in touched if not self._is_zeroed(each)])
        self._looked_at = tick()

    def _updates(self) -> Iterable[tuple[Parameter, Moment]]:
        """A write to a weight whose gradient was just read, unless an optimizer trains it."""
        for parameter, (memory, time) in self._read.items():
            write = memory.last_update if memory else None
            if write is not None and write.time > time and not _is_stepped(parameter):
                yield parameter, write

    def _clearings(self, has_zeroed: bool) -> Iterable[tuple[Parameter, Moment]]:
        yield from self._assigned.items()
        suspects = self._filled if has_zeroed else self._filled.intersection(self._read)
        for parameter in suspects.difference(self._assigned):
            memory = self._memory_of_gradient(parameter)
            write = memory.last_write if memory else None
            if memory is None or write is None or write.time <= self._looked_at:
                continue
            # Clipping scales a gradient before its step. After its step, any write replaces it.
            is_waiting = any(parameter in each.waiting for each in self._waiting)
            if memory.zeroed_at > self._looked_at or write.action == "copy_" or not is_waiting:
                yield parameter, write

    def _update_by_hand(self, parameters: Parameters, place: Place | None) -> None:
        applied = parameters - self._zeroed
        is_new = any(not applied.isdisjoint(each.waiting) for each in self._waiting)
        if is_new or not applied & self._spent:
            step = self._step(self._by_hand, place, applied, parameters - applied)
            self._sampler.updated_by_hand(step, self.latest)

    def _step(
        self, record: Optimizer, place: Place | None, applied: Parameters, missing: Parameters
    ) -> StepTaken:
        optimizer = None if record is self._by_hand else record
        event = StepTaken(tick(), place, record.kind, optimizer, applied, self._take(applied))
        for share in event.shares:
            share.backward.was_applied = True
        if missing:
            since = record.last_step.time if record.last_step else 0
            event.idle = missing
            for cleared in self._discards:
                wiped = [each.parameters for each in cleared.shares if each.parameters & missing]
                if wiped and cleared.time > since:
                    event.wiped += (cleared,)
                    event.idle = event.idle.difference(*wiped)
            self._registry.watch(event.idle)
        if again := applied & self._spent:
            holders = [each for parameter in again for each in parameter.optimizers]
            steps = (each.last_step for each in (*holders, record) if each.last_step)
            if last := max(steps, key=lambda step: step.time, default=None):
                event.earlier = Moment(last.time, last.place, last.action)
            event.again = again
        if record.last_step is None or applied is not record.last_step.applied:
            for parameter in applied:
                parameter.was_updated = True
        self._spent |= applied
        self._filled |= applied
        record.last_step = event
        record.steps += 1
        self.steps += 1
        if self.steps > 2 and self.steps.bit_count() == 1:
            self._registry.note_values()
        if record.steps > self.longest:
            self.longest = record.steps
        self._looked_at = event.time
        if missing or again:
            self._listeners.take_light(event)
        else:
            self._tell(event, (record, id(place), applied))
        return event

    def _clear(self, parameters: Parameters, place: Place | None) -> None:
        shares = self._take(parameters) if self._waiting else ()
        event = GradientsCleared(tick(), place, "zero_grad", parameters, shares)
        self._filled -= parameters
        self._spent -= parameters
        if event.shares:
            self._discards.append(event)
        self._tell(event, (id(place), parameters))

    def _tell(self, event: StepTaken | GradientsCleared, likeness: tuple[object, ...]) -> None:
        """It is routine if each gradient that it meets trains weights that have been trained."""
        for backward, parameters, calls in event.shares:
            if not (backward.is_routine and backward.was_applied):
                return self._listeners.take_light(event)
            likeness += backward.loss, backward.paths, backward.was_read, parameters, calls
        self._listeners.take_routine(event, likeness)

    def _take(self, parameters: Parameters) -> tuple[Share, ...]:
        shares = []
        for backward, calls in list(self._waiting.items()):
            if taken := backward.waiting & parameters:
                shares.append(Share(backward, taken, calls))
                backward.waiting -= taken
            if not backward.waiting:
                del self._waiting[backward]
        return tuple(shares)

    def _merge(self) -> None:
        """Keep the latest of calls that are alike: a weight that nobody clears holds them all."""
        alike: dict[object, tuple[BackwardRan, int]] = {}
        for each, calls in self._waiting.items():
            weights = frozenset([parameter for parameter in each.waiting if parameter.is_weight])
            key = each.loss, each.paths, weights, each.was_applied, each.was_read
            alike[key] = each, calls + alike.pop(key, (None, 0))[1]
        self._waiting = dict(list(alike.values())[-_MAX_WAITING:])

    def _mark_read(self, parameter: Parameter) -> None:
        for backward in self._waiting:
            if parameter in backward.waiting:
                backward.was_read = True

    def _gradient(self, parameter: Parameter) -> Tensor | None:
        tensor = self._registry.tensor(parameter)
        return None if tensor is None else tensor.grad

    def _memory_of_gradient(self, parameter: Parameter) -> Memory | None:
        gradient = self._gradient(parameter)
        return None if gradient is None else memory_of(gradient)

    def _is_all_zeros(self, parameter: Parameter) -> bool:
        gradient = self._gradient(parameter)
        if not (is_readable(gradient) and gradient.is_cpu):
            return False
        return not (gradient.detach().sum() or gradient.any())  # a sum is the quicker

    def _is_zeroed(self, parameter: Parameter) -> bool:
        memory = self._memory_of_gradient(parameter)
        write = memory.last_write if memory else None
        return memory is not None and write is not None and write.time == memory.zeroed_at


def _is_stepped(parameter: Parameter) -> bool:
    return any(optimizer.steps for optimizer in parameter.optimizers)
