"""A step applied a gradient that an earlier step had applied."""

from __future__ import annotations

from collections import Counter

from graphlab.rules.shared.phrases import beat, quoted
from graphlab.rules.shared.rule import Rule
from graphlab.rules.shared.training import (
    counted,
    network_name,
    optimizer_name,
    parts_name,
    remember,
    warning,
)
from graphlab.trace.findings import Finding
from graphlab.trace.light_events import Optimizer, RunEnded, StepTaken


class StaleGradient(Rule):
    kind = "stale-gradient"
    is_warning = True
    sign = "A step applied a gradient that an earlier step had applied"
    blames = "The backward that added to it, or the step"
    rules_out = "stale gradients"
    needs_steps = True

    def __init__(self) -> None:
        self._first: dict[Optimizer | None, tuple[StepTaken, int]] = {}
        self._counts: Counter[Optimizer | None] = Counter()
        self._steps_by_hand = 0

    def on_step(self, event: StepTaken) -> None:
        optimizer = event.optimizer
        self._steps_by_hand += optimizer is None
        if event.again:
            if optimizer not in self._first:
                remember(self._first, optimizer, (event, self._steps(optimizer)))
            self._counts[optimizer] += 1

    def on_end(self, event: RunEnded) -> None:
        for first, number in self._first.values():
            self.report(self._warning(first, number))

    def _steps(self, optimizer: Optimizer | None) -> int:
        return optimizer.steps if optimizer else self._steps_by_hand

    def _warning(self, step: StepTaken, number: int) -> Finding:
        optimizer, count = step.optimizer, self._counts[step.optimizer]
        name, is_whole = optimizer_name(optimizer), step.again == step.applied
        what = network_name(step.again) if is_whole else parts_name(step.again)
        added = [each.backward for each in step.shares if each.parameters & step.again]
        adding = added[-1] if added else None
        story = [beat("applied", step.earlier, f"applied the gradient of {what}")]
        if adding is not None:
            story.append(beat("added", adding, "added to it, since nothing had cleared it"))
            cause = "backward() adds to .grad, and a step does not clear it."
            clear = (
                f"Call {optimizer.name}.zero_grad()"
                if optimizer and optimizer.name
                else "Clear the gradients"
            )
            advice = f"{clear} before {quoted(adding.place, 'the backward')}, once for each step."
            if not is_whole:
                advice += f" The other gradients are cleared, but not those of {what}."
        else:
            cause = "No backward and no zero_grad() came between the two steps."
            advice = (
                "Step once for each gradient. Check that this line names the optimizer that you"
                " mean, that it stands under the same condition as its backward, and that no"
                " parameter is in two optimizers."
            )
        story.append(beat("stale", step, f"applied it again, first in step {number:,}"))
        return warning(
            self.kind,
            (adding or step).place,
            f"In {count:,} of {counted(self._steps(optimizer), 'step')}, {name} applied a gradient"
            " that had already been applied.",
            [cause],
            story,
            [advice],
            step.again,
            count,
        )
