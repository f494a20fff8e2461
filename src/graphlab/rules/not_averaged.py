"""A replica's gradients were not averaged, because its forward went round the DDP wrapper."""

from __future__ import annotations

from graphlab.rules.shared.phrases import beat
from graphlab.rules.shared.rule import Rule
from graphlab.rules.shared.training import optimizer_name, warning
from graphlab.trace.findings import Finding
from graphlab.trace.light_events import RunEnded, WentRoundWrapper
from graphlab.wording import counted

_FEWEST_STEPS = 3


class NotAveraged(Rule):
    kind = "not-averaged"
    is_warning = True
    sign = "A forward went round `DistributedDataParallel`, so the gradients were not averaged"
    blames = "The line that called the inner module"
    rules_out = "replicas that are not averaged"

    def __init__(self) -> None:
        self._events: list[WentRoundWrapper] = []

    def could_report(self) -> bool:
        return any(
            optimizer and optimizer.steps_a_replica and steps >= _FEWEST_STEPS
            for optimizer, steps in self.counts.steps_of.items()
        )

    def on_went_round(self, event: WentRoundWrapper) -> None:
        self._events.append(event)

    def on_end(self, event: RunEnded) -> None:
        for each in self._events:
            if each.steps >= _FEWEST_STEPS:
                self.report(self._warning(each))

    def _warning(self, event: WentRoundWrapper) -> Finding:
        step, wrapper = event.step, event.wrapper
        steps = counted(self.counts.steps_of.get(step.optimizer, event.steps), "step")
        return warning(
            self.kind,
            event.place,
            f"In {event.steps:,} of {steps}, {optimizer_name(step.optimizer)} applied gradients"
            " that were not averaged across the processes.",
            [
                "DistributedDataParallel averages them only after a call of the wrapper itself, so"
                " the replicas drift apart."
            ],
            [
                beat("called", event, f"goes round {wrapper}"),
                beat("stepped", step, "applied this process's gradient alone"),
            ],
            [
                f"Call {wrapper}(…) {'here' if event.place else 'in each forward'}. If you need a"
                " method other than forward, have forward call it."
            ],
            step.applied,
            event.steps,
        )
