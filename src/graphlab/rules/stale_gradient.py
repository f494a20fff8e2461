"""A step applied a gradient that an earlier step had applied."""

from __future__ import annotations

from collections import Counter

from graphlab.remedies.phrases import quoted
from graphlab.rules.shared.phrases import beat
from graphlab.rules.shared.rule import Rule
from graphlab.rules.shared.training import (
    group_among,
    network_of,
    optimizer_name,
    parts_name,
    remember,
    warning,
)
from graphlab.trace.edits import Edit, ZeroAfter, ZeroBefore
from graphlab.trace.findings import Finding
from graphlab.trace.light_events import Optimizer, RunEnded, StepTaken
from graphlab.trace.places import Place
from graphlab.trace.remedies import ANY_CHANGE, Remedy
from graphlab.wording import counted


class StaleGradient(Rule):
    kind = "stale-gradient"
    is_warning = True
    sign = "A step applied a gradient that an earlier step had applied"
    blames = "The backward that added to it, or the step"
    rules_out = "stale gradients"
    needs_steps = 2

    def __init__(self) -> None:
        self._first: dict[Optimizer | None, tuple[StepTaken, int]] = {}
        self._counts: Counter[Optimizer | None] = Counter()
        self._by_hand = 0  # the number of the latest stale update by hand

    def on_step(self, event: StepTaken) -> None:
        optimizer = event.optimizer
        if event.again and not (event.continues and self._by_hand == self._steps(None)):
            if optimizer is None:
                self._by_hand = self._steps(None)
            if optimizer not in self._first:
                remember(self._first, optimizer, (event, self._steps(optimizer)))
            self._counts[optimizer] += 1

    def on_end(self, event: RunEnded) -> None:
        for first, number in self._first.values():
            self.report(self._warning(first, number))

    def _steps(self, optimizer: Optimizer | None) -> int:
        return self.counts.steps_of.get(optimizer, 0)

    def _warning(self, step: StepTaken, number: int) -> Finding:
        optimizer, count = step.optimizer, self._counts[step.optimizer]
        name, is_whole = optimizer_name(optimizer), step.again == step.applied
        what = network_of(step.again) if is_whole else parts_name(step.again)
        added = [each.backward for each in step.shares if each.parameters & step.again]
        adding = added[-1] if added else None
        first = _first_of_its_own(step)
        story = [beat("applied", step.earlier, f"applied the gradient of {what}")]
        if adding is not None:
            story.append(beat("added", adding, "added to it, since nothing had cleared it"))
            cause = "backward() adds to .grad, and a step does not clear it."
            clear = (
                f"Call {optimizer.name}.zero_grad()"
                if optimizer and optimizer.name
                else "Clear the gradients"
            )
            when = f"before {quoted(first, 'the backward')}" if first else "right after the step"
            advice = f"{clear} {when}, once for each step."
            if count == number == 1 < self._steps(optimizer):
                cause = f"It was left in .grad by the training before the first step of {name}."
                advice = f"{clear} once, before this stage of the training begins."
            elif not is_whole:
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
            _remedies(step, advice),
            step=number,
        )


def _first_of_its_own(step: StepTaken) -> Place | None:
    """The backward before which to clear. None if it runs several times for one step.

    What another network's loss left behind comes earlier still, and is to be cleared too.
    """
    shares = [each for each in step.shares if each.parameters & step.again]
    own = [each for each in shares if each.backward.fed <= step.applied] or shares[-1:]
    calls = sum(each.calls for each in shares if own and each.backward.loss is own[0].backward.loss)
    return own[0].backward.place if calls == 1 else None


def _remedies(step: StepTaken, advice: str) -> list[Remedy]:
    if not (step.place and any(each.parameters & step.again for each in step.shares)):
        return []
    ways: list[Edit] = [ZeroAfter(step.place)] if step.optimizer else []
    if first := _first_of_its_own(step):
        stale = group_among(step.again, step.applied)
        ways.insert(0, ZeroBefore(first, stale.tensors, stale.networks))
        if step.optimizer and step.optimizer.name:
            ways.insert(0, ZeroBefore(first, networks=(step.optimizer.name,)))
    title = "Clear the gradients once for each step"
    return [
        Remedy(title, "" if index else advice, (edit,), ANY_CHANGE, is_fallback=index > 0)
        for index, edit in enumerate(ways)
    ]
