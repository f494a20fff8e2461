"""A backward's whole gradient was cleared before any step used it."""

from __future__ import annotations

from dataclasses import dataclass

from graphlab.remedies.phrases import quoted
from graphlab.rules.shared.phrases import beat
from graphlab.rules.shared.rule import Rule
from graphlab.rules.shared.training import (
    loss_name,
    network_of,
    optimizer_name,
    remember,
    warning,
)
from graphlab.trace.edits import Edit, MoveBefore, Remove, ZeroAfter
from graphlab.trace.findings import Finding
from graphlab.trace.light_events import GradientsCleared, Loss, RunEnded, Share, StepTaken
from graphlab.trace.places import Place
from graphlab.trace.remedies import ANY_CHANGE, Remedy
from graphlab.wording import counted

_STEPS_IN_A_ROW = 8  # that each lose a batch, which skipping now and then does not explain


@dataclass
class _Losses:
    """The gradients of one loss that one line cleared, with the first as their example."""

    share: Share
    cleared: GradientsCleared
    first_at: int  # how many steps had been taken
    last_at: int = 0
    calls: int = 0
    measured: int = 0  # how many of those had been clipped
    rounds: int = 0  # how many steps it has lost something before
    in_a_row: int = 0
    most_in_a_row: int = 0
    are_skips: bool = True  # each time, a later call of this loss took the place of what was lost
    empty_step: StepTaken | None = None  # a step that then found no gradient
    empty_steps: int = 0
    last_round: int = -1

    def settle(self, step: StepTaken, earlier_steps: int) -> None:
        """`step` is the first to train these parameters since a gradient was lost."""
        backward = self.share.backward
        calls = {b: n for b, _, n in step.shares if b.loss is backward.loss}.values()
        # Amid an accumulation, only a branch on the way to the step drops batches on purpose.
        is_branch = _lies_between(backward.place, self.cleared.place, step.place)
        self.are_skips &= sum(calls) == 1 or (is_branch and bool(calls))
        self.in_a_row = self.in_a_row + 1 if earlier_steps == self.last_round + 1 else 1
        self.most_in_a_row = max(self.most_in_a_row, self.in_a_row)
        self.rounds, self.last_round = self.rounds + 1, earlier_steps


class LostGradient(Rule):
    kind = "lost-gradient"
    is_warning = True
    sign = "A backward's whole gradient was cleared before any step used it"
    blames = "The `zero_grad`"
    rules_out = "lost gradients"
    needs_steps = 1

    def __init__(self) -> None:
        self._losses: dict[tuple[Loss, int], _Losses] = {}
        self._applied: dict[Loss, bool] = {}  # True if by one of torch's optimizers
        self._unsettled: dict[int, _Losses] = {}  # whose parameters have not been stepped since

    def on_zero_grad(self, event: GradientsCleared) -> None:
        for share in event.shares:
            backward = share.backward
            if backward.was_applied or backward.was_read:
                continue
            if not any(each.optimizers or each.was_updated for each in backward.waiting):
                losses = self._losses_of(share, event)
                remember(self._unsettled, id(losses), losses)
                losses.calls += share.calls
                losses.measured += share.calls * backward.was_measured

    def on_step(self, event: StepTaken) -> None:
        is_torchs = event.optimizer is not None and event.optimizer.is_torchs
        for backward, _, _ in event.shares:
            remember(self._applied, backward.loss, self._applied.get(backward.loss, is_torchs))
        for losses in [*self._unsettled.values()]:
            if not event.applied.isdisjoint(losses.share.parameters):
                del self._unsettled[id(losses)]
                losses.settle(event, self.counts.steps_of[event.optimizer] - event.times)
        if event.wiped and not event.applied:
            cleared = event.wiped[-1]
            losses = self._losses_of(cleared.shares[-1], cleared)
            losses.empty_step = losses.empty_step or event
            losses.empty_steps += 1

    def on_end(self, event: RunEnded) -> None:
        faults = [losses for losses in self._losses.values() if self._is_fault(losses)]
        told: set[object] = set()
        for losses in sorted(faults, key=lambda each: each.empty_step is None):
            causes = {losses.share.backward.loss, id(losses.cleared.place)}
            if told.isdisjoint(causes):
                self.report(self._warning(losses))
            told |= causes

    def _losses_of(self, share: Share, cleared: GradientsCleared) -> _Losses:
        key = share.backward.loss, id(cleared.place)
        if key not in self._losses:
            remember(self._losses, key, _Losses(share, cleared, self.counts.steps))
        self._losses[key].last_at = self.counts.steps
        return self._losses[key]

    def _is_fault(self, losses: _Losses) -> bool:
        backward, parameters, _ = losses.share
        is_trained = any(each.was_updated for each in parameters)
        if losses.empty_step:
            # A network that only waits its turn is also cleared of another's leftovers.
            return not (backward.was_applied and is_trained)
        if backward.was_read or not is_trained or _trains_nothing_here(losses.share):
            return False
        # Hooks can pass a gradient on only to another backward, or to code that works on `.grad`.
        loss = backward.loss
        if loss.is_hooked and (loss.is_handled or not self._applied.get(loss)):
            return False
        if all(each.was_supplied for each in parameters):
            return False  # the steps take what the program has collected in some other way
        if losses.measured == losses.calls < self.counts.calls_of.get(backward.loss, 0) / 2:
            return False  # a program may skip a step whose gradient is too large
        if self.counts.steps == 1:
            return losses.first_at == 0
        if backward.loss in self._applied:
            return losses.last_at > 0 and not self._only_skips(losses)  # nor is it a warm-up
        # A probe now and then is no loss of the training's.
        steps = losses.last_at - losses.first_at
        return steps > 0 and losses.calls > steps / 4 + 1

    def _only_skips(self, losses: _Losses) -> bool:
        """A bad batch is dropped now and then. A broken accumulation loses some in each step."""
        owners = {owner for each in losses.share.parameters for owner in each.optimizers}
        steps_of = self.counts.steps_of
        steps = max((steps_of.get(each, 0) for each in owners), default=0) or steps_of.get(None, 0)
        is_regular = losses.rounds >= 0.75 * steps or losses.most_in_a_row >= _STEPS_IN_A_ROW
        return losses.are_skips and not is_regular

    def _warning(self, losses: _Losses) -> Finding:
        (backward, parameters, _), step = losses.share, losses.empty_step
        count = losses.empty_steps or losses.calls
        calls = counted(self.counts.calls_of.get(backward.loss, count), "backward call")
        clearing = quoted(losses.cleared.place, "the line that clears it")
        story = [
            beat("computed", backward, f"left a gradient in {network_of(parameters)}"),
            beat("cleared", losses.cleared, "threw it away before any step"),
        ]
        if step is not None:
            story.append(beat("stepped", step, "had no gradient to apply"))
            note = f"So {optimizer_name(step.optimizer)} had nothing to learn from."
            advice = f"Move {clearing} before the backward, or after the step."
        else:
            note = "The steps saw only the gradients that were computed after that."
            advice = (
                f"Take {clearing} away from here, and clear the gradients only right after a step."
                " If this backward is not meant to train anything, use torch.autograd.grad, which"
                " leaves .grad alone."
            )
        return warning(
            self.kind,
            losses.cleared.place,
            f"The gradient of {loss_name(backward.loss)} was cleared before any step used it, in"
            f" {count:,} of {calls}.",
            [note],
            story,
            [advice],
            parameters,
            count,
            _remedies(losses, advice, self.counts.calls_of.get(backward.loss, count)),
        )


def _lies_between(*places: Place | None) -> bool:
    """Whether some function has these calls, or their callers, in this order."""
    first, middle, last = (
        {(line.file, line.function): line.line for line in place.chain} if place else {}
        for place in places
    )
    shared = first.keys() & middle.keys() & last.keys()
    return any(first[each] < middle[each] < last[each] for each in shared)


def _trains_nothing_here(share: Share) -> bool:
    """It probes a network in eval mode, or it is cut off from the one that it should train."""
    paths = share.backward.paths
    if paths is None:
        return False
    kept_out = (parameter for _, behind in paths.cuts for parameter in behind)
    return share.parameters <= paths.in_eval_mode or any(
        each.optimizers and not (each.was_fed or each.was_updated) for each in kept_out
    )


def _remedies(losses: _Losses, advice: str, all_calls: int) -> list[Remedy]:
    """Another line may clear the gradients at the right time already. If not, this one moves."""
    (backward, parameters, calls), cleared = losses.share, losses.cleared.place
    steps = [each.last_step for one in parameters for each in one.optimizers if each.last_step]
    if not (cleared and backward.place and steps and steps[0].place):
        return []
    # An exit before the step is the way to accumulate if it is taken often, and else skips a batch.
    may_skip = calls == 1 if losses.empty_step else losses.calls < all_calls / 3
    span = (backward.place, steps[0].place) if may_skip else ()
    remove = Remove(cleared, "zero_grad", span)
    moves: list[tuple[Edit, ...]] = [(remove, ZeroAfter(steps[0].place))]
    if losses.empty_step and calls == 1:
        moves.insert(0, (MoveBefore(cleared, backward.place),))
    title = "Clear the gradients only once they have been applied"
    return [
        Remedy(title, advice, (remove,), ANY_CHANGE, may_go_on=False),
        *(Remedy(title, "", edits, ANY_CHANGE, is_fallback=True) for edits in moves),
    ]
