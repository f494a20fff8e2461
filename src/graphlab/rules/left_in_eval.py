"""An evaluation left a model in eval mode, and it was trained like that."""

from __future__ import annotations

from graphlab.remedies.phrases import quoted
from graphlab.rules.shared.phrases import beat
from graphlab.rules.shared.rule import Rule
from graphlab.rules.shared.training import network_of, warning
from graphlab.trace.findings import Finding
from graphlab.trace.light_events import LeftInEval, RunEnded
from graphlab.wording import counted, listed

_FEWEST_STEPS = 3


class ModelLeftInEval(Rule):
    kind = "left-in-eval"
    is_warning = True
    sign = "An evaluation left a model in eval mode, and it was trained like that"
    blames = "The call of `eval()`"
    rules_out = "a model that is left in eval mode"

    def __init__(self) -> None:
        self._events: list[LeftInEval] = []

    def could_report(self) -> bool:
        return any(
            steps > _FEWEST_STEPS and any(each.was_back_from_eval for each in optimizer.parameters)
            for optimizer, steps in self.counts.steps_of.items()
            if optimizer
        )

    def on_left_in_eval(self, event: LeftInEval) -> None:
        self._events.append(event)

    def on_end(self, event: RunEnded) -> None:
        for each in self._events:
            if each.steps >= _FEWEST_STEPS and not each.is_deliberate:
                self.report(_warning(each))


def _warning(event: LeftInEval) -> Finding:
    network = network_of(event.parameters)
    return warning(
        ModelLeftInEval.kind,
        event.place,
        f"{network} stayed in eval mode after an evaluation, and was trained like that for at"
        f" least {counted(event.steps, 'step')}.",
        [f"So its {listed(event.layers)} layers went on behaving as they do in an evaluation."],
        [
            beat("switched", event, "put it in eval mode"),
            beat("trained", event.backward, "ran with it still in eval mode"),
        ],
        [
            f"Call .train() on it when the evaluation that begins with"
            f" {quoted(event.place, 'that line')} is over."
        ],
        event.parameters,
        event.steps,
    )
