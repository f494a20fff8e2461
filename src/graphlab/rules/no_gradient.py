"""An optimizer's unfrozen parameter gets no gradient."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from graphlab.remedies.cuts import for_cut
from graphlab.remedies.phrases import where
from graphlab.rules.no_grad_path import cut_advice, cut_beat
from graphlab.rules.shared.phrases import beat
from graphlab.rules.shared.rule import Rule
from graphlab.rules.shared.training import (
    made_at,
    optimizer_name,
    parts_name,
    remember,
    warning,
    were_replaced,
)
from graphlab.trace.events import Cut, Op
from graphlab.trace.findings import Beat, Finding
from graphlab.trace.light_events import (
    BackwardRan,
    Optimizer,
    Parameter,
    Paths,
    RunEnded,
    StepTaken,
)
from graphlab.wording import counted

_NO_GRAD = ("no_grad", "inference")
_STEPS_TO_CALL_IT_UNUSED = 3
_STEPS_TO_CALL_IT_CUT_OFF = 8  # in a row, for a parameter that did get gradients before


@dataclass(slots=True)
class _Idleness:
    first: StepTaken
    number: int  # of that step
    steps: int = 0
    in_a_row: int = 0
    last: int = 0
    cut_off: tuple[Cut, StepTaken, int] | None = None  # late in the run: how, and in which step


@dataclass(slots=True)
class _Steps:
    first: StepTaken
    count: int = 0
    idle: dict[Parameter, _Idleness] = field(default_factory=dict)


class NoGradient(Rule):
    kind = "no-gradient"
    is_warning = True
    sign = "An optimizer's unfrozen parameter gets no gradient"
    blames = "The line that cut the graph; if nothing used the parameter, the line that made it"
    rules_out = "parameters with no gradient"
    needs_steps = 1
    needs_optimizers = 1

    def __init__(self) -> None:
        self._optimizers: dict[Optimizer, _Steps] = {}
        self._backwards: dict[Paths | None, BackwardRan] = {}  # the first of each
        self._latest: dict[Paths | None, int] = {}  # the time of the last

    def on_backward(self, event: BackwardRan) -> None:
        if event.paths not in self._backwards:
            remember(self._backwards, event.paths, event)
            remember(self._latest, event.paths, 0)
        self._latest[event.paths] = event.time

    def on_step(self, event: StepTaken) -> None:
        if event.optimizer is None:
            return
        if event.optimizer not in self._optimizers:
            remember(self._optimizers, event.optimizer, _Steps(event))
        steps = self._optimizers[event.optimizer]
        steps.count += event.times
        for parameter in event.idle:
            idle = steps.idle.get(parameter)
            if idle is None:
                idle = steps.idle[parameter] = _Idleness(event, steps.count)
            idle.in_a_row = idle.in_a_row + 1 if idle.last == steps.count - 1 else 1
            idle.steps, idle.last = idle.steps + 1, steps.count
            is_due = idle.in_a_row == _STEPS_TO_CALL_IT_CUT_OFF and not idle.cut_off
            if is_due and parameter.was_fed and (cut := self._late_cut(parameter, event)):
                idle.cut_off = cut, event, steps.count - idle.in_a_row + 1

    def on_end(self, event: RunEnded) -> None:
        fed = {each for backward in self._backwards.values() for each in backward.fed}
        strays = [each for each in fed if each.is_weight and not each.optimizers]
        # Steps with no forward at all are no training, as when a schedule is plotted.
        has_forward = any(isinstance(each, Op) and each.nodes for each in self.timeline.events)
        longest = max(self.counts.steps_of.values(), default=0)
        for optimizer, steps in self._optimizers.items() if self._backwards or has_forward else ():
            is_fleeting = steps.count < _STEPS_TO_CALL_IT_UNUSED <= longest
            by_cut: dict[int, tuple[Cut, list[Parameter]]] = {}
            unused = []
            for parameter, idle in steps.idle.items():
                if is_fleeting and parameter.node.module is None:
                    continue  # a running average, whose every new value is given an optimizer
                is_never = not (parameter.was_fed or parameter.was_updated)
                cut = idle.cut_off[0] if idle.cut_off else None
                if is_never or self._is_left_behind(parameter, steps):
                    cut = self._cut(parameter, is_never)
                if cut is not None:
                    by_cut.setdefault(id(cut.place), (cut, []))[1].append(parameter)
                elif is_never and idle.steps >= _STEPS_TO_CALL_IT_UNUSED:
                    unused.append(parameter)
            for cut, parameters in by_cut.values():
                self.report(self._warning(optimizer, parameters, cut))
            explained = {*were_replaced(unused, strays), *_waiting_experts(unused, steps)}
            if unused := [each for each in unused if each not in explained]:
                self.report(self._warning(optimizer, unused, None))
            for cut, parameters in self._flattened(optimizer):
                self.report(self._flat_warning(optimizer, parameters, cut))

    def _is_left_behind(self, parameter: Parameter, steps: _Steps) -> bool:
        """It was trained in an earlier stage, and has had no gradient in this one."""
        times = (
            self._latest.get(paths, 0)
            for paths, each in self._backwards.items()
            if parameter in each.fed
        )
        is_always_idle = steps.idle[parameter].steps == steps.count >= _STEPS_TO_CALL_IT_UNUSED
        return is_always_idle and 0 < max(times, default=0) < steps.first.time

    def _flattened(self, optimizer: Optimizer) -> Iterator[tuple[Cut, list[Parameter]]]:
        """The parameters to which every loss gave a gradient of zeros, by the line that does it."""
        flats = [pair for paths in self._backwards if paths for pair in paths.flats]
        told: set[Parameter] = set()
        for paths, backward in self._backwards.items() if flats else ():
            told |= backward.fed.difference(
                *(behind for _, behind in (paths.flats if paths else ()))
            )
        for cut, behind in flats:
            if parameters := [*(behind & optimizer.parameters - told)]:
                told |= behind
                yield cut, parameters

    def _flat_warning(self, optimizer: Optimizer, parameters: list[Parameter], cut: Cut) -> Finding:
        steps = self._optimizers[optimizer]
        return warning(
            self.kind,
            cut.place,
            f"{parts_name(parameters)} got only zero gradients in {counted(steps.count, 'step')}.",
            [f"Every path from it to the loss goes through {cut.action}, whose slope is zero."],
            [
                beat("cut", cut, f"{cut.action} passes on zeros"),
                beat("stepped", steps.first, "had only zeros for it"),
            ],
            [f"To let the gradient through, write x + (x.{cut.action}() - x).detach()."],
            parameters,
            steps.count,
        )

    def _cut(self, parameter: Parameter, may_be_no_grad: bool) -> Cut | None:
        cuts = [
            cut
            for paths in self._backwards
            if paths
            for cut, behind in paths.cuts
            if parameter in behind and (may_be_no_grad or cut.how not in _NO_GRAD)
        ]
        # A second pass under no_grad is usually meant, as for a target.
        return min(cuts, key=lambda cut: cut.how in _NO_GRAD, default=None)

    def _late_cut(self, parameter: Parameter, step: StepTaken) -> Cut | None:
        """A cut that now keeps from `parameter` a loss which used to train it."""
        for backward, _, _ in step.shares:
            earlier = (each for each in self._backwards.values() if each.loss is backward.loss)
            if backward.paths and any(parameter in each.fed for each in earlier):
                for cut, behind in backward.paths.cuts:
                    if parameter in behind and cut.how != "discrete":
                        return cut
        return None

    def _warning(
        self, optimizer: Optimizer, parameters: list[Parameter], cut: Cut | None
    ) -> Finding:
        steps = self._optimizers[optimizer]
        idle, what, name = (
            steps.idle[parameters[0]],
            parts_name(parameters),
            optimizer_name(optimizer),
        )
        step, since = idle.cut_off[1:] if idle.cut_off else (idle.first, idle.number)
        stepped = beat(
            "stepped",
            step,
            f"had no gradient for it{f', from step {since:,} on' if since > 1 else ''}",
        )
        freeze = "If it is not meant to learn, freeze it with requires_grad_(False)."
        is_any_fed = any(each.optimizers for ran in self._backwards.values() for each in ran.fed)
        if cut is not None:
            culprit, story = cut.place, [cut_beat(cut), stepped]
            note = f"The graph is cut on its way to the loss, so {name} cannot train it."
            advice = cut_advice(cut)
        elif not self.timeline.backward_count:
            culprit, story = step.place, [stepped]
            note, advice = "No backward ran.", "Call backward() on the loss before the step."
        else:
            made = made_at(parameters, optimizer.parameters.difference(parameters))
            culprit = made or step.place
            story = [Beat("made", made, None, f"made {what}"), stepped] if made else [stepped]
            note = f"{name} holds it, but no backward reached it."
            advice = "Check that the forward calls it, and that its result is part of the loss."
        return warning(
            self.kind,
            culprit,
            f"{what} got no gradient in {idle.steps:,} of {counted(steps.count, 'step')}.",
            [note],
            story,
            [advice, freeze],
            parameters,
            idle.steps,
            for_cut(cut, is_total=not is_any_fed) if cut and self._is_lone(cut, parameters) else (),
            step=since,
        )

    def _is_lone(self, cut: Cut, parameters: list[Parameter]) -> bool:
        """Mending one of two like cuts would end the warning, and leave the other's term out."""
        return not any(
            (other.how, other.via) == (cut.how, cut.via) and where(other.place) != where(cut.place)
            for paths in filter(None, self._backwards)
            for other, behind in paths.cuts
            if not behind.isdisjoint(parameters)
        )


def _waiting_experts(unused: list[Parameter], steps: _Steps) -> list[Parameter]:
    """Those made by the same line as parameters that get a gradient only now and then."""
    routed = {id(each.made) for each in steps.idle if each.was_fed and each.made}
    return [each for each in unused if id(each.made) in routed]
