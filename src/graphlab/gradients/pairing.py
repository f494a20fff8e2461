"""Laying two runs side by side, network by network, and finding where they first differ."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import torch

from graphlab.gradients.distance import Sums, over_calls
from graphlab.gradients.match import match
from graphlab.gradients.rounding import DOUBLE, Judge, precision_of
from graphlab.gradients.runs import Parameter, Run, Step
from graphlab.gradients.sketch import Values

ROUNDING = 0.01  # the part of the tolerance that rounding alone can use up in one step

Row = tuple[Parameter | None, Parameter | None]


@dataclass(frozen=True)
class Gap:
    """A step at which a network's gradients differ. `error` is relative to the earlier program."""

    step: int  # from 0
    error: float
    cosine: float | None
    time: int  # orders the steps of different networks


@dataclass
class Verdict:
    """On one parameter's two gradients at one step. `problem` is as in a `ParameterResult`."""

    sums: Sums
    problem: str | None
    _judge: Callable[[], bool]

    @property
    def agrees(self) -> bool:
        """It may take further runs to tell."""
        return self.problem is None and self._judge()


@dataclass
class Side:
    """A network in one run. A parameter that only the other run has is None."""

    parameters: list[Parameter | None] = field(default_factory=list)

    @cached_property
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
    judge: Judge
    before: Side = field(default_factory=Side)
    after: Side = field(default_factory=Side)
    steps: int = 0  # how many can be compared
    drew_alike_until: float = -1  # the last time in `after` at which both had drawn equally much

    @property
    def rows(self) -> Iterator[Row]:
        return zip(self.before.parameters, self.after.parameters, strict=True)

    @cached_property
    def tolerance(self) -> float:
        return max(self._tolerances)

    def verdicts(self) -> Iterator[list[Verdict]]:
        """For each step, one for each row."""
        weights = math.hypot(*(new.weights_length for _, new in self.rows if new))
        gradient = 0.0
        for step in range(self.steps):
            measured = self._measure(step)
            gradient = max(gradient, math.sqrt(sum(sums.expected for sums, _ in measured)))
            sizes = gradient, weights if math.isfinite(weights) else 0.0
            yield [
                Verdict(sums, problem, partial(self.judge.agrees, row, step, sums, *sizes))
                for row, (sums, problem) in zip(self.rows, measured, strict=True)
            ]

    @cached_property
    def first_gap(self) -> Gap | None:
        for step, verdicts in enumerate(self.verdicts()):
            verdicts.sort(key=lambda each: -each.sums.difference)  # A plain mistake needs no rerun.
            if self._is_lone(step) or not all(each.agrees for each in verdicts):
                return self.gap_at(step)
        return None

    @cached_property
    def first_doubt(self) -> Gap | None:
        """The first step that is worth a closer look. It comes no later than the first gap."""
        for step in range(self.steps):
            measured = [sums for sums, _ in self._measure(step)]
            whole = math.sqrt(sum(sums.expected for sums in measured))
            if self._is_lone(step) or not all(
                sums.distance <= DOUBLE.usual_rounding * whole
                or (sums.distance <= ROUNDING * tolerance * whole and sums.error <= tolerance)
                for sums, tolerance in zip(measured, self._tolerances, strict=True)
            ):
                return self.gap_at(step)
        return None

    def gap_at(self, step: int) -> Gap:
        sums = sum((sums for sums, _ in self._measure(step)), Sums())
        time = min(each.time for each in self.after.taken_at(step) or self.before.taken_at(step))
        return Gap(step, sums.error, sums.cosine, time)

    def lost(self) -> Iterator[Parameter]:
        """The parameters that now get a gradient at most half as often as they did."""
        had = [0] * len(self.before.parameters)
        for step in range(self.steps):
            squares = [sums.expected for sums, _ in self._measure(step)]
            noise = (self.tolerance / 10) ** 2 * sum(squares)
            had = [count + (square > noise) for count, square in zip(had, squares, strict=True)]
        for (old, new), count in zip(self.rows, had, strict=True):
            if old and count and (new.steps_with_gradient(self.steps) if new else 0) <= count / 2:
                yield old

    @cached_property
    def _tolerances(self) -> list[float]:
        return [precision_of(row).tolerance for row in self.rows]

    def _is_lone(self, step: int) -> bool:
        return step >= min(self.before.steps, self.after.steps)

    def _measure(self, step: int) -> list[tuple[Sums, str | None]]:
        calls = ([each.calls(step) if each else [None] for each in row] for row in self.rows)
        return [_measure(old, new, self.judge.allows_shared_nan) for old, new in calls]


def pair(
    before: Run,
    after: Run,
    steps: int | None = None,
    judge: Judge | None = None,
    partners: dict[Parameter, Parameter] | None = None,
    has_old_names: bool = False,
) -> dict[str, Network]:
    """The networks of both runs, under their names in `after` unless told otherwise."""
    judge = judge or Judge([before, after], allows_shared_nan=True)
    partners = match(after.parameters, before.parameters) if partners is None else partners
    renamed = {old.name.network: new.name.network for old, new in partners.items()}
    paired = set(partners.values())
    rows: list[Row] = [(old, partners.get(old)) for old in before.parameters]
    rows += [(None, new) for new in after.parameters if new not in paired]
    networks: dict[str, Network] = {}
    for old, new in rows:
        if old and (has_old_names or not new):
            name = old.name.network
            name = name if has_old_names else renamed.get(name, name)
        elif new:
            name = new.name.network
        if (old and new) or any(each.steps_with_gradient() for each in (old, new) if each):
            network = networks.setdefault(name, Network(name, judge))
            network.before.parameters.append(old)
            network.after.parameters.append(new)
    drew_alike_until = _drew_alike_until(before, after, partners)
    for network in networks.values():
        fewer, more = sorted((network.before.steps, network.after.steps))
        # Two runs that order their steps differently are not cut short at quite the same point.
        is_cut = bool(before.stopped_at and after.stopped_at and fewer and more - fewer == 1)
        ended_early = any(run.error is not None or run.final_refusal for run in (before, after))
        network.steps = min(fewer if is_cut or ended_early else more, steps or more)
        network.drew_alike_until = drew_alike_until
    return networks


def _drew_alike_until(before: Run, after: Run, partners: dict[Parameter, Parameter]) -> float:
    if before.last_random_state == after.last_random_state is not None:
        return math.inf
    steps = (zip(old.steps, new.steps, strict=False) for old, new in partners.items())
    alike = (new for pairs in steps for old, new in pairs if old.random_state == new.random_state)
    return max((step.time for step in alike), default=-1)


def _measure(
    old: Sequence[Values | None], new: Sequence[Values | None], allows_shared_nan: bool
) -> tuple[Sums, str | None]:
    sums = over_calls(new, old)
    if allows_shared_nan and not (math.isfinite(sums.actual) or math.isfinite(sums.expected)):
        first, second = (torch.as_tensor(calls[-1], device="cpu") for calls in (new, old))
        either = first.isfinite() | second.isfinite()
        sums = over_calls([first[either]], [second[either]])
    if not math.isfinite(sums.actual):
        return sums, "not finite"
    if not math.isfinite(sums.expected):
        return sums, "reference not finite"
    if new[0] is None and sums.expected:
        return sums, "missing"
    if old[0] is None and sums.actual:
        return sums, "not in the reference"
    return sums, None
