"""Explaining a difference between two gradients as losses that were dropped or added."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from graphlab.gradients.distance import length
from graphlab.gradients.pairing import Network, Side
from graphlab.gradients.runs import Backward, Share
from graphlab.gradients.sketch import Vector, refold
from graphlab.trace.places import Place

_MAX_GROUPS = 10  # Every subset of them is tried.


@dataclass(eq=False)
class Loss:
    """One backward's share of a whole network's gradient."""

    backward: Backward
    gradient: Vector
    is_stale: bool  # An earlier step had it too.
    is_term: bool  # It is one term of the sum that the backward was called on.


@dataclass
class Explanation:
    """`change` is "dropped" or "added", or "same" if the backward calls gave the same sum."""

    change: str
    losses: list[Loss]

    @property
    def places(self) -> tuple[Place, ...]:
        places = (loss.backward.place for loss in self.losses)
        return tuple({place.key: place for place in places if place}.values())


def explain(network: Network, step: int) -> Explanation | None:
    return _explain(network, step, by_term=False) or _explain(network, step, by_term=True)


def _explain(network: Network, step: int, by_term: bool) -> Explanation | None:
    sizes = _sizes(network, step)
    before, before_spare = _losses(network.before, step, sizes, by_term)
    after, after_spare = _losses(network.after, step, sizes, by_term)
    old, new = _total(before, sizes), _total(after, sizes)
    slack = network.tolerance * max(length(old), length(new)) / 2
    if not 0 < slack < math.inf:
        return None
    if length(new - old) <= slack:
        return Explanation("same", [])
    before, after = _without_twins(before, after, network.tolerance)
    for change, own, others_spare, surplus in (
        ("dropped", before, after_spare, old - new),
        ("added", after, before_spare, new - old),
    ):
        if losses := _adding_up_to(surplus, own, slack):
            return Explanation(change, losses)
        # The surplus is inside a backward of several losses, which the other program keeps apart.
        if own and _adding_up_to(surplus, others_spare, slack):
            return Explanation(change, own)
    return None


def _sizes(network: Network, step: int) -> list[int]:
    """The length of each parameter's part in a loss's gradient."""
    return [
        max(
            (len(refold(share.gradient, step)) for p in row if p for share in p.offered[:1]),
            default=0,
        )
        for row in network.rows
    ]


def _losses(
    side: Side, step: int, sizes: list[int], by_term: bool
) -> tuple[list[Loss], list[Loss]]:
    """The losses that a step took, and those around it that reach the network and no step took."""
    since = max((each.time for each in side.taken_at(step - 1)), default=-1)
    until = max((each.time for each in side.taken_at(step + 1)), default=math.inf)
    starts = np.cumsum([0, *sizes])

    def gather(shares_of_each: Sequence[Sequence[Share]]) -> list[Loss]:
        losses: dict[tuple[Backward, int], Loss] = {}
        for start, size, shares in zip(starts, sizes, shares_of_each, strict=False):
            for share in shares:
                backward, terms = share.backward, share.terms if by_term else {}
                for term, vector in (terms or {-1: share.gradient}).items():
                    if (backward, term) not in losses:
                        zeros, is_stale = np.zeros(starts[-1]), backward.time <= since
                        losses[backward, term] = Loss(backward, zeros, is_stale, bool(terms))
                    if len(part := refold(vector, step)) == size:
                        losses[backward, term].gradient[start : start + size] += part
        return [loss for loss in losses.values() if loss.gradient.any()]

    spare = [
        [s for s in (p.offered if p else ()) if not s.taken and since < s.backward.time <= until]
        for p in side.parameters
    ]
    return gather([each.shares if each else [] for each in side.at(step)]), gather(spare)


def _total(losses: list[Loss], sizes: list[int]) -> Vector:
    return sum((loss.gradient for loss in losses), np.zeros(sum(sizes)))


def _without_twins(
    before: list[Loss], after: list[Loss], tolerance: float
) -> tuple[list[Loss], list[Loss]]:
    """The losses that only one side has. The latest are paired first, so a stale one is left."""
    only_before, only_after = [], after[::-1]
    for old in reversed(before):
        slack = tolerance * length(old.gradient)
        twin = next(
            (new for new in only_after if length(new.gradient - old.gradient) <= slack), None
        )
        if twin is None:
            only_before.append(old)
        else:
            only_after.remove(twin)
    return only_before[::-1], only_after[::-1]


def _adding_up_to(target: Vector, losses: list[Loss], slack: float) -> list[Loss]:
    """The fewest of the losses whose sum is `target`. Many are tried line by line."""
    groups: dict[object, list[Loss]] = {}
    for loss in losses:
        place = loss.backward.place
        line = place and place.key, loss.backward.time, loss.is_stale
        groups.setdefault(loss if len(losses) <= _MAX_GROUPS else line, []).append(loss)
    choices = list(groups.values()) if len(groups) <= _MAX_GROUPS else [losses]
    sums = np.array([sum(loss.gradient for loss in group) for group in choices] + [-target])
    products = sums @ sums.T
    for count in range(1, len(choices) + 1):
        for chosen in combinations(range(len(choices)), count):
            if products[np.ix_([*chosen, -1], [*chosen, -1])].sum() <= slack**2:
                return [loss for index in chosen for loss in choices[index]]
    return []
