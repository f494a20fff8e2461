"""Checking each loss and its gradients for NaN and infinity.

On the CPU the gradients are read as their backward ends. A device is asked once, before the next
backward, for those gradients and the new loss together.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from graphlab.recorder.listeners import Listeners
from graphlab.recorder.observe.training.births import Births
from graphlab.recorder.observe.training.post_mortem import PostMortem
from graphlab.recorder.observe.training.rivals import Rivals
from graphlab.recorder.observe.training.sampler import Sampler
from graphlab.recorder.observe.training.values import (
    Numbers,
    Reading,
    dense,
    fetch,
    is_finite,
    is_readable,
    is_surely_finite,
)
from graphlab.recorder.state.storages import tick
from graphlab.recorder.torch_internals.autograd import dispatch_mode_count
from graphlab.trace.light_events import FinitenessChanged, Loss, Parameter


@dataclass(slots=True)
class _Unread:
    event: FinitenessChanged
    gradients: list[tuple[Parameter, Reading]]


class Finiteness:
    def __init__(
        self,
        births: Births,
        rivals: Rivals,
        post_mortem: PostMortem,
        sampler: Sampler,
        operands: deque[Numbers],
        listeners: Listeners,
    ) -> None:
        self.births, self.rivals, self._post_mortem = births, rivals, post_mortem
        self._sampler, self._operands, self._listeners = sampler, operands, listeners
        self._unread: _Unread | None = None
        self._streaks: dict[Loss, int] = {}  # how many calls in a row were not finite

    def is_fine_so_far(self, outputs: Sequence[Tensor]) -> bool:
        """The quick question before a backward."""
        is_waiting = self._unread or self.births.unread or self.rivals.questions
        return (
            not (is_waiting or dispatch_mode_count())
            and len(outputs) == 1
            and is_surely_finite(outputs[0])
        )

    def before_backward(self, loss: Loss, outputs: Sequence[Tensor]) -> FinitenessChanged | None:
        """The graph still holds what it saved, which tells where a loss's NaN came from."""
        if self.is_fine_so_far(outputs):
            return None
        scalars = [each for each in outputs if is_readable(each) and each.numel() == 1]
        readings = [Reading(each) for each in scalars if not each.is_cpu]
        if readings or self._unread or self.births.unread or self.rivals.questions:
            self.catch_up(readings)
        values = [each.item() for each in scalars if each.is_cpu]
        for value in values + [reading.extremes.low for reading in readings]:
            if not math.isfinite(value):
                event = FinitenessChanged(0, loss.place, "backward", loss)
                event.value = value
                if self._deserves_a_look(loss):
                    event.birth = self._post_mortem.of_loss(outputs, loss.checked_at)
                return event
        return None

    def is_plainly_fine(self, loss: Loss, gradients: list[Tensor], are_ordinary: bool) -> bool:
        """The quick question after a backward. It waits for nothing, so a device says no."""
        births = self.births
        if births.unread or self.rivals.questions or loss in self._streaks:
            return False
        if are_ordinary and gradients and gradients[0].is_cpu:  # the model may have moved since
            if not math.isfinite(sum(map(Tensor.item, map(Tensor.sum, gradients)))):
                return False
        elif not all(map(is_surely_finite, gradients)):
            return False
        loss.checked_at = tick()
        if births.latest:
            births.judge(loss.checked_at, is_clean=True)
        return True

    def after_backward(
        self,
        event: FinitenessChanged,
        outputs: Sequence[Tensor],
        gradients: dict[Parameter, Tensor],
    ) -> bool:
        """The closer look. False if something is known not to be finite."""
        event.time, event.fed = tick(), tuple(gradients)
        event.steps_by_hand = self._sampler.by_hand.steps
        event.may_be_scaled = self._post_mortem.may_be_scaled(outputs)
        pairs = zip(gradients, map(dense, gradients.values()), strict=True)
        self._unread = _Unread(
            event, [(p, Reading(each)) for p, each in pairs if is_readable(each)]
        )
        # Reading values has waited for the device already.
        is_at_hand = self._listeners.value_readers or all(g.is_cpu for g in gradients.values())
        if is_at_hand or event.value is not None:
            self.catch_up()
        return event.value is None and not event.spoiled

    def catch_up(self, readings: Sequence[Reading] = ()) -> None:
        unread, self._unread = self._unread, None
        gradients = [reading for _, reading in unread.gradients] if unread else []
        questions = [reading for _, _, reading in self.rivals.questions]
        riders = [*self._sampler.numbers(), *self._operands]
        self._operands.clear()
        fetch([*readings, *gradients, *questions, *self.births.readings()], riders)
        self._sampler.tell()
        self.rivals.answer()
        self.births.sort()
        if unread is None:
            return
        event, loss = unread.event, unread.event.loss
        event.spoiled = tuple(
            p for p, reading in unread.gradients if not is_finite(reading.extremes)
        )
        is_clean = event.value is None and not event.spoiled
        if event.spoiled and event.value is None and self._deserves_a_look(loss):
            event.birth = self._post_mortem.of_gradients(loss.checked_at, event.time)
        self.births.judge(event.time, is_clean)
        loss.checked_at = event.time
        if not is_clean:
            if self._deserves_a_look(loss):
                self._sampler.measure_next()
            self._streaks[loss] = self._streaks.get(loss, 0) + 1
        if not is_clean or self._streaks.pop(loss, 0):
            self._listeners.take_light(event)

    def _deserves_a_look(self, loss: Loss) -> bool:
        """Once the weights are NaN every round is, and says nothing new."""
        return self._streaks.get(loss, 0).bit_count() <= 1
