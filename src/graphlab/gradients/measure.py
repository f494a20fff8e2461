"""Turn two runs' gradients into relative errors, cosines and a verdict."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from graphlab.errors import GraphlabError
from graphlab.gradients.capture import Consumed, Run
from graphlab.gradients.match import match
from graphlab.gradients.result import Comparison, NetworkResult, ParameterResult

# A parameter's name, then what the candidate and the reference consumed for it.
_Row = tuple[str, Consumed | None, Consumed | None]


class NothingMatches(GraphlabError):
    """The two functions have no parameter in common, so there is nothing to measure."""


@dataclass(frozen=True)
class _Sums:
    """Squared norms and the dot product, which add up from parameters to their network."""

    actual: float = 0.0
    expected: float = 0.0
    difference: float = 0.0
    dot: float = 0.0

    def __add__(self, other: _Sums) -> _Sums:
        return _Sums(
            self.actual + other.actual,
            self.expected + other.expected,
            self.difference + other.difference,
            self.dot + other.dot,
        )

    @property
    def error(self) -> float:
        if not math.isfinite(self.difference):
            return math.nan
        return math.sqrt(self.difference / (self.expected or self.actual or 1.0))

    @property
    def cosine(self) -> float | None:
        lengths = math.sqrt(self.actual) * math.sqrt(self.expected)
        return max(-1.0, min(1.0, self.dot / lengths)) if 0 < lengths < math.inf else None


def measure(actual: Run, expected: Run, tolerance: float | None = None) -> Comparison:
    """Compare a candidate's run with a reference's."""
    epsilon = _coarsest_epsilon(actual, expected)
    if tolerance is None:
        tolerance = 1e-6 if epsilon < 1e-10 else 1e-4 if epsilon < 1e-5 else 5e-2
    if actual.error is not None:
        return Comparison("raises", {}, tolerance, actual.error, actual.error_line)

    stepped = {id(consumed.parameter) for consumed in actual.parameters}
    if any(id(consumed.parameter) in stepped for consumed in expected.parameters):
        raise GraphlabError(
            "Both functions step the same model, so the second starts from the first one's "
            "update: build the models inside each function."
        )
    pairs = match(actual.parameters, expected.parameters)
    if actual.parameters and not pairs:
        raise NothingMatches(
            f"No parameter of the candidate ({_listed(actual.parameters)}) matches one of the "
            f"reference ({_listed(expected.parameters)}): build the same models in both."
        )
    networks = {
        name: _network_result(name, rows, tolerance, epsilon)
        for name, rows in _group(actual.parameters, expected.parameters, pairs).items()
    }
    is_correct = all(network.correct for network in networks.values())
    notes = () if is_correct else _notes(actual.parameters, expected.parameters, pairs)
    verdict = "correct" if is_correct else "wrong-gradient"
    return Comparison(verdict, networks, tolerance, notes=notes)


def _coarsest_epsilon(*runs: Run) -> float:
    dtypes = {
        gradient.dtype
        for run in runs
        for consumed in run.parameters
        for step in consumed.steps
        for gradient in step
        if gradient is not None and (gradient.is_floating_point() or gradient.is_complex())
    }
    return max(torch.finfo(dtype).eps for dtype in dtypes or {torch.float64})


def _group(
    actual: list[Consumed], expected: list[Consumed], pairs: dict[Consumed, Consumed]
) -> dict[str, list[_Row]]:
    """Rows by network, in the candidate's names where both sides stepped the same networks."""
    renaming = {(ours.name.network, theirs.name.network) for theirs, ours in pairs.items()}
    is_one_to_one = len(renaming) == len(dict(renaming)) == len({name for _, name in renaming})
    use_ours = is_one_to_one and len(pairs) == len(expected) and expected[0].parameter is not None
    groups: dict[str, list[_Row]] = {}
    for theirs in expected:
        name = pairs[theirs].name if use_ours else theirs.name
        groups.setdefault(name.network, []).append((name.parameter, pairs.get(theirs), theirs))
    paired = set(pairs.values())
    for ours in actual:
        if ours not in paired:
            groups.setdefault(ours.name.network, []).append((ours.name.parameter, ours, None))
    return groups


def _network_result(name: str, rows: list[_Row], tolerance: float, epsilon: float) -> NetworkResult:
    """The first wrong step, since later ones inherit its damage; otherwise the least exact."""
    sides = [side for _, ours, theirs in rows for side in (ours, theirs) if side is not None]
    optimizer = next((ours.optimizer for _, ours, _ in rows if ours is not None), None)
    steps = max(len(side.steps) for side in sides)
    results = []
    for step in range(steps):
        measured = [_sums(_calls(ours, step), _calls(theirs, step)) for _, ours, theirs in rows]
        total = sum((sums for sums, _ in measured), _Sums())
        # A gradient that is zero in theory, like a bias before BatchNorm, is all rounding error.
        rounding = min(10 * epsilon, tolerance) ** 2 * total.expected
        parameters = []
        for (path, _, _), (sums, problem) in zip(rows, measured, strict=True):
            is_close = sums.error <= tolerance or sums.difference <= rounding
            correct = problem is None and is_close
            parameters.append(ParameterResult(path, sums.error, sums.cosine, correct, problem))
        error = total.error
        if any(problem == "missing" for _, problem in measured) and error < 1:
            error = 1.0
        result = NetworkResult(
            name, optimizer, error, total.cosine, tuple(parameters), step + 1, steps
        )
        if not result.correct:
            return result
        results.append(result)
    return max(results, key=lambda result: result.error)


def _calls(consumed: Consumed | None, step: int) -> list[Tensor | None]:
    has_step = consumed is not None and step < len(consumed.steps)
    return (consumed.steps[step] if consumed and has_step else []) or [None]


def _sums(actual: list[Tensor | None], expected: list[Tensor | None]) -> tuple[_Sums, str | None]:
    total = _Sums()
    # Rounding can end one line search a closure call sooner than the other.
    for ours, theirs in zip(actual, expected, strict=False):
        a, b = _flat(ours, like=theirs), _flat(theirs, like=ours)
        total += _Sums(float(a @ a), float(b @ b), float((a - b) @ (a - b)), float(a @ b))
    if not math.isfinite(total.actual):
        return total, "not finite"
    if not math.isfinite(total.expected):
        return total, "reference not finite"
    if actual[0] is None and total.expected:
        return total, "missing"
    if expected[0] is None and total.actual:
        return total, "not in the reference"
    return total, None


def _flat(gradient: Tensor | None, like: Tensor | None) -> Tensor:
    if gradient is None:
        gradient = torch.zeros(0, device="cpu") if like is None else torch.zeros_like(like)
    if gradient.is_complex():
        gradient = torch.view_as_real(gradient.resolve_conj())
    return gradient.double().flatten()


def _notes(
    actual: list[Consumed], expected: list[Consumed], pairs: dict[Consumed, Consumed]
) -> tuple[str, ...]:
    """Reasons for a wrong verdict that the numbers alone do not show."""
    if not actual:
        return ("No optimizer took a step.",)
    notes = []
    paired = set(pairs.values())
    if only_theirs := [theirs for theirs in expected if theirs not in pairs]:
        notes.append(f"Nothing that was stepped matches the reference's {_listed(only_theirs)}.")
    if only_ours := [ours for ours in actual if ours not in paired]:
        notes.append(f"Nothing in the reference matches {_listed(only_ours)}.")
    if moved := [
        ours
        for theirs, ours in pairs.items()
        if theirs.first_weights not in (None, ours.first_weights)
    ]:
        notes.append(
            f"At the first step, the weights of {_listed(moved)} already differ from the "
            "reference's: they were built in another order, or changed before the step."
        )
    counts = {
        ours.optimizer: (len(ours.steps), len(theirs.steps)) for theirs, ours in pairs.items()
    }
    notes.extend(
        f"Steps taken by {optimizer}: {taken} here, {wanted} in the reference."
        for optimizer, (taken, wanted) in counts.items()
        if taken != wanted
    )
    return tuple(notes)


def _listed(parameters: list[Consumed], limit: int = 3) -> str:
    names = [
        f"{consumed.name.network}.{consumed.name.parameter} {list(consumed.shape or ())}"
        for consumed in parameters[:limit]
    ]
    more = f" and {len(parameters) - limit} more" if len(parameters) > limit else ""
    return ", ".join(names) + more
