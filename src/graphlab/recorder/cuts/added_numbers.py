"""Picking up the trail of values that left torch, where they are added to a loss."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from numbers import Real

from torch import Tensor

from graphlab.recorder.call import Call
from graphlab.recorder.cuts import number_flow
from graphlab.recorder.cuts.trails import Cuts, Trail
from graphlab.recorder.observe.training.values import is_readable

_MAX_LINES = 1000


@dataclass
class AddedNumbers:
    """The source shows that a value reaches a line, but not whether as a term or as a weight.

    A term differs from step to step, which a margin or a limit on the same line does not.
    """

    cuts: Cuts
    _latest: dict[object, float] = field(default_factory=dict)
    _reaches: dict[tuple[object, int], bool] = field(default_factory=dict)

    def trails(self, call: Call) -> tuple[Trail, ...]:
        """Of the operand with no graph, in one of the `SUMS`."""
        site, numbers = call.site, map(_number, call.args[:2])
        number = next((each for each in numbers if each is not None), None)
        if number is None or site.place is None or Tensor.numel(call.outputs[0]) != 1:
            return ()
        if len(self._latest) + len(self._reaches) > _MAX_LINES:
            self._latest, self._reaches = {}, {}
        earlier, self._latest[site] = self._latest.get(site, number), number
        if number == earlier != 0:
            return ()
        found = []
        for trail, place, action in self.cuts.escapes:
            if place and not trail.has_had_backward():
                if (key := (site, id(place))) not in self._reaches:
                    self._reaches[key] = number_flow.reaches(place, action, [site.place])
                if self._reaches[key]:
                    found.append(trail if number else replace(trail, is_weightless=True))
        return tuple(found)


def adds_zero(call: Call) -> bool:
    """As `loss + mask.sum()` does for an empty mask."""
    return 0 in map(_number, call.args[:2])


def _number(value: object) -> float | None:
    if isinstance(value, Tensor):
        is_at_hand = is_readable(value) and value.is_cpu and not value.requires_grad
        return float(value) if is_at_hand and value.numel() == 1 else None
    return float(value) if isinstance(value, Real) else None
