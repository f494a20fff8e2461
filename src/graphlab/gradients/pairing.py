"""Laying two runs side by side, network by network, and finding where they first differ."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import torch

from graphlab.gradients.distance import Sums, between
from graphlab.gradients.match import match
from graphlab.gradients.runs import Parameter, Run, Step
from graphlab.gradients.sketch import Vector, length

# Parts of the tolerance: what rounding alone can do to a whole network, and to a parameter whose
# gradient is zero in theory.
ROUNDING = 0.01
_NOISE_FLOOR = 0.1
_UPDATE_TOLERANCE = 0.02


@dataclass(frozen=True)
class Gap:
    """A step at which a network's gradients differ. `error` is relative to the earlier program."""

    step: int  # from 0
    error: float
    cosine: float | None
    time: int  # orders the steps of different networks


@dataclass
class Side:
    """A network in one run. A parameter that only the other run has is None."""

    parameters: list[Parameter | None] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return max((len(each.steps) for each in self.parameters if each), default=0)

    def at(self, index: int) -> list[Step | None]:
        return [
            each.steps[index] if each and 0 <= index < len(each.steps) else None
            for each in self.parameters
        ]

    def taken_at(self, index: int) -> list[Step]:
        return [step for step in self.at(index) if step is not None]


@dataclass
class Network:
    name: str
    before: Side = field(default_factory=Side)
    after: Side = field(default_factory=Side)
    steps: int = 0  # how many can be compared

    @property
    def rows(self) -> Iterator[tuple[Parameter | None, Parameter | None]]:
        return zip(self.before.parameters, self.after.parameters, strict=True)

    @property
    def tolerance(self) -> float:
        return max(each.tolerance for row in self.rows for each in row if each)

    def first_gap(self, strictness: float = 1.0) -> Gap | None:
        gaps = (self.gap_at(step) for step in range(self.steps) if self._differs(step, strictness))
        return next(gaps, None)

    def gap_at(self, step: int) -> Gap:
        pairs = (map(torch.from_numpy, (new, old)) for old, new in self._gradients(step))
        sums = sum((between(*pair) for pair in pairs), Sums())
        time = min(each.time for each in self.after.taken_at(step) or self.before.taken_at(step))
        return Gap(step, sums.error, sums.cosine, time)

    def first_other_update(self) -> int | None:
        """The first step that made another update out of the same gradients."""
        for step in range(min(self.before.steps, self.after.steps)):
            if self._differs(step, ROUNDING):
                return None
            for old, new in zip(self.before.at(step), self.after.at(step), strict=True):
                if old and new and _updates_differ(old, new, self.tolerance * ROUNDING):
                    return step
        return None

    def lost(self) -> Iterator[Parameter]:
        """The parameters that now get a gradient at most half as often as they did."""
        had = np.zeros(len(self.before.parameters))
        for step in range(self.steps):
            sizes = np.array([length(old) for old, _ in self._gradients(step)])
            had += sizes > self.tolerance * _NOISE_FLOOR * length(sizes)
        for (old, new), count in zip(self.rows, had, strict=True):
            if old and count and (new.steps_with_gradient(self.steps) if new else 0) <= count / 2:
                yield old

    def _differs(self, step: int, strictness: float) -> bool:
        if step >= min(self.before.steps, self.after.steps):
            return True
        unequal = [(old, new) for old, new in self._gradients(step) if (old != new).any()]
        if not unequal:
            return False
        if not all(np.isfinite(each).all() for pair in unequal for each in pair):
            return True
        whole = math.hypot(*(length(old) for old, _ in self._gradients(step)))
        floor = whole * min(strictness, _NOISE_FLOOR)
        return any(
            length(new - old) > self.tolerance * max(floor, strictness * length(old))
            for old, new in unequal
        )

    def _gradients(self, step: int) -> Iterator[tuple[Vector, Vector]]:
        """Each parameter's two gradients. A missing one is zero, and so is a NaN that both have."""
        for row in zip(self.before.at(step), self.after.at(step), strict=True):
            given = [each.gradient if each else None for each in row]
            zero = np.zeros(max(0 if each is None else len(each) for each in given))
            old, new = (zero if each is None else zero + each for each in given)
            both = ~(np.isfinite(old) | np.isfinite(new))
            old[both] = new[both] = 0
            yield old, new


def pair(before: Run, after: Run, steps: int | None = None) -> dict[str, Network]:
    """The networks of both runs, under the names that they have in `after`."""
    partners: dict[Any, Any] = match(cast(Any, after.parameters), cast(Any, before.parameters))
    earlier = {new: old for old, new in partners.items()}
    renamed = {old.name.network: new.name.network for old, new in partners.items()}
    rows: list[tuple[str, Parameter | None, Parameter | None]]
    rows = [(new.name.network, earlier.get(new), new) for new in after.parameters]
    rows += [
        (renamed.get(old.name.network, old.name.network), old, None)
        for old in before.parameters
        if old not in partners
    ]
    networks: dict[str, Network] = {}
    for name, old, new in rows:
        if not (old and new) and not any(each.steps_with_gradient() for each in (old, new) if each):
            continue  # Only one run steps it, and to no effect.
        network = networks.setdefault(name, Network(name))
        network.before.parameters.append(old)
        network.after.parameters.append(new)
    for network in networks.values():
        fewer, more = sorted((network.before.steps, network.after.steps))
        # Two runs that order their steps differently are not cut short at quite the same point.
        is_cut = bool(before.stopped_at and after.stopped_at and fewer and more - fewer == 1)
        ended_early = any(run.error is not None or run.final_refusal for run in (before, after))
        network.steps = min(fewer if is_cut or ended_early else more, steps or more)
    return networks


def _updates_differ(old: Step, new: Step, tolerance: float) -> bool:
    if old.gradient is None or new.gradient is None or old.update is None or new.update is None:
        return False
    # Adam makes a full step out of a gradient that is nothing but rounding.
    if not length(new.gradient - old.gradient) <= tolerance * length(old.gradient):
        return False
    noise = tolerance * length(old.weights)
    return length(new.update - old.update) > max(noise, _UPDATE_TOLERANCE * length(old.update))
