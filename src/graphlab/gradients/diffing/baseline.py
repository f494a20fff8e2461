"""Choosing the runs that tell what an edit did, and making each only once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property

from graphlab.errors import GraphlabError
from graphlab.gradients.diffing.report import Diff, NetworkChange
from graphlab.gradients.diffing.trials import (
    Runner,
    Trials,
    changes_among,
    first_doubt,
    first_gaps,
    other_effects,
)
from graphlab.gradients.pairing import Network, pair
from graphlab.gradients.runs import (
    DEFAULTS,
    STEPS_PAST_A_FAULT,
    Program,
    Run,
    Settings,
    explained,
)

_STEPS_PAST_A_GAP = 50
_FORGIVEN = "with its saved tensors copied and its graphs kept"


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
            first := first_doubt(intended, run, networks, real := other_effects(networks))
        ) is not None:
            steps = min(steps, first + _STEPS_PAST_A_GAP if intended.updates else first + 1)
            networks = pair(intended, run, steps)
            settings = replace(self._settings, steps=steps)
            trials = Trials(self._before, self._again, cache(edited.run), settings, networks)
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
            found, drift = changes_among(networks, real, trials, run, self._is_broken)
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

    def _steps_that_repeat(self, trials: Trials, first: int) -> int:
        settings = replace(self._settings, steps=trials.steps, forgive=self._is_broken)
        gaps = first_gaps(pair(self._intended, self._again(settings), trials.steps))
        if 0 < min((gap.step for gap in gaps.values()), default=0) <= first:
            # Training magnifies the last bits, which a GPU's atomic sums leave to chance.
            gaps = first_gaps(pair(*trials.twice))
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


def _no_baseline(run: Run, reason: str, intended: Run) -> Diff:
    lost = tuple(each.full_name for each in run.parameters if not each.steps_with_gradient())
    return Diff("no-baseline", run, reason=reason, place=intended.error_place, lost=lost)
