"""Deciding what an edit did to one network, from runs in which no difference spreads."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Protocol

from graphlab.gradients.diffing import effects, losses
from graphlab.gradients.diffing.report import NetworkChange
from graphlab.gradients.distance import length
from graphlab.gradients.pairing import Gap, Network, Side
from graphlab.trace.findings import Finding
from graphlab.wording import listed

SHIFTED_STREAM = "The random stream has shifted: the programs have not drawn the same numbers."
A_TERM = "It is a term of the sum that this backward is called on."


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
        elif lag < 0 and not _cuts_history(trial, gap):
            cause = "The losses are the same, but their forward now runs before a step, not after."
            return other(network, _as_measured(network, gap), cause)
    is_extra_step = 0 < min(trial.before.steps, trial.after.steps) <= gap.step
    causes = list(_causes(trial, gap))
    gap = _as_measured(network, gap)
    if explanation is None or is_extra_step:
        return other(network, gap, *causes)
    if explanation.change == "same":
        cause = "The backward gives the same gradient, and it is changed on its way to the step."
        return other(network, gap, cause)
    if all(loss.is_stale for loss in explanation.losses):
        causes.insert(0, "That gradient is left over from an earlier step.")
    if all(loss.is_term for loss in explanation.losses):
        causes.insert(0, A_TERM)
    change = _change(explanation.change, network, gap)
    return replace(change, places=explanation.places, causes=tuple(causes))


def other_effect(network: Network, ignored: Container[str] = ()) -> NetworkChange | None:
    """What else differs, where the two programs take the same gradients."""
    if (step := effects.first_other_update(network)) is not None:
        effect, cause = "update", f"From the same gradient, step {step + 1} makes another update."
    elif found := effects.first_other_buffers(network, ignored):
        step, paths = found
        effect, cause = "buffers", f"By step {step + 1} there are other values in {listed(paths)}."
    else:
        return None
    return NetworkChange(network.name, "other", step=step + 1, causes=(cause,), effect=effect)


def change_in_training(network: Network, gap: Gap, findings: list[Finding]) -> NetworkChange:
    """A difference that only the real run shows."""
    return other(network, gap, *map(_finding, findings), *_causes(network, gap))


def other(network: Network, gap: Gap, *causes: str) -> NetworkChange:
    return replace(_change("other", network, gap), causes=causes)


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


def _backwards(side: Side, gap: Gap) -> set[losses.Backward]:
    return {share.backward for step in side.taken_at(gap.step) for share in step.shares}


def _forward_time(side: Side, gap: Gap) -> float:
    times = [backward.mean_forward for backward in _backwards(side, gap)]
    return sum(times) / len(times) if times else math.nan


def _stepped_since(network: Network, gap: Gap, networks: dict[str, Network]) -> tuple[str, ...]:
    """The other networks that have stepped between this one's last step and its backward."""
    start = max((step.time for step in network.after.taken_at(gap.step - 1)), default=-1)
    end = max(backward.time for backward in _backwards(network.after, gap))
    return tuple(
        name
        for name, each in networks.items()
        if any(start < step.time < end for p in each.after.parameters if p for step in p.steps)
    )


def _cuts_history(network: Network, gap: Gap) -> bool:
    return _reaches_back(network.before, gap) and not _reaches_back(network.after, gap)


def _reaches_back(side: Side, gap: Gap) -> bool:
    """Whether a backward since the network's last step ran into operations from before that."""
    last = min((step.time for step in side.taken_at(gap.step - 1)), default=-1)
    return any(each.first_forward <= last < each.time for each in _backwards(side, gap))


def _causes(network: Network, gap: Gap) -> Iterator[str]:
    """Whatever else was seen to differ at that step."""
    before, after = network.before, network.after
    is_lone_step = gap.step >= min(before.steps, after.steps)
    if is_lone_step or abs(before.steps - after.steps) > 1:
        yield _step_counts(before.steps, after.steps)
    if is_lone_step:
        return
    for label, side in (("BEFORE", before), ("AFTER", after)):
        gradients = (each for step in side.taken_at(gap.step) for each in step.gradients)
        if not math.isfinite(sum(map(length, gradients))):
            yield f"In {label} the gradient is not finite."
            return
    rows = [
        ((new or old).name.parameter, old_step, new_step)  # type: ignore[union-attr]
        for (old, new), old_step, new_step in zip(
            network.rows, before.at(gap.step), after.at(gap.step), strict=True
        )
    ]
    for words, names in {
        "It no longer updates": [name for name, old, new in rows if old and not new],
        "It now also updates": [name for name, old, new in rows if new and not old],
        "No gradient now reaches": [
            name for name, old, new in rows if old and new and old.has_gradient > new.has_gradient
        ],
        "A gradient now reaches": [
            name for name, old, new in rows if old and new and old.has_gradient < new.has_gradient
        ],
    }.items():
        if names:
            yield f"{words} {'it' if len(names) == len(rows) else listed(names)}."
    if _cuts_history(network, gap):
        yield "Its backward no longer runs on into the graph of an earlier step."
    if network.started_otherwise():
        yield "It starts from other weights."
    if network.drew_otherwise(gap.step):
        yield SHIFTED_STREAM


def _step_counts(before: int, after: int) -> str:
    if not before or not after:
        return "BEFORE never updated it." if after else "It is no longer updated."
    return f"It takes {'more' if after > before else 'fewer'} steps than in BEFORE."
