"""A hand-written update is the user's own code, so it is also judged by where it took the weights.

It may clip or add up gradients on its way, after they were read, and it may have the wrong sign.
"""

from __future__ import annotations

from dataclasses import replace

from graphlab.gradients.comparing.result import NetworkResult
from graphlab.gradients.distance import Sums, between
from graphlab.gradients.rounding import precision_of
from graphlab.gradients.runs import Parameter

_WORTH_A_NOTE = 0.05


def review(
    result: NetworkResult, sides: list[tuple[Parameter | None, Parameter | None]]
) -> tuple[NetworkResult, str | None]:
    """The result for one network's parameters, corrected if need be, and perhaps a note."""
    pairs = [
        (ours, theirs) for ours, theirs in sides if ours and theirs and theirs.start is not None
    ]
    if len(pairs) < len(sides) or not any(side.by_hand for pair in pairs for side in pair):
        return result, None
    moves = [between(ours.movement, theirs.movement) for ours, theirs in pairs]
    total = sum(moves, Sums())
    if result.correct:
        # Weights that do not move by more than their own rounding show no direction.
        largest = precision_of(side for pair in pairs for side in pair).usual_rounding
        weights = sum((between(ours.start, None) for ours, _ in pairs), Sums())
        if total.difference <= largest**2 * weights.actual or total.error <= _WORTH_A_NOTE:
            return result, None
        if (total.cosine or 0) >= 0:
            return result, (
                f"The gradients of {result.name} agree, but its weights move differently "
                f"(relative error {total.error:.3g}). Compare the learning rates and the updates."
            )
        wrong = [
            replace(p, correct=False, problem="moved the other way") for p in result.parameters
        ]
        return replace(result, parameters=tuple(wrong)), None
    if all(
        each.correct or (move.expected and move.error <= precision_of(pair).tolerance)
        for each, move, pair in zip(result.parameters, moves, pairs, strict=True)
    ):
        right = [replace(each, correct=True, problem=None) for each in result.parameters]
        return replace(result, parameters=tuple(right), same_update=True), (
            f"The gradient that was read for {result.name} differs, but the hand-written update "
            "makes the same of it."
        )
    return result, None
