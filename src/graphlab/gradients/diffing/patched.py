"""What `graphlab fix` needs measured, beyond the diff of a patch."""

from __future__ import annotations

from dataclasses import dataclass, replace

from graphlab.gradients.diffing.baseline import Baseline
from graphlab.gradients.diffing.changes import other_effect
from graphlab.gradients.diffing.report import Diff
from graphlab.gradients.pairing import pair
from graphlab.gradients.runs import Program, Run, Settings
from graphlab.trace.findings import Finding

SWAPPED_DRAWS = "A forward now draws its random numbers after a step, not before it."


def with_swapped_draws(diff: Diff, before: Run) -> Diff:
    """A forward that moves past a step swaps its draws with others, and shifts no stream."""
    rows = (row for each in pair(before, diff.run).values() for row in each.rows)
    steps = (zip(old.steps, new.steps, strict=False) for old, new in rows if old and new)
    if all(old.random_state == new.random_state for pairs in steps for old, new in pairs):
        return diff
    networks = (
        replace(each, causes=(SWAPPED_DRAWS,))
        if each.change == "other" and not each.causes
        else each
        for each in diff.networks
    )
    return replace(diff, networks=tuple(networks))


def trains_alike(first: Run, second: Run) -> bool:
    """The losses must also reach the same networks, as a leak may be zero during a warm-up."""

    def course(run: Run) -> object:
        flows, faults = (run.timeline.flows, run.timeline.faults) if run.timeline else ([], [])
        applied = sorted((each.network, each.applied) for each in flows if each.applied)
        kinds = sorted(each.kind for each in faults)
        return run.error, run.blind_notice, run.steps, len(run.refusals), kinds, applied

    networks = pair(first, second).values() if course(first) == course(second) else ()
    return bool(networks) and not any(each.first_doubt or other_effect(each) for each in networks)


def warnings_behind_the_crash(baseline: Baseline, program: Program) -> list[Finding]:
    """Those that the program gives if it is forgiven, and so gets past its error."""
    timeline = baseline.attempt(_Forgiven(program)).timeline if baseline.run.error else None
    return timeline.warnings if timeline else []


@dataclass
class _Forgiven:
    program: Program

    def run(self, settings: Settings) -> Run:
        return self.program.run(replace(settings, forgive=True))
