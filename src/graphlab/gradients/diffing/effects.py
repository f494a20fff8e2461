"""What else a step leaves behind, where its gradient is the same: its update and the buffers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container
from typing import Any

import numpy as np

from graphlab.gradients.distance import over_calls
from graphlab.gradients.pairing import ROUNDING, Network, Side
from graphlab.gradients.rounding import precision_of
from graphlab.gradients.runs import Buffers, Parameter

_LOOSE = 0.02  # for an update whose gradients were not quite equal


def first_other_update(network: Network) -> int | None:
    """The first step that made another update out of the same gradients."""
    steps = (_other_update(old, new, network.steps) for old, new in network.rows if old and new)
    return min((step for step in steps if step is not None), default=None)


def _other_update(before: Parameter, after: Parameter, steps: int) -> int | None:
    tolerance = precision_of([before, after]).tolerance
    epsilon, is_exact = max(before.epsilon, after.epsilon), True
    total: Any = 0.0  # A small decay shows only in the sum of many steps.
    leeway = 0.0
    for index, (old, new) in enumerate(zip(before.steps[:steps], after.steps, strict=False)):
        if old.update is None or new.update is None or old.weights is None or new.weights is None:
            return None
        error = over_calls(new.gradients, old.gradients).error
        if not error <= tolerance:
            return None  # An optimizer remembers it.
        is_exact = is_exact and error == 0
        if (np.isfinite(old.update) != np.isfinite(new.update)).any():
            return index
        difference = np.nan_to_num(new.update - old.update)
        share = abs(old.update).max(initial=0) * (tolerance if is_exact else max(tolerance, _LOOSE))
        leeway += share
        rounding = 4 * epsilon * abs(old.weights)
        if before.by_hand or after.by_hand:  # It may have begun before the gradient was read.
            total, in_this_step = difference + new.weights - old.weights, False
        else:
            total, in_this_step = total + difference, abs(difference) > share + rounding
        differ = in_this_step | (abs(total) > leeway + rounding * (index + 1) ** 0.5)
        # Adam makes a full step out of each element that is nothing but rounding.
        moved = (old.update != 0) | (new.update != 0)
        if differ.any() if is_exact else (differ & moved).sum() > moved.sum() / 2:
            return index
    return None


def first_other_buffers(
    network: Network, ignored: Container[str] = ()
) -> tuple[int, list[str]] | None:
    """The first step at which buffers are as they never were in the other run, and which."""
    before, after = _by_step(network.before), _by_step(network.after)
    constant = _constant(before) & _constant(after)  # Those matter only through the gradients.

    def differing(old: Buffers, new: Buffers) -> list[str]:
        paths = _differing(old, new, network.tolerance)
        return [path for path in paths if path not in constant and path not in ignored]

    for step in range(network.steps):
        if not (before[step] and after[step]):
            continue
        old, new = before[step][-1], after[step][-1]
        # A step may only have moved past a forward.
        pairs = [(old, each) for each in (*after[step], *after[step + 1])]
        pairs += [(each, new) for each in (*before[step], *before[step + 1])]
        if (paths := differing(old, new)) and all(differing(*pair) for pair in pairs):
            is_cut_off = step + 1 >= network.steps > 1  # before the other run could catch up
            return None if is_cut_off else (step, paths)
    return None


def restless_buffers(network: Network) -> set[str]:
    """Those that differ between two runs of one program, as one that holds the time does."""
    pairs = zip(_buffers(network.before), _buffers(network.after), strict=False)
    return {path for pair in pairs for path in _differing(*pair, network.tolerance)}


def _buffers(side: Side) -> list[Buffers]:
    return next((each.buffers for each in side.parameters if each), [])


def _by_step(side: Side) -> dict[int, list[Buffers]]:
    """Those that were seen on the way to each step. The last are the step's own."""
    found = defaultdict(list)
    for each in _buffers(side):
        found[each.steps].append(each)
    return found


def _constant(by_step: dict[int, list[Buffers]]) -> set[str]:
    seen = [each for buffers in by_step.values() for each in buffers]
    if len(seen) < 2:
        return set()
    changing = (path for each in seen for path in _differing(seen[0], each, 0))
    return set(seen[0].paths).difference(changing)


def _differing(old: Buffers, new: Buffers, tolerance: float) -> list[str]:
    if old.paths == new.paths and np.array_equal(old.samples, new.samples):
        return []
    paths, ours, theirs = np.intersect1d(old.paths, new.paths, return_indices=True)
    # A running mean of what is centred is all noise, in proportion to the root of the variance.
    noise = tolerance * ROUNDING * np.nan_to_num(old.samples, posinf=0).max(initial=1) ** 0.5
    close = np.isclose(new.samples[theirs], old.samples[ours], tolerance, noise, equal_nan=True)
    return paths[~close.all(1)].tolist()
