"""Choosing the runs that tell what an edit did, and making each only once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, cached_property

from graphlab.errors import GraphlabError
from graphlab.gradients.diffing import changes, effects
from graphlab.gradients.diffing.report import Diff, NetworkChange
from graphlab.gradients.pairing import Gap, Network, pair
from graphlab.gradients.rounding import Judge
from graphlab.gradients.runs import (
    DEFAULTS,
    STEPS_PAST_A_FAULT,
    Program,
    Run,
    Settings,
    explained,
)
from graphlab.wording import listed

_STEPS_PAST_A_GAP = 50
_LARGEST_DRIFT = 0.1
_FORGIVEN = "with its saved tensors copied and its graphs kept"

Runner = Callable[[Settings], Run]


class Baseline:
    """A program, broken or not, against which any number of its edits can be measured.

    `run` is its recorded run as written, with `settings`. Every other run stops where that one did,
    and is given `patience` seconds more than twenty times what that one took.
    """

    def __init__(
        self, program: Program, settings: Settings = DEFAULTS, patience: float = 30
    ) -> None:
        steps = settings.steps
        if steps is not None and steps < 1:
            raise GraphlabError(f"There must be at least one step to compare, not {steps}.")
        self.run = program.run(replace(settings, record=True))
        limit = steps or self.run.stopped_at or self.run.steps + STEPS_PAST_A_FAULT
        self._settings = replace(settings, steps=limit, timeout=patience + 20 * self.run.seconds)
        self._before: Runner = cache(program.run)
        self._again: Runner = cache(program.run)

    def attempt(self, edited: Program) -> Run:
        """Run an edit as written, recorded."""
        return edited.run(replace(self._settings, record=True))

    def got_past(self, run: Run) -> bool:
        # An edit may have shared the steps out differently among the optimizers.
        old, new = self.run.timeline, run.timeline
        has_as_many = bool(old and new and new.step_count >= old.step_count > 0)
        return run.error is None and (run.steps >= self.run.steps or has_as_many)

    def is_cut_off(self, run: Run) -> bool:
        """Whether a refusal ended it, or the baseline, before each network had made a step."""
        if not self._is_refused(run):
            return False
        if self._intended.error is not None:
            return not run.steps
        return not min((each.steps for each in pair(self._intended, run).values()), default=0)

    def diff(self, edited: Program, run: Run | None = None) -> Diff:
        """What the edit did. `run` is its `attempt`, if the caller has made and judged that."""
        fewest = 0 if run else min(self._settings.steps or 0, STEPS_PAST_A_FAULT)
        run = run or self.attempt(edited)
        diff = self._diff(edited, run)
        if diff and diff.steps < fewest and self._is_refused(run):
            reason = (
                f"A run ended after step {diff.steps}, which is too soon to call the two the same."
            )
            diff = Diff("no-baseline", run, reason=reason)
        return replace(diff, notes=(*diff.notes, *explained([*self.run.refusals, *run.refusals])))

    def _diff(self, edited: Program, run: Run) -> Diff:
        if run.error is not None:
            opening = "AFTER does not finish." if run.timed_out else "AFTER raises"
            return Diff("raises", run, reason=f"{opening} {run.error}", place=run.error_place)
        intended = self._intended
        if intended.error is not None:
            reason = f"BEFORE cannot run, even forgiven ({_FORGIVEN}). {intended.error}"
            return _no_baseline(run, reason, intended)
        if self.is_cut_off(run):
            reason = "A run ended before every network had made a step to compare."
            return Diff("no-baseline", run, reason=reason)
        networks = pair(intended, run)
        if not networks:
            reason = "Neither program takes a gradient in its own process."
            return _no_baseline(run, reason, intended)

        steps = max(network.steps for network in networks.values())
        found: dict[str, NetworkChange] = {}
        notes = []
        if run.updates != intended.updates and not self._is_refused(run):
            cause = "BEFORE never updated it." if run.updates else "It is no longer updated."
            found = {name: NetworkChange(name, "other", causes=(cause,)) for name in networks}
        elif (
            first := _first_doubt(intended, run, networks, real := _effects(networks))
        ) is not None:
            steps = min(steps, first + _STEPS_PAST_A_GAP if intended.updates else first + 1)
            networks = pair(intended, run, steps)
            held, pinned = _unevenly_stepped(networks), _split_otherwise(networks)
            settings = replace(self._settings, steps=steps, held=held, pinned=pinned)
            trials = _Trials(self._before, self._again, cache(edited.run), settings)
            repeats = self._steps_that_repeat(trials, first)
            if repeats <= first:
                reason = (
                    f"BEFORE does not repeat: two runs from the same seed differ at step "
                    f"{repeats + 1}. Look for a seed that is taken from a clock or the system, a "
                    "thread, or something that outlives a run, such as a global model."
                )
                return _no_baseline(run, reason, intended)
            if repeats < steps:
                trials.steps = steps = repeats
                networks = pair(intended, run, steps)
            found, drift = _changes(networks, real, trials, run, self._is_broken)
            if drift is not None:
                notes.append(f"From step {drift + 1} on, the two runs round differently.")
        return Diff(
            "changed" if found else "same",
            run,
            tuple(found.get(name) or NetworkChange(name, "same") for name in networks | found),
            steps,
            lost=tuple(each.full_name for network in networks.values() for each in network.lost()),
            notes=(*notes, *self._notes(run, networks)),
        )

    def _is_refused(self, run: Run) -> bool:
        """Whether a refusal ended it, or the run that it is compared with."""
        return bool(run.final_refusal or self._intended.final_refusal)

    @cached_property
    def _is_broken(self) -> bool:
        return self.run.error is not None or bool(self.run.findings)

    @cached_property
    def _intended(self) -> Run:
        """The run that gives the gradients which the program describes."""
        return self._before(replace(self._settings, forgive=True)) if self._is_broken else self.run

    def _steps_that_repeat(self, trials: _Trials, first: int) -> int:
        settings = replace(self._settings, steps=trials.steps, forgive=self._is_broken)
        gaps = _gaps(pair(self._intended, self._again(settings), trials.steps))
        if 0 < min((gap.step for gap in gaps.values()), default=0) <= first:
            # Training magnifies the last bits, which a GPU's atomic sums leave to chance.
            gaps = _gaps(pair(*trials.twice))
        return min((gap.step for gap in gaps.values()), default=trials.steps)

    def _notes(self, run: Run, networks: dict[str, Network]) -> Iterator[str]:
        rows = [row for network in networks.values() for row in network.rows]
        if run.parameters and self._intended.parameters and not any(map(all, rows)):
            yield "The two programs have no network in common. Is AFTER an edit of BEFORE?"
        if self._is_broken:
            flaw = "raises" if self.run.error else f"has a {self.run.findings[0].kind}"
            yield (
                f"BEFORE {flaw}, so it was measured {_FORGIVEN}. That gives the gradients of the "
                "values that each forward used."
            )
        if not run.updates and not self._intended.updates:
            yield "Nothing is updated, so each gradient was compared as its backward left it."
        for role, each in (("BEFORE", self.run), ("AFTER", run)):
            if each.blind_notice:
                yield f"A fault in {role} may have been missed. {each.blind_notice}"
        for fault in run.timeline.faults if run.timeline else ():
            where = f" at {fault.culprit}" if fault.culprit else ""
            yield f"graphlab run reports {fault.kind} in AFTER{where}."


class _Trials:
    def __init__(self, before: Runner, again: Runner, after: Runner, settings: Settings) -> None:
        self._before, self._again, self._after = before, again, after
        self._nudged = replace(settings, forgive=True, weights="nudged")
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


def _changes(
    networks: dict[str, Network],
    seen: dict[str, NetworkChange],
    trials: _Trials,
    run: Run,
    is_forgiven: bool,
) -> tuple[dict[str, NetworkChange], int | None]:
    """The networks that changed; and, if none did, the step from which rounding took over.

    `seen` has the effects in which the real runs differ.
    """
    found, gaps = trials.followers(), _gaps(networks)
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


def _effects(networks: dict[str, Network]) -> dict[str, NetworkChange]:
    return {name: each for name in networks if (each := changes.other_effect(networks[name]))}


def _written(followers: dict[tuple[str, str], int]) -> dict[str, NetworkChange]:
    found = {}
    for name in dict.fromkeys(network for network, _ in followers):
        steps = {path: step for (network, path), step in followers.items() if network == name}
        step = min(steps.values())
        cause = f"By step {step}, other values have been written to {listed(steps)}."
        found[name] = NetworkChange(name, "other", step=step, causes=(cause,), effect="writes")
    return found


def _gaps(networks: dict[str, Network]) -> dict[str, Gap]:
    return {name: gap for name, each in networks.items() if (gap := each.first_gap)}


def _first_doubt(
    before: Run, after: Run, networks: dict[str, Network], seen: dict[str, NetworkChange]
) -> int | None:
    """The first step at which a gradient differs, or else at which anything may."""
    doubts = [each.first_doubt.step for each in networks.values() if each.first_doubt]
    if doubts and (gaps := _gaps(networks)):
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
    gaps = _gaps(networks)
    return frozenset(
        (each.first_weights, old.first_weights * (old.first_weights != new.first_weights))
        for name, network in networks.items()
        for old, new in network.rows
        if old and new and old.first_weights
        if effects.is_split_otherwise(old, new, gaps[name].step if name in gaps else network.steps)
        for each in (old, new)
        if each.first_weights
    )


def _no_baseline(run: Run, reason: str, intended: Run) -> Diff:
    lost = tuple(each.full_name for each in run.parameters if not each.steps_with_gradient())
    return Diff("no-baseline", run, reason=reason, place=intended.error_place, lost=lost)
