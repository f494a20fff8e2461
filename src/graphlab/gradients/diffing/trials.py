"""Further runs that tell which network a difference began in, or that it is only rounding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from graphlab.gradients.diffing import changes, effects
from graphlab.gradients.diffing.report import NetworkChange
from graphlab.gradients.pairing import Gap, Network, pair
from graphlab.gradients.rounding import Judge
from graphlab.gradients.runs import (
    Run,
    Settings,
)
from graphlab.wording import listed

_LARGEST_DRIFT = 0.1

Runner = Callable[[Settings], Run]


class Trials:
    def __init__(
        self,
        before: Runner,
        again: Runner,
        after: Runner,
        settings: Settings,
        real: dict[str, Network],
    ) -> None:
        self._before, self._again, self._after = before, again, after
        held, pinned = _unevenly_stepped(real), _split_otherwise(real)
        self._nudged = replace(settings, forgive=True, weights="nudged", held=held, pinned=pinned)
        self.steps = settings.steps or 0  # how many of them to compare

    @cached_property
    def nudged(self) -> dict[str, Network]:
        def run_both(disturbance: tuple[int, int] | None) -> list[Run]:
            settings = replace(self._nudged, disturbance=disturbance)
            return [self._before(settings), self._after(settings)]

        before, after = runs = run_both(None)
        return pair(before, after, self.steps, Judge(runs, run_both, allows_shared_nan=True))

    @property
    def twice(self) -> tuple[Run, Run]:
        """BEFORE nudged, and the same again."""
        return self._before(self._nudged), self._again(self._nudged)

    def steady(self, change: NetworkChange | None, network: Network) -> NetworkChange | None:
        """That effect, apart from the buffers that differ each time."""
        if change is None or change.effect != "buffers":
            return change
        restless = set().union(*map(effects.restless_buffers, pair(*self.twice).values()))
        return changes.other_effect(network, restless) if restless else change

    def followers(self) -> dict[str, NetworkChange]:
        found = effects.other_followers(self._before(self._nudged), self._after(self._nudged))
        restless = effects.other_followers(*self.twice) if found else {}
        return _written({key: found[key] for key in found if key not in restless})

    @property
    def has_autocast(self) -> bool:
        return self._before(self._nudged).has_autocast or self._after(self._nudged).has_autocast

    @cached_property
    def frozen(self) -> dict[str, Network]:
        frozen = replace(self._nudged, weights="frozen")
        return pair(self._before(frozen), self._after(frozen), self.steps)

    @cached_property
    def spoiled(self) -> dict[str, Network]:
        unforgiven = replace(self._nudged, forgive=False)
        return pair(self._after(self._nudged), self._after(unforgiven), self.steps)


def changes_among(
    networks: dict[str, Network],
    seen: dict[str, NetworkChange],
    trials: Trials,
    run: Run,
    is_forgiven: bool,
) -> tuple[dict[str, NetworkChange], int | None]:
    """The networks that changed; and, if none did, the step from which rounding took over.

    `seen` has the effects in which the real runs differ.
    """
    found, gaps = trials.followers(), first_gaps(networks)
    agreed = min((gap.step for gap in gaps.values()), default=trials.steps)
    seen = {name: each for name, each in seen.items() if (each.step or 0) <= trials.steps}
    for name, network in networks.items():
        change = changes.own_change(network, trials, run.findings)
        if change is None and (twin := trials.nudged.get(name)):
            change = trials.steady(changes.other_effect(twin), twin)
        # Only the real runs have checkpoints, whole hand-written updates and every write.
        real = seen.get(name)
        if real and real.effect == "writes" and (real.step or 0) <= agreed:
            change = replace(change, causes=real.causes + change.causes) if change else real
        elif change is None and (real := trials.steady(real, network)):
            is_fair = real.effect != "buffers" or not is_forgiven
            change = real if is_fair and not _differ_within(networks, real.step or 0) else None
        if change is not None:
            found[name] = change
    if found or not gaps:
        return found, None
    # The real gradients differ, and something must be said to have begun it.
    found = {name: each for name, each in seen.items() if each.effect == "update"}
    if not found:
        name = min(gaps, key=lambda name: gaps[name].time)
        agrees = name in trials.nudged and trials.nudged[name].steps > gaps[name].step
        may_round = trials.has_autocast or _differ_within(networks, gaps[name].step)
        if agrees and may_round and gaps[name].error < _LARGEST_DRIFT:
            return {}, gaps[name].step
        found[name] = changes.change_in_training(networks[name], gaps[name], run.findings)
    return found, None


def other_effects(networks: dict[str, Network]) -> dict[str, NetworkChange]:
    return {name: each for name in networks if (each := changes.other_effect(networks[name]))}


def _written(followers: dict[tuple[str, str], int]) -> dict[str, NetworkChange]:
    found = {}
    for name in dict.fromkeys(network for network, _ in followers):
        steps = {path: step for (network, path), step in followers.items() if network == name}
        step = min(steps.values())
        cause = f"By step {step}, other values have been written to {listed(steps)}."
        found[name] = NetworkChange(name, "other", step=step, causes=(cause,), effect="writes")
    return found


def first_gaps(networks: dict[str, Network]) -> dict[str, Gap]:
    return {name: gap for name, each in networks.items() if (gap := each.first_gap)}


def first_doubt(
    before: Run, after: Run, networks: dict[str, Network], seen: dict[str, NetworkChange]
) -> int | None:
    """The first step at which a gradient differs, or else at which anything may."""
    doubts = [each.first_doubt.step for each in networks.values() if each.first_doubt]
    if doubts and (gaps := first_gaps(networks)):
        return min(gap.step for gap in gaps.values())
    others = [each.step or 1 for each in seen.values()]
    others += effects.other_followers(before, after).values()
    return min([*doubts, *(step - 1 for step in others)], default=None)


def _differ_within(networks: dict[str, Network], steps: int) -> bool:
    """Whether any gradient of the first steps differs, be it only in its last bit."""
    return any(
        network.gap_at(step).error > 0
        for network in networks.values()
        for step in range(min(steps, network.steps))
    )


def _unevenly_stepped(networks: dict[str, Network]) -> frozenset[bytes]:
    """A parameter that one program steps more often cannot be nudged alike in both."""
    return frozenset(
        parameter.first_weights
        for network in networks.values()
        for row in network.rows
        if len({min(len(each.steps), network.steps) if each else 0 for each in row}) > 1
        for parameter in row
        if parameter and parameter.first_weights
    )


def _split_otherwise(networks: dict[str, Network]) -> frozenset[tuple[bytes, bytes]]:
    """Nor can one that a program clips or decays in its step, and the other outside it."""
    gaps = first_gaps(networks)
    return frozenset(
        (each.first_weights, old.first_weights * (old.first_weights != new.first_weights))
        for name, network in networks.items()
        for old, new in network.rows
        if old and new and old.first_weights
        if effects.is_split_otherwise(old, new, gaps[name].step if name in gaps else network.steps)
        for each in (old, new)
        if each.first_weights
    )
