"""Turn two runs' gradients into relative errors, cosines and a verdict."""

from __future__ import annotations

import math

from torch import Tensor, nn

from graphlab.errors import GraphlabError
from graphlab.gradients.comparing import hand_written, notes
from graphlab.gradients.comparing.capture import Consumed, Run
from graphlab.gradients.comparing.result import Comparison, NetworkResult, ParameterResult
from graphlab.gradients.distance import Sums, between, over_calls
from graphlab.gradients.match import match
from graphlab.gradients.rounding import DOUBLE, Reruns, precision_of

# A parameter's name, then what the candidate and the reference consumed for it.
_Row = tuple[str, Consumed | None, Consumed | None]


class NothingMatches(GraphlabError):
    """The two functions have no parameter in common, so there is nothing to measure."""


def measure(
    actual: Run, expected: Run, tolerance: float | None = None, reruns: Reruns | None = None
) -> Comparison:
    """Compare a candidate's run with a reference's. With no ``reruns``, rounding is estimated."""
    judge = _Judge(actual, expected, tolerance, reruns)
    if actual.error is not None:
        return Comparison("raises", {}, judge.loosest, actual.error, actual.error_line)

    stepped = {id(consumed.parameter) for consumed in actual.parameters}
    if any(id(consumed.parameter) in stepped for consumed in expected.parameters):
        raise GraphlabError(
            "Both functions step the same model, so the second starts from the first one's "
            "update: build the models inside each function."
        )
    pairs = match(actual.parameters, expected.parameters)
    if actual.parameters and not pairs:
        raise NothingMatches(
            f"No parameter of the candidate ({notes.listed(actual.parameters)}) matches one of "
            f"the reference ({notes.listed(expected.parameters)}): build the same models in both."
        )
    judged = [ours for ours in actual.parameters if not _is_input(ours, actual, pairs)]
    networks, remarks = {}, [*notes.on_closure_calls(pairs)]
    for name, rows in _group(judged, expected.parameters, pairs).items():
        sides = [(ours, theirs) for _, ours, theirs in rows]
        networks[name], remark = hand_written.review(judge.network(name, rows), sides)
        remarks += [remark] if remark else []
    is_correct = all(network.correct for network in networks.values())
    if not is_correct:
        remarks += notes.on_wrong_gradients(judged, expected.parameters, pairs, judge.first_wrong)
    verdict = "correct" if is_correct else "wrong-gradient"
    return Comparison(verdict, networks, judge.loosest, notes=tuple(remarks))


def _is_input(ours: Consumed, actual: Run, pairs: dict[Consumed, Consumed]) -> bool:
    """Whether it is something like an adversarial example, which the reference need not update."""
    is_bare = ours.by_hand and not isinstance(ours.parameter, nn.Parameter)
    return is_bare and ours not in pairs.values() and not all(p.by_hand for p in actual.parameters)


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


class _Judge:
    def __init__(
        self, actual: Run, expected: Run, tolerance: float | None, reruns: Reruns | None
    ) -> None:
        self._tolerance, self._reruns = tolerance, reruns
        # A float32 gradient may have passed through a half-precision network.
        self._coarsest = precision_of([*actual.parameters, *expected.parameters])
        self.loosest = self._coarsest.tolerance if tolerance is None else tolerance
        self.first_wrong: dict[Consumed, int] = {}

    def network(self, name: str, rows: list[_Row]) -> NetworkResult:
        """The first wrong step, since later ones inherit its damage; otherwise the least exact."""
        optimizer = next((ours.optimizer for _, ours, _ in rows if ours is not None), None)
        steps = max(len(side.steps) for _, *sides in rows for side in sides if side is not None)
        weights = sum(between(ours.last_weights, None).actual for _, ours, _ in rows if ours)
        results, largest = [], 0.0
        for step in range(steps):
            measured = [_sums(_calls(ours, step), _calls(theirs, step)) for _, ours, theirs in rows]
            total = sum((sums for sums, _ in measured), Sums())
            largest = max(largest, math.sqrt(total.expected))
            sizes = largest, math.sqrt(weights) if math.isfinite(weights) else 0.0
            parameters = tuple(
                self._parameter(row, step, sums, problem, *sizes)
                for row, (sums, problem) in zip(rows, measured, strict=True)
            )
            error = total.error
            if any(problem == "missing" for _, problem in measured) and error < 1:
                error = 1.0
            result = NetworkResult(
                name, optimizer, error, total.cosine, parameters, step + 1, steps
            )
            if not result.correct:
                return result
            results.append(result)
        return max(results, key=lambda result: result.error)

    def _parameter(
        self, row: _Row, step: int, sums: Sums, problem: str | None, gradient: float, weights: float
    ) -> ParameterResult:
        """``gradient`` is the network's largest so far, and ``weights`` the norm of its weights."""
        path, ours, theirs = row
        precision = precision_of([ours, theirs])
        tolerance = precision.tolerance if self._tolerance is None else self._tolerance
        # A stricter tolerance than the type's own allows less rounding too.
        share = min(1.0, tolerance / precision.tolerance)

        def is_rounding() -> bool:
            if not (ours and theirs and share):
                return False
            difference = sums.distance / share
            if difference <= DOUBLE.usual_rounding * gradient:
                return True
            if difference > self._coarsest.most_rounding * max(gradient, weights):
                return False
            reruns = self._reruns
            seen = reruns.is_rounding([ours, theirs], step, difference) if reruns else None
            return difference <= precision.usual_rounding * gradient if seen is None else seen

        correct = problem is None and (sums.error <= tolerance or is_rounding())
        if ours and not correct:
            self.first_wrong[ours] = step
        return ParameterResult(path, sums.error, sums.cosine, correct, problem)


def _calls(consumed: Consumed | None, step: int) -> list[Tensor | None]:
    return [None] if consumed is None else consumed.calls(step)


def _sums(actual: list[Tensor | None], expected: list[Tensor | None]) -> tuple[Sums, str | None]:
    total = over_calls(actual, expected)
    if not math.isfinite(total.actual):
        return total, "not finite"
    if not math.isfinite(total.expected):
        return total, "reference not finite"
    if actual[0] is None and total.expected:
        return total, "missing"
    if expected[0] is None and total.actual:
        return total, "not in the reference"
    return total, None
