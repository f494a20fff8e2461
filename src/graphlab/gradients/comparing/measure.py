"""Turn two runs' gradients into relative errors, cosines and a verdict."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from torch import nn

from graphlab.errors import GraphlabError
from graphlab.gradients import causes
from graphlab.gradients.comparing import hand_written
from graphlab.gradients.comparing.result import Comparison, NetworkResult, ParameterResult
from graphlab.gradients.distance import Sums
from graphlab.gradients.match import match
from graphlab.gradients.pairing import Network, pair
from graphlab.gradients.rounding import Judge, Rerun
from graphlab.gradients.runs import Parameter, Run
from graphlab.wording import CORRECT, RAISES, WRONG

_NOTES: causes.Words = {
    causes.left_out: "Nothing in step {step} matches the reference's {parameters}.",
    causes.taken_in: "Nothing in step {step} of the reference matches {parameters}.",
    causes.other_start: "At the first step, the weights of {parameters} already differ from the "
    "reference's: they were built in another order, or changed before the step.",
    causes.other_step_count: "{updates} {new_times} here, and {old_times} in the reference.",
    causes.not_zeroed: "At step {step} an old gradient is still in {network}: {zero_it} first.",
    causes.shifted_stream: "By step {step} the two had drawn different random numbers, which alone "
    "can change the gradients. Look for an extra or a missing draw, such as one more forward with "
    "dropout.",
}
_EVEN_IF_RIGHT: causes.Words = {
    causes.other_closure_count: "Calls of the closure in step {step} of {optimizer}: {new_calls} "
    "here, {old_calls} in the reference."
}


class NothingMatches(GraphlabError):
    """The two functions have no parameter in common, so there is nothing to measure."""


def measure(
    actual: Run,
    expected: Run,
    tolerance: float | None = None,
    rerun: Rerun | None = None,
    cause_of: Callable[[causes.Gaps], str | None] = lambda gaps: None,
) -> Comparison:
    """Compare a candidate's run with a reference's. With no ``rerun``, rounding is estimated.

    A cause that ``cause_of`` finds for the wrong networks takes the place of the notes.
    """
    judge = Judge([actual, expected], rerun, tolerance)
    if actual.error is not None:
        line = actual.error_place.text if actual.error_place else None
        return Comparison(RAISES, {}, judge.loosest, actual.error, line or None)

    stepped = {id(each.tensor) for each in actual.parameters}
    if any(id(each.tensor) in stepped for each in expected.parameters):
        raise GraphlabError(
            "Both functions step the same model, so the second starts from the first one's "
            "update: build the models inside each function."
        )
    pairs = match(actual.parameters, expected.parameters)
    if actual.parameters and not pairs:
        raise NothingMatches(
            f"No parameter of the candidate ({causes.named(actual.parameters)}) matches one of "
            f"the reference ({causes.named(expected.parameters)}): build the same models in both."
        )
    judged = [ours for ours in actual.parameters if not _is_input(ours, actual, pairs)]
    has_old_names = not _has_same_networks(expected, pairs)
    networks = pair(expected, replace(actual, parameters=judged), None, judge, pairs, has_old_names)
    every_step = [(each, step) for each in networks.values() for step in range(each.steps)]
    results, remarks = {}, list(causes.explain(_EVEN_IF_RIGHT, every_step))
    for name, network in networks.items():
        sides = [(ours, theirs) for theirs, ours in network.rows]
        results[name], remark = hand_written.review(_result(network, has_old_names), sides)
        remarks += [remark] if remark else []
    wrong = [(networks[name], each.step - 1) for name, each in results.items() if not each.correct]
    if not wrong:
        return Comparison(CORRECT, results, judge.loosest, notes=tuple(remarks))
    if cause := cause_of(wrong):
        return Comparison(WRONG, results, judge.loosest, cause=cause)
    remarks += causes.explain(_NOTES, wrong) if judged else ["No optimizer took a step."]
    return Comparison(WRONG, results, judge.loosest, notes=tuple(remarks))


def _is_input(ours: Parameter, actual: Run, pairs: dict[Parameter, Parameter]) -> bool:
    """Whether it is something like an adversarial example, which the reference need not update."""
    is_bare = ours.by_hand and not isinstance(ours.tensor, nn.Parameter)
    return is_bare and ours not in pairs.values() and not all(p.by_hand for p in actual.parameters)


def _has_same_networks(expected: Run, pairs: dict[Parameter, Parameter]) -> bool:
    """Only then can the candidate's names stand for the reference's."""
    renaming = {(ours.name.network, theirs.name.network) for theirs, ours in pairs.items()}
    is_one_to_one = len(renaming) == len(dict(renaming)) == len({name for _, name in renaming})
    return is_one_to_one and all(each in pairs and each.optimizer for each in expected.parameters)


def _result(network: Network, has_old_names: bool) -> NetworkResult:
    """The first wrong step, since later ones inherit its damage; otherwise the least exact."""
    optimizer = next((ours.optimizer for ours in network.after.parameters if ours), None)
    named = (next(filter(None, row if has_old_names else row[::-1])) for row in network.rows)
    paths, results = [each.name.parameter for each in named], []
    for step, verdicts in enumerate(network.verdicts(), 1):
        parameters = tuple(
            ParameterResult(path, each.sums.error, each.sums.cosine, each.agrees, each.problem)
            for path, each in zip(paths, verdicts, strict=True)
        )
        total = sum((each.sums for each in verdicts), Sums())
        error = total.error
        if any(each.problem == "missing" for each in verdicts) and error < 1:
            error = 1.0
        result = NetworkResult(
            network.name, optimizer, error, total.cosine, parameters, step, network.steps
        )
        if not result.correct:
            return result
        results.append(result)
    return max(results, key=lambda result: result.error)
