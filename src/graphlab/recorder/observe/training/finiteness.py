"""Checking each loss and its gradients for NaN and infinity.

On the CPU the gradients are read as their backward ends. A device is asked once, before the next
backward, for those gradients and the new loss together.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from graphlab.recorder.listeners import Listeners
from graphlab.recorder.observe.training.births import Births
from graphlab.recorder.observe.training.post_mortem import PostMortem
from graphlab.recorder.observe.training.rivals import Rivals
from graphlab.recorder.observe.training.values import Reading, fetch, is_finite, is_readable
from graphlab.recorder.state.storages import tick
from graphlab.trace.light_events import FinitenessChanged, Loss, Parameter


@dataclass(slots=True)
class _Unread:
    event: FinitenessChanged
    gradients: list[tuple[Parameter, Reading]]


class Finiteness:
    def __init__(
        self, births: Births, rivals: Rivals, post_mortem: PostMortem, listeners: Listeners
    ) -> None:
        self.births, self.rivals, self._post_mortem = births, rivals, post_mortem
        self._listeners = listeners
        self._unread: _Unread | None = None
        self._streaks: dict[Loss, int] = {}  # how many calls in a row were not finite

    def before_backward(
        self, loss: Loss, step: int, outputs: Sequence[Tensor]
    ) -> FinitenessChanged | None:
        """The graph still holds what it saved, which tells where a loss's NaN came from."""
        scalars = [each for each in outputs if is_readable(each) and each.numel() == 1]
        readings = [Reading(each) for each in scalars if not each.is_cpu]
        if readings or self._unread or self.births.unread or self.rivals.questions:
            self.catch_up(readings)
        values = [each.item() for each in scalars if each.is_cpu]
        for value in values + [reading.extremes.low for reading in readings]:
            if not math.isfinite(value):
                event = FinitenessChanged(0, loss.place, "backward", loss, step)
                event.value = value
                if self._deserves_a_look(loss):
                    event.birth = self._post_mortem.of_loss(outputs, loss.checked_at)
                return event
        return None

    def after_backward(
        self,
        loss: Loss,
        step: int,
        outputs: Sequence[Tensor],
        gradients: dict[Parameter, Tensor],
        bad_loss: FinitenessChanged | None,
    ) -> bool:
        """False if something is known not to be finite."""
        is_quiet = not (bad_loss or self.births.unread or self.rivals.questions)
        if is_quiet and loss not in self._streaks and _are_surely_finite(gradients.values()):
            loss.checked_at = tick()
            if self.births.latest:
                self.births.judge(loss.checked_at, is_clean=True)
            return True
        event = bad_loss or FinitenessChanged(0, loss.place, "backward", loss, step)
        event.time = tick()
        event.may_be_scaled = self._post_mortem.may_be_scaled(outputs)
        pairs = zip(gradients, map(_dense, gradients.values()), strict=True)
        self._unread = _Unread(
            event, [(p, Reading(each)) for p, each in pairs if is_readable(each)]
        )
        if all(each.is_cpu for each in gradients.values()) or bad_loss:
            self.catch_up()
        return event.value is None and not event.spoiled

    def catch_up(self, readings: Sequence[Reading] = ()) -> None:
        unread, self._unread = self._unread, None
        gradients = [reading for _, reading in unread.gradients] if unread else []
        questions = [reading for _, _, reading in self.rivals.questions]
        fetch([*readings, *gradients, *questions, *self.births.readings()])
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
            self._streaks[loss] = self._streaks.get(loss, 0) + 1
        if not is_clean or self._streaks.pop(loss, 0):
            self._listeners.take_light(event)

    def _deserves_a_look(self, loss: Loss) -> bool:
        """Once the weights are NaN every round is, and says nothing new."""
        return self._streaks.get(loss, 0).bit_count() <= 1


def _are_surely_finite(gradients: Iterable[Tensor]) -> bool:
    """The quick question. It is asked only on the CPU, where it waits for nothing."""
    total: complex = 0
    for gradient in gradients:
        if not gradient.is_cpu or gradient.requires_grad or type(gradient) is not Tensor:
            return False
        if gradient.layout is not torch.strided or gradient.itemsize == 1:
            return False
        total += gradient.sum().item()
    return cmath.isfinite(total)


def _dense(gradient: Tensor) -> Tensor:
    """The numbers that a sparse or a complex gradient holds."""
    if type(gradient) is Tensor and gradient.is_sparse:
        gradient = gradient.detach().coalesce().values()
    return (
        torch.view_as_real(gradient.detach().resolve_conj()) if gradient.is_complex() else gradient
    )
