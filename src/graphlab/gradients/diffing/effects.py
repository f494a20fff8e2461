"""What else a step leaves behind, where its gradient is the same: its update and the buffers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from graphlab.gradients.distance import over_calls
from graphlab.gradients.pairing import Network, Side
from graphlab.gradients.rounding import precision_of
from graphlab.gradients.runs import Buffers, Parameter

_LOOSE = 0.02  # for an update whose gradients were not quite equal
_BUFFER_NOISE = 1e-6  # A running mean of what is centred already holds nothing else.


def first_other_update(network: Network) -> int | None:
    """The first step that made another update out of the same gradients."""
    steps = (_other_update(old, new, network.steps) for old, new in network.rows if old and new)
    return min((step for step in steps if step is not None), default=None)


def _other_update(before: Parameter, after: Parameter, steps: int) -> int | None:
    tolerance = precision_of([before, after]).tolerance
    epsilon, is_exact = max(before.epsilon, after.epsilon), True
    for index, (old, new) in enumerate(zip(before.steps[:steps], after.steps, strict=False)):
        error = over_calls(new.gradients, old.gradients).error
        if old.update is None or new.update is None or old.weights is None:
            return None
        if not error <= tolerance:
            return None  # An optimizer remembers it.
        is_exact = is_exact and error == 0
        if (old.update == new.update).all():
            continue
        share = tolerance if is_exact else max(tolerance, _LOOSE)
        allowed = share * abs(old.update).max() + 4 * epsilon * abs(old.weights)
        differ = abs(new.update - old.update) > allowed
        # Adam makes a full step out of each element that is nothing but rounding.
        if differ.any() if is_exact else differ.mean() > 0.5:
            return index
    return None


def first_other_buffers(network: Network) -> tuple[int, list[str]] | None:
    """The first step at which the buffers are as they never were in the other run, and which."""
    before, after = _by_step(network.before), _by_step(network.after)
    for step in range(network.steps):
        if not (before[step] and after[step]):
            return None
        old, new = before[step][-1], after[step][-1]
        # A step may only have moved past a forward.
        pairs = [(old, each) for each in (*after[step], *after[step + 1])]
        pairs += [(each, new) for each in (*before[step], *before[step + 1])]
        paths = list(_differing(old, new, network.tolerance))
        if paths and all(any(_differing(*pair, network.tolerance)) for pair in pairs):
            is_cut_off = step + 1 >= network.steps > 1  # before the other run could catch up
            return None if is_cut_off else (step, paths)
    return None


def _by_step(side: Side) -> dict[int, list[Buffers]]:
    """Those that were seen on the way to each step. The last are the step's own."""
    found = defaultdict(list)
    for each in next((each.buffers for each in side.parameters if each), ()):
        found[each.steps].append(each)
    return found


def _differing(old: Buffers, new: Buffers, tolerance: float) -> Iterator[str]:
    if old.paths == new.paths and not np.array_equal(old.samples, new.samples, equal_nan=True):
        close = np.isclose(new.samples, old.samples, tolerance, _BUFFER_NOISE, equal_nan=True)
        yield from dict.fromkeys(old.paths[index] for index in np.flatnonzero(~close))
