"""What else a step leaves behind, where its gradient is the same: the weights and the buffers."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from graphlab.gradients.distance import over_calls
from graphlab.gradients.pairing import ROUNDING, Network, Side
from graphlab.gradients.rounding import precision_of
from graphlab.gradients.runs import Buffers, Follower, Parameter, Run

_LOOSE = 0.02  # for an update whose gradients were not quite equal


def first_other_update(network: Network) -> tuple[int, str] | None:
    """The first step that left other weights, and whether its "update" or later "writes" did."""
    found = (_other_update(old, new, network.steps) for old, new in network.rows if old and new)
    return min(filter(None, found), default=None)


def _other_update(before: Parameter, after: Parameter, steps: int) -> tuple[int, str] | None:
    tolerance = precision_of([before, after]).tolerance
    epsilon, is_exact = max(before.epsilon, after.epsilon), True
    # One program may do in its step what the other does before or after it.
    is_spread = before.first_weights != after.first_weights or any(
        each.by_hand or each.is_written for each in (before, after)
    )
    total: Any = 0.0  # A small decay shows only in the sum of many steps.
    leeway = 0.0
    for index, (old, new) in enumerate(zip(before.steps[:steps], after.steps, strict=False)):
        old_update, new_update = (_minus(each.updated, each.weights) for each in (old, new))
        error = over_calls(new.gradients, old.gradients).error
        # An optimizer remembers another gradient.
        if (difference := _minus(new_update, old_update)) is None or not error <= tolerance:
            return None
        is_exact = is_exact and error == 0
        if (np.isfinite(old_update) != np.isfinite(new_update)).any():
            return index, "update"
        share = abs(old_update).max(initial=0) * (tolerance if is_exact else max(tolerance, _LOOSE))
        leeway += share
        rounding = 4 * epsilon * np.abs(old.weights)  # type: ignore[arg-type]
        bound = leeway + rounding * (index + 1) ** 0.5
        if not is_spread:
            total = total + np.nan_to_num(difference)
            differ = (abs(difference) > share + rounding) | (abs(total) > bound)
        elif (lasting := _lasting(before, after, index)) is None:
            continue
        else:
            at_once = abs(_minus(new.updated, old.updated))
            if (lasting > np.maximum(bound, 2 * at_once)).any():
                return index, "writes"
            differ = np.minimum(lasting, at_once) > bound
        # Adam makes a full step out of each element that is nothing but rounding.
        moved = (old_update != 0) | (new_update != 0)
        if differ.any() if is_exact else (differ & moved).sum() > moved.sum() / 2:
            return index, "update"
    return None


def _lasting(before: Parameter, after: Parameter, index: int) -> Any:
    """How far apart the weights stay after a step. A write may only have moved past a backward."""
    old, new = before.steps[index : index + 2], after.steps[index : index + 2]
    seen = [_minus(new[0].settled, old[0].settled)]
    seen += [_minus(b.weights, a.weights) for a, b in zip(old[1:], new[1:], strict=False)]
    known = [abs(each) for each in seen if _minus(each, old[0].updated) is not None]
    return np.min(known, axis=0) if known else None


def is_split_otherwise(before: Parameter, after: Parameter, steps: int) -> bool:
    """Whether the two write otherwise outside their first steps, which all take one gradient."""
    if before.first_weights != after.first_weights:
        return steps >= min(2, len(before.steps))
    for old, new in zip(_writes(before, steps), _writes(after, steps), strict=False):
        difference = _minus(new, old)
        if difference is not None and (abs(difference) > _LOOSE * abs(old).max(initial=0)).any():
            return True
    return False


def _writes(parameter: Parameter, steps: int) -> Iterator[Any]:
    """What was added between each two of those steps, and after the last if none follows it."""
    taken = parameter.steps[:steps]
    ends = [each.weights for each in taken[1:]]
    ends += [each.settled for each in taken[-1:] if each is parameter.steps[-1]]
    return (_minus(end, step.updated) for step, end in zip(taken, ends, strict=False))


def _minus(new: Any, old: Any) -> Any:
    """None if one of the two outlines is unknown, or the weights have been resized."""
    with np.errstate(invalid="ignore"):
        return None if new is None or old is None or new.shape != old.shape else new - old


def other_followers(before: Run, after: Run) -> dict[tuple[str, str], int]:
    """By network and path, the step by which each held what it never did in the other run."""
    last = min(before.steps, after.steps)
    if before.steps != after.steps or any(
        run.stopped_at or run.error or run.final_refusal for run in (before, after)
    ):
        last -= 2  # The other run could not catch up after that.
    found = {}
    for old, new in _paired(before.followers, after.followers):
        lone = [*_lone_steps(old, new), *_lone_steps(new, old)]
        if lone and min(lone) <= last:
            found[new.network, new.path] = max(1, min(lone))
    return found


def _paired(before: list[Follower], after: list[Follower]) -> Iterator[tuple[Follower, Follower]]:
    """Those that move in both runs come first. One that moves in neither is of no interest."""
    olds, news = dict.fromkeys(before), dict.fromkeys(after)
    for must_both_move, key in (
        (True, lambda each: (each.network, each.path, each.shape)),
        (True, lambda each: (each.shape, *each.samples[0])),
        (False, lambda each: (each.network, each.path, each.shape, *each.samples[0])),
    ):
        groups: dict[object, tuple[list[Follower], ...]] = defaultdict(lambda: ([], []))
        for side, followers in enumerate((olds, news)):
            for each in followers:
                if len(each.samples) > must_both_move:
                    groups[key(each)][side].append(each)
        for ours, theirs in groups.values():
            if len(ours) == len(theirs) == 1 and len(ours[0].samples + theirs[0].samples) > 2:
                del olds[ours[0]], news[theirs[0]]
                yield ours[0], theirs[0]


def _lone_steps(one: Follower, other: Follower) -> Iterator[int]:
    """The first step at which `one` moves to where `other` is not, give or take a step."""
    size, epsilon = 0.0, max(one.epsilon, other.epsilon)
    for count, (step, values) in enumerate(zip(one.steps, one.samples, strict=True)):
        size = max(size, *map(abs, values))
        start = max(0, bisect_left(other.steps, step - 1) - 1)
        near = other.samples[start : bisect_right(other.steps, step + 1)]
        rounding = (4 + count) * epsilon * size  # An average may round one way each time.
        if count and near and not np.isclose(near, values, 0, rounding, True).all(1).any():
            yield step
            return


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
