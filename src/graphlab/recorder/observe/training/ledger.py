"""Following each backward's gradient until a step applies it or something clears it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import attrgetter, not_
from types import FrameType

import torch
from torch import Tensor

from graphlab.recorder.fast_path.policy import FastPath
from graphlab.recorder.fast_path.routine import Due, Routine
from graphlab.recorder.guard import Guard
from graphlab.recorder.listeners import Listeners
from graphlab.recorder.observe.training.gradient_tools import GradientTools
from graphlab.recorder.observe.training.hand_work import REPLACED, UPDATED, HandWork, is_stepped
from graphlab.recorder.observe.training.parameters import Registry, Weights
from graphlab.recorder.observe.training.sampler import Measuring, Sampler
from graphlab.recorder.observe.training.values import is_all_zeros
from graphlab.recorder.source.frames import takes_values
from graphlab.recorder.source.sites import Sites
from graphlab.recorder.state.leaves import Leaves
from graphlab.recorder.state.storages import memory_of, tick
from graphlab.recorder.torch_internals import sharding
from graphlab.recorder.torch_internals.autograd import CLIPPING, GRADIENT_TOOLS, running_node
from graphlab.recorder.torch_internals.scaling import THRESHOLDS
from graphlab.trace.light_events import (
    BackwardRan,
    GradientsCleared,
    Loss,
    Optimizer,
    Parameter,
    Parameters,
    Paths,
    Share,
    StepTaken,
)
from graphlab.trace.places import Moment, Place

_MERGE_ABOVE = 16  # waiting backward calls
_MAX_WAITING = 256
_NOT_THE_PROGRAM = ("torch.", "graphlab.gradients.", "graphlab.recorder.")
_NONE: Parameters = frozenset()
_IS_UNFROZEN = attrgetter("requires_grad")


@dataclass(slots=True)
class _Closure:
    """A step that is running a closure, and may clear a gradient once it has used it."""

    record: Optimizer
    kind: type
    measuring: Measuring | None
    used: list[Share] = field(default_factory=list)


class _Thread(threading.local):
    closure: _Closure | None = None


class Ledger:
    """What a program does by hand to one `.grad` after another is told as one event, afterwards."""

    def __init__(
        self,
        guard: Guard,
        fast_path: FastPath,
        sites: Sites,
        leaves: Leaves,
        registry: Registry,
        sampler: Sampler,
        tools: GradientTools,
        listeners: Listeners,
    ) -> None:
        self._sites, self._leaves, self._registry = sites, leaves, registry
        self._sampler, self._listeners = sampler, listeners
        self._fast_path = fast_path
        self.routine = Routine(guard, self)
        self._time = 0  # while an entry is made late, its time
        self._laps = 1  # and how many it stands for
        self._steps = 0  # of every kind
        self.latest: BackwardRan | None = None
        self.cleared: GradientsCleared | None = None  # the latest
        self._by_hand = Optimizer("")  # counts the updates that no optimizer makes
        self._applied_by_hand: object = self  # stands for the gradient of the latest such update
        self._waiting: dict[BackwardRan, int] = {}  # each with how many calls it stands for
        self._filled: set[Parameter] = set()  # whose `.grad` holds something
        self._spent: set[Parameter] = set()  # and a step has applied that
        self._zeroed: set[Parameter] = set()  # whose `.grad` is there, and holds nothing
        self._discards: deque[GradientsCleared] = deque(maxlen=8)
        self._hand = HandWork(sites, registry)
        self._handed_over = 0  # when `autograd.grad` last returned
        self.tools = tools
        self._thread = _Thread()
        self.hears_steps = False  # a step with a closure has yet to read the latest gradients
        # The backward whose hooks may be running, with all that it reaches.
        self.running: tuple[BackwardRan, Parameters] | None = None

    # For the routine

    def is_at_rest(self) -> bool:
        hand, tools = self._hand, self.tools
        has_news = hand.read or hand.assigned or hand.returned or tools.begun or tools.idle
        is_inside = self.running or self._thread.closure or tools.scaled
        has_zeroed = self._leaves.zeroed_at > hand.looked_at
        return self._fast_path.is_noting and not (has_news or has_zeroed or is_inside)

    def state(self) -> object:
        waiting = [
            (each.loss, each.paths, each.waiting, each.was_applied, each.was_read, calls)
            for each, calls in self._waiting.items()
        ]
        tables = self._filled, self._spent, self._zeroed
        return waiting, [*map(frozenset, tables)], self._listeners.told_at_once

    def enter(self, due: deque[Due]) -> None:
        try:
            while due:
                (method, *facts), self._time, self._laps = due.popleft()
                method(*facts)
        except BaseException:  # an entry is lost, and nothing may be concluded from the gap
            for table in (self._waiting, self._filled, self._spent):
                table.clear()
            raise
        finally:
            self._time, self._laps = 0, 1

    def routine_backward(
        self, loss: Loss, paths: Paths | None, fed: Parameters, were_zeros: dict[Parameter, bool]
    ) -> None:
        """It fed all that it reached. `were_zeros` has those that had a gradient before it."""
        ran = BackwardRan(0, loss.place, "backward", loss, paths, _NONE, _NONE, times=self._laps)
        ran.is_routine = True
        self._find_emptied(fed, fed.difference(were_zeros), were_zeros.__getitem__)
        self.tools.useful.clear()
        self.after_backward(ran, fed, self._time)

    # As the program goes

    def before_backward(
        self, event: BackwardRan | None, reached: Parameters, without_gradient: Parameters
    ) -> None:
        """A backward with no `event` runs inside another, as under a reentrant checkpoint."""
        self.catch_up()
        self._find_emptied(reached, without_gradient, self._is_all_zeros)
        if event is not None:
            self.tools.useful.clear()
            self.running = event, reached
        elif self.running:
            self.running = self.running[0], self.running[1] | reached

    def _find_emptied(
        self,
        reached: Parameters,
        without_gradient: Parameters,
        is_zeros: Callable[[Parameter], bool],
    ) -> None:
        if filled := reached & self._filled:
            emptied = [*filled & without_gradient]
            # Before a gradient can be called stale, its values must show that it is still there.
            kept = (filled & self._spent).difference(emptied)
            if kept and all(map(is_zeros, kept)):
                emptied += kept
            if emptied:
                self._clear(frozenset(emptied), None)
        if self._hand.taken or self._hand.returned:
            self._hand.forget(reached)

    def after_backward(self, event: BackwardRan, fed: Parameters, time: int) -> None:
        if event.fed:  # its hooks have had some of these
            self.catch_up()
            self._feed(event, fed - event.fed)
        else:
            event.time, event.fed, event.waiting = time, fed, fed
            self._filled |= fed
            self._zeroed -= fed
            self._waiting[event] = 1
            self._hand.looked_at = time
        self.latest = event
        if self._thread.closure:
            self.hears_steps = True
        if len(self._waiting) > _MERGE_ABOVE:
            self._merge()
        if len(self._filled) + len(self._zeroed) > 2 * len(self._leaves.by_node) + _MAX_WAITING:
            for table in (self._filled, self._spent, self._zeroed):
                table -= {each for each in table if self._registry.tensor(each) is None}
        if event.is_routine:
            self._listeners.take_routine(event, (event.loss, event.paths, event.fed))
        else:
            self._listeners.take_light(event)

    def zero_grad(
        self, optimizer: torch.optim.Optimizer, to_none: bool, place: Place | None
    ) -> None:
        facts = self._registry.record_of(optimizer).parameters, to_none, place
        if self.routine.resume():
            self.routine.add((self._zero_grad, *facts), tick())
        else:
            self.catch_up()
            self._zero_grad(*facts)

    def _zero_grad(self, parameters: Parameters, to_none: bool, place: Place | None) -> None:
        self._clear(parameters, place)
        if to_none:
            self._zeroed -= parameters
        else:
            self._zeroed |= parameters

    def open_closure(self, optimizer: torch.optim.Optimizer, measuring: Measuring | None) -> None:
        self.routine.settle()
        record = self._registry.record_of(optimizer)
        self._thread.closure = _Closure(record, type(optimizer), measuring)
        self.hears_steps = True

    def use_gradients(self) -> None:
        """The step that runs a closure takes the gradients as they are now."""
        if closure := self._thread.closure:
            self.catch_up()
            shares = self._take(closure.record.parameters)
            closure.used += shares
            if shares and closure.measuring:
                self._sampler.read_again(closure.measuring)
            self.hears_steps = False

    def close_closure(self) -> Sequence[Share]:
        """Returns the gradients that the step has used so far."""
        closure, self._thread.closure, self.hears_steps = self._thread.closure, None, False
        return closure.used if closure else ()

    def step(
        self,
        optimizer: torch.optim.Optimizer,
        place: Place | None,
        frame: FrameType,
        used: Sequence[Share] = (),
    ) -> Weights:
        held, tensors = self._registry.held_by(optimizer)
        record, has_gradient = held.record, [tensor.grad is not None for tensor in tensors]
        unfrozen = [*map(_IS_UNFROZEN, tensors)]
        facts = record, record.parameters, held.parameters, has_gradient, unfrozen, place
        is_known = record.steps and id(place) in self.tools.step_lines
        if is_known and not used and self.routine.resume():
            self.routine.add((self._optimizers_step, *facts), tick(), True)
            return Weights(held, tensors, has_gradient)
        self.catch_up()
        if not record.steps:
            self._registry.name(optimizer, frame)
            # What looked like updates by hand only prepared this step.
            self._spent -= {each for each in record.parameters if not is_stepped(each)}
        event = self._optimizers_step(*facts, used)
        if self.tools.idle or self.tools.scaled or not is_known:
            self.tools.stepped(event, optimizer)
        return Weights(held, tensors, has_gradient)

    def _optimizers_step(
        self,
        record: Optimizer,
        held: Parameters,
        in_order: Sequence[Parameter],
        has_gradient: Sequence[bool],
        is_unfrozen: Sequence[bool],
        place: Place | None,
        used: Sequence[Share] = (),
    ) -> StepTaken:
        applied, unfrozen = held, _NONE
        missing = [*compress(in_order, map(not_, has_gradient))]
        if self.running:
            self._arrive(applied.difference(missing))
        if missing or not applied.isdisjoint(self._zeroed):
            applied = applied.difference(missing, self._zeroed)
            unfrozen = frozenset(compress(in_order, is_unfrozen))
            if unseen := (held - applied) & self._filled:
                self._clear(unseen, None)
        return self._step(record, place, applied, unfrozen - applied, used)

    def compiled_step(
        self, optimizer: torch.optim.Optimizer, applied: Parameters, frame: FrameType
    ) -> None:
        """It is over, and the same compiled code may have cleared its gradients since."""
        record = self._registry.held_by(optimizer)[0].record
        self.catch_up()
        if not record.steps:
            self._registry.name(optimizer, frame)
        self._step(record, self._sites.here(frame)[0].place, applied, _NONE)
        # A device's gradients are not read, so compiled code could zero them unseen.
        self._spent -= {each for each in applied if each.node.device != "cpu"}

    def read(self, tensor: Tensor, frame: FrameType) -> list[int] | None:
        """`frame` has asked for `tensor.grad`.

        If a list is returned, the rest of that loop need only add the ids of its tensors to it.
        """
        module = frame.f_globals.get("__name__", "")
        if module in GRADIENT_TOOLS:
            identities = self._clipping(frame) if module == CLIPPING else []
            identities.append(id(tensor))
            return identities
        closure = self._thread.closure
        if closure and _is_optimizers_own(frame, closure.kind):
            self.use_gradients()
        elif not module.startswith(_NOT_THE_PROGRAM):
            self._read_by_the_program(tensor, frame)
        return None

    def unscaling(self, scaler: object, optimizer: object, frame: FrameType) -> None:
        self.catch_up()
        for backward in self._waiting:
            backward.was_read = True  # the scaler skips a step that would overflow
        self.tools.unscaling(scaler, optimizer, frame)

    def _clipping(self, frame: FrameType) -> list[int]:
        if frame.f_code.co_name == "<listcomp>" and frame.f_back:
            frame = frame.f_back
        if (threshold := THRESHOLDS.get(frame.f_code.co_name)) is None:
            return []  # it only takes the norm here
        self.catch_up()  # its write would hide the one that zeroed a gradient
        if self.running:  # a hook clips each gradient as it arrives
            self.running[0].was_measured = True
            return []
        return self.tools.begin_clip(frame, frame.f_locals.get(threshold))

    def _read_by_the_program(self, tensor: Tensor, frame: FrameType) -> None:
        leaf, hand = self._leaves.known(tensor), self._hand
        parameter = leaf.parameter if leaf else None
        if parameter is not None and self.running and tensor.grad is not None:
            self._arrive(frozenset([parameter]))
        if parameter is not None and parameter not in hand.read:
            hand.read[parameter] = memory_of(tensor), tick()
            if self.latest and parameter in self.latest.waiting:
                self.latest.loss.is_handled = True
            if parameter in self._filled and not is_stepped(parameter):
                self._sampler.gradient_read(parameter, tensor, tensor.grad)
        if not takes_values(frame.f_code, frame.f_lasti):
            return
        if parameter is not None and parameter in self._filled:
            parameter.was_read = True
            hand.taken.add(parameter)
            self._mark_read(parameter)
        elif parameter is None and self.latest is not None:
            self.latest.was_read = True  # an activation's gradient, as for a saliency map

    def assigned(
        self, tensor: Tensor, gradient: Tensor | None, is_constant: bool, frame: FrameType
    ) -> None:
        """The program is about to set `tensor.grad`."""
        leaf = self._leaves.known(tensor)
        if leaf is None or (parameter := leaf.parameter) is None:
            return
        if frame.f_globals.get("__name__", "").startswith(sharding.PACKAGE):
            return  # it only moves the gradient to its shard
        if gradient is not None:
            if gradient is tensor.grad:  # as in `p.grad /= n`
                return
            self._mark_read(parameter)
            if self.latest and parameter in self.latest.waiting:
                self.latest.loss.is_handled = True
        self._hand.assign(parameter, gradient is not None and not is_constant, frame)

    def before_swap(self, tensor: Tensor) -> None:
        """Its gradient goes with its contents, and may be applied under another's name."""
        if (leaf := self._leaves.known(tensor)) and leaf.parameter in self._filled:
            leaf.parameter.was_read = True
            self._mark_read(leaf.parameter)

    def returned(self, loss: Loss, tensors: Sequence[tuple[Parameter, Tensor]]) -> None:
        """`autograd.grad` has handed the program a gradient for each of these."""
        self.catch_up()
        self._hand.hand_over(loss, tensors)
        self._handed_over = tick()

    def catch_up(self) -> None:
        """Tell what the program has done by hand since the last event."""
        self.routine.settle()
        if self.tools.begun:
            self.tools.end_clip(self._waiting, self._spent)
        hand = self._hand
        has_zeroed = self._leaves.zeroed_at > hand.looked_at
        if not (hand.read or hand.assigned or hand.returned or has_zeroed):
            return
        touched = [*hand.read, *hand.assigned]
        suspects = frozenset(self._filled if has_zeroed else self._filled.intersection(hand.read))
        waiting = _NONE.union(*[each.waiting for each in self._waiting])
        deeds, supplied = hand.deeds(suspects, waiting)
        for how, place, parameters in deeds:
            if how == UPDATED:
                self._update_by_hand(parameters, place)
            elif how == REPLACED:
                for backward in self._waiting:
                    backward.was_replaced |= not parameters.isdisjoint(backward.waiting)
            else:
                self._clear(parameters, place)
                self._zeroed |= parameters
        if self._zeroed:  # the program may have dropped or filled these itself
            self._zeroed.difference_update([each for each in touched if not hand.is_zeroed(each)])
        for parameter in supplied:
            parameter.was_supplied = True
        for backward, parameters, calls in self._use_returned(supplied) if supplied else ():
            self._waiting[backward] = calls
            self._filled |= parameters
        hand.looked_at = tick()

    def _arrive(self, parameters: Parameters) -> None:
        """A hook is using these gradients, so the backward that is running has delivered them."""
        if self.running and running_node() is not None:
            event, reached = self.running
            self._feed(event, (parameters & reached) - event.fed)

    def _feed(self, event: BackwardRan, parameters: Parameters) -> None:
        if parameters:
            event.time = event.time or tick()
            event.fed |= parameters
            event.waiting |= parameters
            self._filled |= parameters
            self._zeroed -= parameters
            self._waiting.setdefault(event, 1)

    def _use_returned(self, parameters: Parameters) -> list[Share]:
        shares = self._hand.use_returned(parameters)
        for backward, fed, calls in shares:
            if backward.is_routine:
                self._listeners.take_routine(backward, (backward.loss, fed, calls))
            else:
                self._listeners.take_light(backward)
        return shares

    def _update_by_hand(self, parameters: Parameters, place: Place | None) -> None:
        applied = parameters - self._zeroed
        is_new = any(not applied.isdisjoint(each.waiting) for each in self._waiting)
        if not is_new and (used := self._use_returned(parameters)):
            self._step_by_hand(self._handed_over, place, _NONE, _NONE, used)
        elif is_new or not applied & self._spent:
            step = self._step_by_hand(self.latest, place, applied, parameters - applied)
            if self.tools.idle:
                self.tools.stepped(step, None)

    def _step_by_hand(
        self,
        backward: object,
        place: Place | None,
        applied: Parameters,
        missing: Parameters,
        used: Sequence[Share] = (),
    ) -> StepTaken:
        """The lines that apply one backward's gradient are one step."""
        continues, self._applied_by_hand = backward is self._applied_by_hand, backward
        step = self._step(self._by_hand, place, applied, missing, used, continues)
        moment = Moment(step.time, place, step.action)
        for parameter in step.applied:
            parameter.last_update_by_hand = moment
        self._sampler.updated_by_hand(step)
        return step

    def _step(
        self,
        record: Optimizer,
        place: Place | None,
        applied: Parameters,
        missing: Parameters,
        used: Sequence[Share] = (),
        continues: bool = False,
    ) -> StepTaken:
        """It applies the `.grad` of `applied`, and has `used` gradients that need not be there."""
        optimizer = None if record is self._by_hand else record
        time, shares = self._time or tick(), self._take(applied)
        event = StepTaken(time, place, record.kind, optimizer, applied, shares, times=self._laps)
        event.continues = continues
        event.is_in_a_hook = self.running is not None and running_node() is not None
        if used:
            event.shares = (*used, *event.shares)
            event.applied = applied.union(*[share.parameters for share in used])
            missing -= event.applied
        if self._hand.taken or self._hand.returned:
            self._hand.forget(event.applied)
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
            steps: list[Moment] = [each.last_step for each in holders if each.last_step]
            steps += filter(None, (each.last_update_by_hand for each in again))
            if last := max(steps, key=lambda step: step.time, default=None):
                event.earlier = Moment(last.time, last.place, last.action)
            event.again = again
        if record.last_step is None or event.applied is not record.last_step.applied:
            for parameter in event.applied:
                parameter.was_updated = True
        self._spent |= applied
        self._filled |= applied
        record.last_step = event
        record.steps += event.times
        earlier, self._steps = self._steps, self._steps + event.times
        if self._steps > 2 and self._steps.bit_length() > earlier.bit_length():
            self._registry.note_values()
        self._hand.looked_at = event.time
        if missing or again:
            self._listeners.take_light(event)
        else:
            self._tell(event, (record, id(place), event.applied, continues))
        return event

    def _clear(self, parameters: Parameters, place: Place | None) -> None:
        shares = self._take(parameters) if self._waiting else ()
        moment = self._time or tick(), place, "zero_grad"
        event = self.cleared = GradientsCleared(*moment, parameters, shares, self._laps)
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
            marks = backward.was_read, backward.was_replaced, backward.was_measured
            likeness += backward.loss, backward.paths, marks, parameters, calls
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

    def _is_all_zeros(self, parameter: Parameter) -> bool:
        return is_all_zeros(getattr(self._registry.tensor(parameter), "grad", None))


def _is_optimizers_own(frame: FrameType, kind: type) -> bool:
    """Whether a method of this class takes a gradient's values, rather than the closure."""
    is_taken = takes_values(frame.f_code, frame.f_lasti)
    while frame.f_code.co_name in ("<listcomp>", "<dictcomp>", "<genexpr>") and frame.f_back:
        frame = frame.f_back
    name = frame.f_code.co_name
    is_torchs = frame.f_globals.get("__name__", "").startswith("torch.optim.")
    return name != "zero_grad" and (is_torchs or (is_taken and hasattr(kind, name)))
