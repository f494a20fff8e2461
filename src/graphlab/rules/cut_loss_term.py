"""A term of a loss trains nothing, although it was computed from what the loss trains."""

from __future__ import annotations

from graphlab.remedies.cuts import for_cut
from graphlab.rules.no_grad_path import cut_advice, cut_beat
from graphlab.rules.shared.phrases import beat
from graphlab.rules.shared.rule import Rule
from graphlab.rules.shared.training import loss_name, parts_name, remember, warning
from graphlab.trace.findings import Finding
from graphlab.trace.light_events import (
    BackwardRan,
    CutTerm,
    Loss,
    Parameter,
    Parameters,
    RunEnded,
    StepTaken,
)


class CutLossTerm(Rule):
    kind = "cut-loss-term"
    is_warning = True
    is_counted = False
    sign = "A term of a loss cannot train the weights that it was computed from"
    blames = "The line that cut the term's graph"
    rules_out = "terms of a loss that train nothing"

    def __init__(self) -> None:
        self._applied: dict[Loss, Parameters] = {}  # where a step has used its gradient
        self._sums: dict[Loss, None] = {}  # those with several terms
        self._idle: set[Parameter] = set()
        self._in_eval_mode: dict[Loss, Parameters] = {}

    def could_report(self) -> bool:
        return not self._sums.keys().isdisjoint(self._applied)

    def on_backward(self, event: BackwardRan) -> None:
        if event.paths and len(event.paths.terms) > 1:
            remember(self._sums, event.loss, None)
        if event.paths and event.paths.in_eval_mode:
            remember(self._in_eval_mode, event.loss, event.paths.in_eval_mode)

    def on_step(self, event: StepTaken) -> None:
        self._idle |= event.idle
        for backward, parameters, _ in event.shares:
            applied = self._applied.get(backward.loss, frozenset())
            if not parameters <= applied:
                remember(self._applied, backward.loss, applied | parameters)

    def on_end(self, event: RunEnded) -> None:
        terms = [
            (loss, slip)
            for loss in self._applied
            for slip in loss.slips.values()
            if isinstance(slip, CutTerm)
        ]
        # One total may be run backward for each of two networks in turn.
        of_use = {_lines(term) for loss, term in terms if term.reaches & self._applied[loss]}
        by_sum: dict[tuple[Loss, int, Parameters], list[CutTerm]] = {}
        for loss, term in terms:
            if self._is_a_fault(loss, term, _lines(term) in of_use):
                by_sum.setdefault((loss, id(term.joined.place), term.reaches), []).append(term)
        for (loss, _, _), alike in by_sum.items():
            # A cut that can be undone is the cause, rather than a mask or an index beside it.
            suspects = [each for each in alike if each.cut.how != "discrete"] or alike
            self.report(self._warning(loss, suspects))

    def _is_a_fault(self, loss: Loss, term: CutTerm, trains_something: bool) -> bool:
        if term.was_joined_later or not term.behind & self._applied[loss]:
            return False
        if any(each.first_run and each.first_run.action == "backward" for each in term.originals):
            return False
        if not self._idle.isdisjoint(term.behind - self._applied[loss]):
            return False  # `no-gradient` tells of this cut
        if trains_something:
            return term.is_lone_sample
        resting = self._in_eval_mode.get(loss, frozenset())
        # A layer that nothing ever updates is `never-updated`'s affair.
        return all(
            not each.was_read and (each.was_updated or each in resting or not each.is_weight)
            for each in term.reaches
        )

    def _warning(self, loss: Loss, terms: list[CutTerm]) -> Finding:
        term, name, applied = terms[0], loss_name(loss), self._applied[loss]
        missed = frozenset().union(*(each.behind for each in terms)) & applied
        what, weights = parts_name(missed), [each for each in term.reaches if each.is_weight]
        headline = f"A term of {name} trains nothing, although it was computed from {what}."
        if term.reaches & applied:
            headline = f"A term of {name} cannot train {what}, although it was computed from it."
            notes = ["sample() has no gradient, so only the other terms reach the distribution."]
        elif weights:
            notes = [f"It reaches only {parts_name(weights)}, where no step applies its gradient."]
        else:
            notes = [f"It changes the value of {name}, but not the gradient of any weight."]
        cuts = [*{each.cut.place and each.cut.place.key: each.cut for each in terms}.values()]
        if len(cuts) > 1:
            notes.append(
                "More than one line cuts it, and which of them is unintended is not known."
            )
        advice = [*dict.fromkeys(map(cut_advice, cuts))]
        if not term.reaches:
            advice.append("If the term is only there to be logged, leave it out of the loss.")
        return warning(
            self.kind,
            cuts[0].place if len(cuts) == 1 else term.joined.place,
            headline,
            notes,
            [*map(cut_beat, cuts), beat("added", term.joined, f"made it a term of {name}")],
            advice,
            missed,
            remedies=for_cut(cuts[0], is_total=False) if len(cuts) == 1 else (),
        )


def _lines(term: CutTerm) -> tuple[object, ...]:
    return term.reaches, *(place and place.key for place in (term.cut.place, term.joined.place))
