"""Trying the remedies of a program's fault, and keeping the patches that hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from graphlab.gradients.diffing import Baseline, Diff, NetworkChange
from graphlab.gradients.diffing.changes import A_TERM, SHIFTED_STREAM
from graphlab.gradients.diffing.patched import (
    SWAPPED_DRAWS,
    trains_alike,
    warnings_behind_the_crash,
    with_swapped_draws,
)
from graphlab.gradients.runs import DEFAULTS, Program, Refusal, Run, Settings
from graphlab.patches.edits import Way, patches_for
from graphlab.patches.source import Read, Unfit
from graphlab.patches.text import carried_over, old_line, unified_diff
from graphlab.trace.edits import CallOnClones, Edit, MoveAfter, Retain, StepInstead
from graphlab.trace.findings import Finding
from graphlab.trace.places import Place
from graphlab.trace.remedies import Remedy

MAX_RUNS = 60


class Editable(Program, Protocol):
    def edited(self, sources: dict[str, str]) -> Editable:
        """The same program, with other text in some of its files."""


@dataclass
class Patch:
    """Edits that were run, and held. It has several remedies if one fault hid another."""

    remedies: tuple[Remedy, ...]
    originals: dict[str, str]
    sources: dict[str, str]  # the new text of each file that it edits
    diff: Diff
    ways: tuple[Way, ...] = ()  # one for each remedy, while the search goes on

    @property
    def not_measured(self) -> str | None:
        """Why its gradients could not be compared with those of the program as written."""
        reason = self.diff.reason if self.diff.verdict == "no-baseline" else None
        return reason and reason.replace("BEFORE", "The program as written")

    @property
    def warnings(self) -> list[Finding]:
        """Those that the program had already, and still has."""
        return _faults(self.diff.run)

    @property
    def title(self) -> str:
        first, *rest = dict.fromkeys(remedy.title for remedy in self.remedies)
        return "; ".join((first, *(title[0].lower() + title[1:] for title in rest)))

    def unified(self, label: Callable[[str], str] = str) -> str:
        """The edits as a unified diff, with each file under its `label`."""
        return "".join(
            unified_diff(label(file), self.originals[file], text)
            for file, text in self.sources.items()
        )


@dataclass
class Outcome:
    run: Run  # of the program as written
    fault: Finding | None = None
    patches: list[Patch] = field(default_factory=list)
    rejected: dict[str, str] = field(default_factory=dict)  # a remedy's title, and why it failed
    refusals: list[Refusal] = field(default_factory=list)  # of all runs, by the lines as they are

    @property
    def is_clear(self) -> bool:
        """Whether training was watched, for as long as it was meant to be, and showed no fault."""
        run = self.run
        is_spoiled = self.fault or run.error or run.final_refusal or run.blind_notice
        return not is_spoiled and bool(run.timeline and run.timeline.backward_count)


def find_patches(
    program: Editable,
    read: Read,
    progress: Callable[[str], None] = lambda _: None,
    settings: Settings = DEFAULTS,
    in_kernel: bool = False,
) -> Outcome:
    """Run `program`, and then each edit that its first fault suggests. No file is written."""
    progress("Running the program as it is")
    baseline = Baseline(program, settings)
    outcome = Outcome(baseline.run, refusals=[*baseline.run.refusals])
    faults = _faults(baseline.run)
    # A warning with no edits need not stand in the way of one that has some.
    mendable = (each for each in faults if each in baseline.run.findings or _remedies(each))
    outcome.fault = next(mendable, faults[0] if faults else None)
    if outcome.fault is not None:
        _Search(program, read, progress, baseline, outcome, in_kernel).try_all(outcome.fault)
    return outcome


@dataclass
class _Attempt:
    remedies: tuple[Remedy, ...]
    sources: dict[str, str]
    mended: tuple[object, ...]  # the faults that these remedies were for
    ways: tuple[Way, ...] = ()
    losses: tuple[tuple[object, tuple[str, ...]], ...] = ()  # backward lines, and whose they are


@dataclass
class _Search:
    program: Editable
    read: Read
    progress: Callable[[str], None]
    baseline: Baseline
    outcome: Outcome
    in_kernel: bool
    seen: list[dict[str, str]] = field(default_factory=list)

    def try_all(self, fault: Finding) -> None:
        patches, rejected = self.outcome.patches, self.outcome.rejected
        for remedy in _remedies(fault):
            if remedy.is_fallback and patches:
                continue
            result = self._follow(_Attempt((), {}, ()), fault, remedy)
            if isinstance(result, Patch):
                patches.append(result)
                rejected.pop(remedy.title, None)
            elif result or not remedy.is_fallback:
                rejected.setdefault(remedy.title, result or "The code has no place for this edit.")
        found, patches[:] = sorted(patches, key=lambda each: each.not_measured is not None), []
        for patch in found:
            patch = self._pruned(patch)
            if all(patch.sources != each.sources for each in patches):
                patches.append(replace(patch, ways=()))

    def _follow(self, so_far: _Attempt, fault: Finding, remedy: Remedy) -> Patch | str | None:
        """The first way of making a remedy that holds; or why the first failed, if there is one."""
        mended = (*so_far.mended, self._identity(fault, so_far.sources))
        reason = None
        try:
            ways = list(
                patches_for(remedy, lambda f: so_far.sources.get(f) or self.read(f), self.in_kernel)
            )
        except Unfit as why:
            return str(why)
        loss = fault.failed and self._lines(fault.failed, so_far.sources), remedy.trains
        for way in ways:
            attempt = _Attempt(
                (*so_far.remedies, remedy),
                so_far.sources | way.texts,
                mended,
                (*so_far.ways, way),
                (*so_far.losses, loss),
            )
            if attempt.sources in self.seen:
                continue
            if len(self.seen) >= MAX_RUNS:
                return reason or f"It was not tried, as {MAX_RUNS} edits had been run already."
            self.seen.append(attempt.sources)
            self.progress(f"Trying edit {len(self.seen)}: {remedy.title}")
            result = self._judge(attempt, fault)
            if isinstance(result, Patch):
                return result
            reason = reason or result
        return reason

    def _judge(self, attempt: _Attempt, fault: Finding) -> Patch | str:
        edited = self.program.edited(attempt.sources)
        run = self.baseline.attempt(edited)
        refusals = [
            replace(each, place=self._unedited(each.place, attempt.sources))
            for each in run.refusals
        ]
        self.outcome.refusals += refusals
        known = {self._identity(each, {}) for each in _faults(self.baseline.run)}
        tolerated = known.difference(attempt.mended)
        left = [
            each
            for each in _faults(run)
            if each in run.findings or self._identity(each, attempt.sources) not in tolerated
        ]
        # A warning with no remedy, such as an unused layer, need not keep a crash from its patch.
        left = [
            each
            for each in left
            if each in run.findings
            or _remedies(each)
            or self._identity(each, attempt.sources) not in self._waiting
        ]
        if left:
            return self._go_on(attempt, fault, left)
        if run.blind_notice:
            return f"It could not be checked. {run.blind_notice}"
        if not run.error and self.baseline.is_cut_off(run):
            return "It could not be checked, as the run ended before each network had made a step."
        if not self.baseline.got_past(run):
            error = (run.error or "It stops before the fault.").partition("\n")[0]
            if len(refusals) > len(self.baseline.run.refusals):
                return f"It could not be checked, as a call was refused. Then came this: {error}"
            return error if run.timed_out or not run.error else f"It raises {error}"
        diff = self._diff(edited, run, attempt.remedies)
        # An optimizer that was stepped in another's place is meant to lose those steps.
        is_redirected = any(_has(remedy, StepInstead) for remedy in attempt.remedies)
        if diff.lost and not is_redirected:
            return f"It runs, but {', '.join(diff.lost[:3])} no longer gets a gradient."
        if diff.verdict == "no-baseline" and any(each.changes_only for each in attempt.remedies):
            return (
                "It runs, but only a measurement can tell whether it is right, and there is none."
            )
        for network in diff.networks:
            if self._loses_its_own(network, attempt):
                return (
                    f"It runs, but takes its own loss, or a term of it, away from {network.name}."
                )
            if not any(_allows(remedy, network) for remedy in attempt.remedies):
                return (
                    f"It runs, but changes more than it should. {network.name}: {network.sentence}."
                )
        originals = {file: self.read(file) for file in attempt.sources}
        patch = Patch(attempt.remedies, originals, attempt.sources, diff, attempt.ways)
        # Two lines may each keep a graph. A patch for the first is still worth having alone.
        mendable = [each for each in _faults(run) if _remedies(each)]
        further = self._go_on(attempt, fault, mendable) if mendable else None
        return further if isinstance(further, Patch) else patch

    def _diff(self, edited: Editable, run: Run, remedies: tuple[Remedy, ...]) -> Diff:
        diff = self.baseline.diff(edited, run)
        may_swap = any("random" in remedy.allows for remedy in remedies)
        return with_swapped_draws(diff, self.baseline.run) if may_swap else diff

    @cached_property
    def _waiting(self) -> set[object]:
        """The warnings that the crash has hidden."""
        hidden = warnings_behind_the_crash(self.baseline, self.program)
        return {self._identity(each, {}) for each in hidden}

    def _loses_its_own(self, network: NetworkChange, attempt: _Attempt) -> bool:
        """Mending a leak drops a whole backward from a network, and one that is another's."""
        if network.change != "dropped":
            return False
        if A_TERM in network.causes and any(networks for _, networks in attempt.losses):
            return True
        dropped = [self._lines(place, {}) for place in network.places]
        return any(lines in dropped and _is_among(network, own) for lines, own in attempt.losses)

    def _pruned(self, patch: Patch) -> Patch:
        """The patch without each part that makes no difference to its run."""
        parts = [(way, part) for way in patch.ways for part in way.parts]
        sources, run, needed = patch.sources, patch.diff.run, [way for way, _ in parts]
        for way, part in parts:
            if len(needed) < 2 or len(self.seen) >= MAX_RUNS:
                break
            merged = {
                file: carried_over(way.texts.get(file, text), text, sources.get(file, text))
                for file, text in way.without(part).items()
            }
            fewer = sources | {file: text for file, text in merged.items() if text is not None}
            if None in merged.values() or fewer in self.seen:
                continue
            self.seen.append(fewer)
            self.progress(f"Trying edit {len(self.seen)}: an earlier one, with a part left out")
            trial = self.baseline.attempt(self.program.edited(fewer))
            if trains_alike(patch.diff.run, trial):
                sources, run = fewer, trial
                needed.remove(way)
        if run is patch.diff.run:
            return patch
        sources = {file: text for file, text in sources.items() if text != patch.originals[file]}
        diff = self._diff(self.program.edited(sources), run, patch.remedies)
        if (diff.verdict, diff.changes, diff.lost) != (patch.diff.verdict, patch.diff.changes, ()):
            return patch
        pairs = zip(patch.remedies, patch.ways, strict=True)
        remedies = tuple(remedy for remedy, way in pairs if way in needed or not way.parts)
        return Patch(remedies, {file: patch.originals[file] for file in sources}, sources, diff)

    def _go_on(self, attempt: _Attempt, fault: Finding, left: list[Finding]) -> Patch | str:
        """The edit may have mended one fault and uncovered the next."""
        following = left[0]
        reason = f"It leaves a {following.kind}: {following.headline}"
        is_back = any(self._identity(each, attempt.sources) in attempt.mended for each in left)
        # Keeping a graph alive past a step, or hiding a write, only changes the fault's form.
        kinds = fault.kind, following.kind
        is_retained = _has(attempt.remedies[-1], Retain)
        is_disguised = is_retained and kinds == ("graph-freed", "modified-in-place")
        # So does freeing a compiled graph that a later backward needs.
        is_disguised |= kinds == ("donated-buffer", "graph-freed")
        if is_back or is_disguised or not attempt.remedies[-1].may_go_on:
            return reason
        for remedy in _in_keeping(_remedies(following), attempt.remedies):
            if isinstance(result := self._follow(attempt, following, remedy), Patch):
                return result
        return reason

    def _identity(self, fault: Finding, sources: dict[str, str]) -> object:
        """What stays the same about a fault when other lines are edited."""
        places = (
            self._unedited(each, sources) for each in (fault.saved, fault.culprit, fault.failed)
        )
        lines = [place and place.key for place in places]
        edits = (edit for each in fault.remedies for edit in each.edits)
        layers = {module.path for edit in edits if (module := getattr(edit, "module", None))}
        return fault.kind, fault.tensor and fault.tensor.name, *lines, frozenset(layers)

    def _lines(self, place: Place, sources: dict[str, str]) -> object:
        """A line and its callers, as they are numbered without the edits."""
        return [
            (each.file, old_line(self.read(each.file), sources[each.file], each.line))
            if each.file in sources
            else each.key
            for each in place.chain
        ]

    def _unedited(self, place: Place | None, sources: dict[str, str]) -> Place | None:
        if place is None or place.file not in sources:
            return place
        return replace(place, line=old_line(self.read(place.file), sources[place.file], place.line))


def _allows(remedy: Remedy, network: NetworkChange) -> bool:
    words = {network.change}
    if network.step and network.step > 1:
        words.add("later")
    if SHIFTED_STREAM in network.causes or SWAPPED_DRAWS in network.causes:
        words.add("random")
    is_meant = not remedy.changes_only or _is_among(network, remedy.changes_only)
    # A forward that is moved or run on clones updates running statistics accordingly.
    may_count = bool(remedy.allows) or _has(remedy, CallOnClones, MoveAfter)
    is_same = network.change == "same" or (network.effect == "buffers" and may_count)
    return is_same or (is_meant and not words.isdisjoint(remedy.allows))


def _has(remedy: Remedy, *kinds: type[Edit]) -> bool:
    return any(isinstance(edit, kinds) for edit in remedy.edits)


def _is_among(network: NetworkChange, names: tuple[str, ...]) -> bool:
    return f"{network.name}.".startswith(tuple(f"{name}." for name in names))


def _faults(run: Run) -> list[Finding]:
    return run.timeline.faults if run.timeline else []


def _remedies(fault: Finding) -> list[Remedy]:
    return [remedy for remedy in fault.remedies if remedy.edits]


def _in_keeping(remedies: list[Remedy], chosen: tuple[Remedy, ...]) -> Iterator[Remedy]:
    """A patch that has chosen simultaneous updates for one pair of networks keeps to them."""
    titles = {remedy.title for remedy in chosen}
    same = [remedy for remedy in remedies if remedy.title in titles]
    yield from same or remedies
    yield from (remedy for remedy in remedies if same and remedy.is_fallback)
