"""Gradients are clipped when there is nothing new in them, and the step takes them unclipped."""

from __future__ import annotations

from collections import Counter

from graphlab.remedies.phrases import quoted
from graphlab.rules.shared.phrases import beat
from graphlab.rules.shared.rule import Rule
from graphlab.rules.shared.training import network_of, optimizer_name, remember, warning
from graphlab.trace.findings import Finding
from graphlab.trace.light_events import ClippedInVain, RunEnded, StepTaken
from graphlab.wording import counted


class MisplacedClipping(Rule):
    kind = "misplaced-clipping"
    is_warning = True
    sign = "Gradients are clipped before the backward or after the step, so no step is limited"
    blames = "The clipping"
    rules_out = "clipping that limits no step"

    def __init__(self) -> None:
        self._first: dict[int, ClippedInVain] = {}
        self._counts: Counter[int] = Counter()
        self._has_clipped = False

    def could_report(self) -> bool:
        return self._has_clipped

    def on_step(self, event: StepTaken) -> None:
        self._has_clipped |= any(share.backward.was_measured for share in event.shares)

    def on_clipped_in_vain(self, event: ClippedInVain) -> None:
        if (line := id(event.place)) not in self._first:
            remember(self._first, line, event)
        self._counts[line] += 1

    def on_end(self, event: RunEnded) -> None:
        for line, clip in self._first.items():
            steps = self.counts.steps_of.get(clip.step.optimizer, 0)
            # One idle call in a long run may be the last of a stage that did clip.
            if self._counts[line] > 1 or steps <= 2:
                self.report(self._warning(clip, self._counts[line], steps))

    def _warning(self, clip: ClippedInVain, count: int, steps: int) -> Finding:
        step, what = clip.step, network_of(clip.parameters)
        found = (
            "only the gradient that a step had applied already" if clip.met_old else "no gradient"
        )
        unscale = (
            f" Call scaler.unscale_({step.optimizer.name or 'optimizer'}) just before it."
            if clip.backward.loss.is_scaled and step.optimizer
            else ""
        )
        return warning(
            self.kind,
            clip.place,
            f"In {count:,} of {counted(max(steps, count), 'step')},"
            f" {optimizer_name(step.optimizer)} applied a gradient that the clipping had missed.",
            ["Clipping changes what is in .grad at that moment, and sets no limit for later."],
            [
                beat("clipped", clip, f"found {found}"),
                beat("computed", clip.backward, f"gave {what} a new gradient"),
                beat("stepped", step, "applied it unclipped"),
            ],
            [
                f"Move {quoted(clip.place, 'the clipping')} to between"
                f" {quoted(clip.backward.place, 'the backward')} and"
                f" {quoted(step.place, 'the step')}.{unscale}"
            ],
            clip.parameters,
            count,
        )
