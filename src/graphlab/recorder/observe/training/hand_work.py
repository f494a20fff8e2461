"""What a program does by hand to one gradient after another, gathered into a deed for each line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import FrameType
from typing import NamedTuple

from torch import Tensor

from graphlab.recorder.observe.training.parameters import Registry
from graphlab.recorder.source.sites import Sites
from graphlab.recorder.state.storages import Memory, memory_of, tick
from graphlab.trace.light_events import BackwardRan, Loss, Parameter, Parameters, Share
from graphlab.trace.places import Moment, Place

UPDATED, CLEARED, REPLACED = "updated", "cleared", "replaced"
_MAX_RETURNED = 20_000


class Deed(NamedTuple):
    """Weights were updated, or their gradients were cleared, or replaced by new forms of them."""

    how: str
    place: Place | None
    parameters: Parameters


class _Returned(NamedTuple):
    """The gradients that calls of `autograd.grad` have handed to the program for one leaf."""

    memory: Memory | None  # the leaf's own
    time: int  # of the first
    calls: dict[Loss, int]


class HandWork:
    def __init__(self, sites: Sites, registry: Registry) -> None:
        self._sites, self._registry = sites, registry
        self.looked_at = 0
        # What the program has done since then.
        self.read: dict[Parameter, tuple[Memory | None, int]] = {}
        self.assigned: dict[Parameter, tuple[Moment, bool]] = {}  # True for more than a constant
        self._assigning: tuple[object, Place | None] = (None, None)
        # These last until the parameter's next backward.
        self.taken: set[Parameter] = set()  # the program has had the values of its `.grad`
        self.returned: dict[Parameter, _Returned] = {}

    def assign(self, parameter: Parameter, has_values: bool, frame: FrameType) -> None:
        # `Module.zero_grad` comes here for each parameter, so look its line up only once.
        caller = frame.f_back or frame
        position = id(frame.f_code), frame.f_lasti, id(caller.f_code), caller.f_lasti
        if position != self._assigning[0]:
            self._assigning = position, self._sites.here(frame)[0].place
        self.assigned[parameter] = Moment(tick(), self._assigning[1], "grad ="), has_values

    def hand_over(self, loss: Loss, tensors: Iterable[tuple[Parameter, Tensor]]) -> None:
        """`autograd.grad` has returned a gradient for each of these."""
        if len(self.returned) > _MAX_RETURNED:
            self.returned.clear()
        for parameter, tensor in tensors:
            if parameter not in self.returned:
                self.returned[parameter] = _Returned(memory_of(tensor), tick(), {})
            calls = self.returned[parameter].calls
            calls[loss] = calls.get(loss, 0) + 1

    def forget(self, parameters: Parameters) -> None:
        """What the program had of these gradients is out of date."""
        self.taken -= parameters
        for parameter in self.returned.keys() & parameters:
            del self.returned[parameter]

    def use_returned(self, parameters: Iterable[Parameter]) -> list[Share]:
        """The calls of `autograd.grad` for these parameters, which only now count as training."""
        uses: dict[tuple[Loss, int], list[Parameter]] = {}
        for parameter in self.returned.keys() & parameters:
            for use in self.returned.pop(parameter).calls.items():
                uses.setdefault(use, []).append(parameter)
        shares = []
        for (loss, calls), members in uses.items():
            fed = frozenset(members)
            ran = BackwardRan(tick(), loss.place, "grad", loss, None, fed, fed, times=calls)
            ran.was_read = ran.was_replaced = True
            ran.is_routine = all(each.was_updated for each in fed)
            shares.append(Share(ran, fed, calls))
        return shares

    def deeds(self, suspects: Parameters, waiting: Parameters) -> tuple[list[Deed], Parameters]:
        """The deeds in order, and the parameters whose `.grad` the program has filled itself.

        The gradients of `suspects` may have been written to. Those in `waiting` await their step.
        """
        acts = [(moment, each, UPDATED) for each, moment in self._updates()]
        supplied = []
        for parameter, moment, has_values in self._clearings(suspects, waiting):
            is_new_form = has_values and parameter in self.taken and parameter in waiting
            acts.append((moment, parameter, REPLACED if is_new_form else CLEARED))
            if has_values and not is_new_form:
                supplied.append(parameter)
        lines: dict[tuple[int, str], tuple[Place | None, list[Parameter]]] = {}
        for moment, parameter, how in sorted(acts, key=lambda act: act[0].time):
            lines.setdefault((id(moment.place), how), (moment.place, []))[1].append(parameter)
        self.read, self.assigned, self._assigning = {}, {}, (None, None)
        deeds = [Deed(how, place, frozenset(each)) for (_, how), (place, each) in lines.items()]
        return deeds, frozenset(supplied)

    def is_zeroed(self, parameter: Parameter) -> bool:
        memory = self.memory_of_gradient(parameter)
        write = memory.last_write if memory else None
        return memory is not None and write is not None and write.time == memory.zeroed_at

    def memory_of_gradient(self, parameter: Parameter) -> Memory | None:
        tensor = self._registry.tensor(parameter)
        gradient = None if tensor is None else tensor.grad
        return None if gradient is None else memory_of(gradient)

    def _updates(self) -> Iterator[tuple[Parameter, Moment]]:
        """A write to a weight whose gradient was just read, unless an optimizer trains it."""
        for parameter, (memory, time, *_) in (self.read | self.returned).items():
            write = memory.last_update if memory else None
            if write is not None and write.time > time and not is_stepped(parameter):
                yield parameter, write

    def _clearings(
        self, suspects: Parameters, waiting: Parameters
    ) -> Iterator[tuple[Parameter, Moment, bool]]:
        """Each with whether it put values there."""
        for parameter, (moment, has_values) in self.assigned.items():
            yield parameter, moment, has_values
        for parameter in suspects.union(self.returned.keys() & self.read).difference(self.assigned):
            memory = self.memory_of_gradient(parameter)
            write = memory.last_write if memory else None
            if memory is None or write is None or write.time <= self.looked_at:
                continue
            # Clipping scales a gradient before its step. After its step, any write replaces it.
            was_zeroed, is_copy = memory.zeroed_at > self.looked_at, write.action == "copy_"
            if was_zeroed or is_copy or parameter not in waiting:
                is_filled = is_copy or parameter in self.returned
                yield parameter, write, is_filled and write.time != memory.zeroed_at


def is_stepped(parameter: Parameter) -> bool:
    return any(optimizer.steps for optimizer in parameter.optimizers)
