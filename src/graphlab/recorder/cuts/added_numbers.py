"""Noting the single numbers that are added to a loss, or that scale a term of it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from graphlab.recorder.call import Call
from graphlab.recorder.cuts import number_flow
from graphlab.recorder.cuts.trails import PRODUCTS, Cuts, Trail
from graphlab.recorder.observe.training.gauges import may_measure
from graphlab.recorder.observe.training.values import Numbers, is_readable, number_at_hand
from graphlab.recorder.torch_internals.autograd import AutogradNode

# In the metadata of a sum's or a product's node:
_OPERAND = "graphlab operand"  # the one number that it took, in a tensor with no graph
VARIES = "graphlab varying factor"  # it scales by a number that is not known to stay the same
_COUNTS = (torch.int64, torch.int32, torch.bool)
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
        site, number = call.site, _number_in(call)
        if number is None or site.place is None or Tensor.numel(call.outputs[0]) != 1:
            return ()
        if self._earlier(call, number) in (None, number) and number:
            return ()
        found = []
        for trail, place, action in self.cuts.escapes:
            if place and not trail.has_had_backward():
                if (key := (site, id(place))) not in self._reaches:
                    self._reaches[key] = number_flow.reaches(place, action, [site.place])
                if self._reaches[key]:
                    found.append(trail if number else replace(trail, is_weightless=True))
        return tuple(found)

    def mark(self, call: Call, node: AutogradNode, output: Tensor) -> None:
        """After a product, or after a sum that took a cut tensor."""
        is_factor = call.action in PRODUCTS and self.cuts.escapes
        if is_factor and (number := _number_in(call)) and self._earlier(call, number) != number:
            node.metadata[VARIES] = True
        for each in call.args[:2] if Tensor.numel(output) == 1 else ():
            is_number = is_readable(each) or (type(each) is Tensor and each.dtype in _COUNTS)
            if is_number and not (each.requires_grad or each.is_meta) and may_measure(each):
                node.metadata[_OPERAND] = numbers = Numbers([each])
                if numbers.on_devices:
                    self.cuts.operands.append(numbers)

    def _earlier(self, call: Call, number: float) -> float | None:
        if len(self._latest) + len(self._reaches) > _MAX_LINES:
            self._latest, self._reaches = {}, {}
        earlier, self._latest[call.site] = self._latest.get(call.site), number
        return earlier


def takes_zero(node: AutogradNode) -> bool:
    """As `loss + mask.sum()` does for an empty mask."""
    numbers = node.metadata.get(_OPERAND)
    return numbers is not None and numbers.values == [0]


def _number_in(call: Call) -> float | None:
    plain = (each for each in call.args[:2] if not (is_readable(each) and each.requires_grad))
    return next((each for each in map(number_at_hand, plain) if each is not None), None)
