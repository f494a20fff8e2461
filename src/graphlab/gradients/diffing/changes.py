"""Deciding what an edit did to one network, from runs in which no difference spreads."""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import replace
from typing import Protocol

from graphlab.gradients import causes
from graphlab.gradients.causes import backwards_of, cuts_history, explain
from graphlab.gradients.diffing import effects, losses
from graphlab.gradients.diffing.report import NetworkChange
from graphlab.gradients.pairing import Gap, Network, Side
from graphlab.trace.findings import Finding
from graphlab.wording import listed

SHIFTED_STREAM = "The random stream has shifted: the programs have not drawn the same numbers."
A_TERM = "It is a term of the sum that this backward is called on."
_STEP_COUNTS: causes.Words = {
    causes.never_updated: "It is no longer updated.",
    causes.newly_updated: "BEFORE never updated it.",
    causes.other_step_count: "It takes {more} steps than in BEFORE.",
}
_NOT_FINITE: causes.Words = {
    causes.was_not_finite: "In BEFORE the gradient is not finite.",
    causes.not_finite: "In AFTER the gradient is not finite.",
}
_IN_A_STEP: causes.Words = {
    causes.left_out: "It no longer updates {paths}.",
    causes.taken_in: "It now also updates {paths}.",
    causes.gradient_lost: "No gradient now reaches {paths}.",
    causes.gradient_gained: "A gradient now reaches {paths}.",
    causes.history_cut: "Its backward no longer runs on into the graph of an earlier step.",
    causes.other_start: "It starts from other weights.",
    causes.shifted_stream: SHIFTED_STREAM,
}


class Trials(Protocol):
    """Further runs of both programs, laid side by side. Each is made when it is first needed."""

    @property
    def nudged(self) -> dict[str, Network]: ...

    @property
    def frozen(self) -> dict[str, Network]: ...

    @property
    def spoiled(self) -> dict[str, Network]:
        """The edited program forgiven, beside itself as written."""


def own_change(network: Network, trials: Trials, findings: list[Finding]) -> NetworkChange | None:
    """How the gradient differs even when both programs pass through the same weights."""
    if network.first_doubt is None:
        return None
    if findings and (found := _gap_in(trials.spoiled, network)):
        return other(network, _as_measured(network, found[1]), *map(_finding, findings))
    if not (found := _gap_in(trials.nudged, network)):
        return None
    trial, gap = found
    explanation = losses.explain(trial, gap.step)
    if explanation is None:
        if frozen := _gap_in(trials.frozen, network):
            trial, gap = frozen
            explanation = losses.explain(trial, gap.step)
        elif (lag := _forward_time(trial.after, gap) - _forward_time(trial.before, gap)) > 0:
            change = _change("newer-weights", network, _as_measured(network, gap))
            return replace(change, follows=_stepped_since(trial, gap, trials.nudged))
        elif lag < 0 and not cuts_history(trial, gap.step):
            cause = "The losses are the same, but their forward now runs before a step, not after."
            return other(network, _as_measured(network, gap), cause)
    is_extra_step = 0 < min(trial.before.steps, trial.after.steps) <= gap.step
    seen = _causes(trial, gap)
    gap = _as_measured(network, gap)
    if explanation is None or is_extra_step:
        return other(network, gap, *seen)
    if explanation.change == "same":
        cause = "The backward gives the same gradient, and it is changed on its way to the step."
        return other(network, gap, cause)
    if all(loss.is_stale for loss in explanation.losses):
        seen.insert(0, "That gradient is left over from an earlier step.")
    if all(loss.is_term for loss in explanation.losses):
        seen.insert(0, A_TERM)
    change = _change(explanation.change, network, gap)
    return replace(change, places=explanation.places, causes=tuple(seen))


def other_effect(network: Network, ignored: Container[str] = ()) -> NetworkChange | None:
    """What else differs, where the two programs take the same gradients."""
    if update := effects.first_other_update(network):
        step, effect = update
        cause = f"From the same gradient, step {step + 1} makes another update."
        if effect == "writes":
            cause = f"After step {step + 1}, other values are written to its weights."
    elif found := effects.first_other_buffers(network, ignored):
        step, paths = found
        effect, cause = "buffers", f"By step {step + 1} there are other values in {listed(paths)}."
    else:
        return None
    return NetworkChange(network.name, "other", step=step + 1, causes=(cause,), effect=effect)


def change_in_training(network: Network, gap: Gap, findings: list[Finding]) -> NetworkChange:
    """A difference that only the real run shows."""
    return other(network, gap, *map(_finding, findings), *_causes(network, gap))


def other(network: Network, gap: Gap, *seen: str) -> NetworkChange:
    return replace(_change("other", network, gap), causes=seen)


def _change(change: str, network: Network, gap: Gap) -> NetworkChange:
    return NetworkChange(network.name, change, gap.error, gap.cosine, gap.step + 1)


def _gap_in(trial: dict[str, Network], network: Network) -> tuple[Network, Gap] | None:
    twin = trial.get(network.name)
    gap = twin and twin.first_gap
    return (twin, gap) if twin and gap else None


def _as_measured(network: Network, gap: Gap) -> Gap:
    """The numbers of the real run, at that step or at the first one after it that differs."""
    first = network.first_doubt
    return network.gap_at(min(max(gap.step, first.step if first else 0), network.steps - 1))


def _finding(finding: Finding) -> str:
    where = f" at {finding.culprit}" if finding.culprit else ""
    return f"AFTER has a {finding.kind}{where}. {finding.headline}"


def _forward_time(side: Side, gap: Gap) -> float:
    times = [backward.mean_forward for backward in backwards_of(side, gap.step)]
    return sum(times) / len(times) if times else math.nan


def _stepped_since(network: Network, gap: Gap, networks: dict[str, Network]) -> tuple[str, ...]:
    """The other networks that have stepped between this one's last step and its backward."""
    start = max((step.time for step in network.after.taken_at(gap.step - 1)), default=-1)
    end = max(backward.time for backward in backwards_of(network.after, gap.step))
    return tuple(
        name
        for name, each in networks.items()
        if any(start < step.time < end for p in each.after.parameters if p for step in p.steps)
    )


def _causes(network: Network, gap: Gap) -> list[str]:
    """Whatever else was seen to differ at that step."""
    gaps = [(network, gap.step)]
    counts = list(explain(_STEP_COUNTS, gaps))
    if gap.step >= min(network.before.steps, network.after.steps):
        return counts
    return counts + (list(explain(_NOT_FINITE, gaps))[:1] or list(explain(_IN_A_STEP, gaps)))
