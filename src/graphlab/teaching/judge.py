"""Judge a step's calls by their gradients, then by the weights that they leave."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from graphlab.gradients.comparing.measure import measure
from graphlab.gradients.comparing.result import Comparison
from graphlab.gradients.distance import Sums, between, over_calls
from graphlab.gradients.rounding import precision_of
from graphlab.gradients.runs import Parameter
from graphlab.teaching.calls import Call
from graphlab.teaching.causes import cause_of_wrong_gradients, consumed_by_name

INCOMPLETE = "incomplete"
# An optimizer such as Adam magnifies the rounding in small gradients.
_MAGNIFIED = 100
_ROUNDING = 1e-10  # of weights that no optimizer moves

# What else is wrong with a call, given the reference's.
Objection = Callable[[Call, Call], str | None]


def judge(
    calls: list[Call], expected: list[Call], objection: Objection = lambda *_: None
) -> tuple[Comparison, int]:
    """The first call that is wrong, or else the very first; and how many calls were right."""
    comparisons = []
    for index, (ours, theirs) in enumerate(zip(calls, expected, strict=False)):
        comparison = measure(ours.run, theirs.run)
        if comparison.verdict == "wrong-gradient":
            cause = cause_of_wrong_gradients(ours, theirs)
            notes = () if cause else comparison.notes
            notes += tuple(f"Also, {rule}" for rule in ours.broken_rules[:1])
            comparison = replace(comparison, cause=cause, notes=notes)
        elif comparison:
            fault = next(iter(ours.broken_rules), None) or _wrong_weights(ours, theirs)
            if fault := fault or objection(ours, theirs):
                cause = f"the gradients are right, but {fault}"
                comparison = replace(comparison, verdict=INCOMPLETE, cause=cause)
        if not comparison:
            return _after_right_calls(comparison, calls[:index]), index
        comparisons.append(comparison)
    return comparisons[0], len(comparisons)


def _after_right_calls(comparison: Comparison, right: list[Call]) -> Comparison:
    if not right:
        return comparison
    cause = comparison.summary
    if right[-1].left_grad_mode_off:
        cause = "the step leaves gradients switched off, so the next one has no graph."
    note = (
        f"The step was called again, as in a training loop. Call {len(right) + 1} is the first "
        "that goes wrong."
    )
    return replace(comparison, cause=cause, notes=(*comparison.notes, note))


def _wrong_weights(ours: Call, theirs: Call) -> str | None:
    stepped, wanted = consumed_by_name(ours), consumed_by_name(theirs)
    tolerance = _MAGNIFIED * precision_of(theirs.run.parameters).tolerance
    moves = (between(each.movement, None) for each in wanted.values())
    allowed = max(min(tolerance, 0.1) * sum(moves, Sums()).distance, _ROUNDING)
    for name in filter(ours.after.__contains__, theirs.after):
        own, reference = stepped.get(name), wanted.get(name)
        written_later = own is not None and _differ(ours.after[name], own.last_weights)
        if own is None or _is_comparable(own, reference, theirs):
            if not _differ(ours.after[name], theirs.after[name], allowed):
                continue
        elif not written_later or (
            reference and _differ(theirs.after[name], reference.last_weights)
        ):
            continue
        if written_later:
            return f"{name} is changed after its last update."
        if reference is None:
            return f"{name} does not end up with the values that the task asks for."
        if own is not None and _differ(own.start, reference.start, allowed):
            return f"{name} is changed before its update."
        return (
            f"{name} does not end up where the given optimizer takes it. Leave the optimizer's "
            "settings as they are, and do all that the task asks."
        )
    return None


def _is_comparable(own: Parameter, reference: Parameter | None, theirs: Call) -> bool:
    """Whether the reference shows where this weight should end up.

    It does not if it returned its gradients, or stepped an optimizer of its own. And Adam turns a
    gradient that is all rounding error into a step of full size.
    """
    if reference is None or not theirs.shows_update(reference):
        return False
    return own.by_hand or over_calls(own.calls(0), reference.calls(0)).error < 0.1


def _differ(actual: Tensor | None, expected: Tensor | None, allowed: float = 0.0) -> bool:
    if actual is None or expected is None or actual.shape != expected.shape:
        return True
    return not (actual == expected).all() and not between(actual, expected).distance <= allowed
