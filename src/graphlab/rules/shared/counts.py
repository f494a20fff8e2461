"""How many steps and backward calls this recording has heard of. Another may have begun earlier."""

from __future__ import annotations

from graphlab.rules.shared.training import remember
from graphlab.trace.light_events import BackwardRan, Loss, Optimizer, StepTaken


class Counts:
    def __init__(self) -> None:
        self.steps = 0  # of every kind
        self.steps_of: dict[Optimizer | None, int] = {}  # None stands for updates by hand
        self.calls_of: dict[Loss, int] = {}

    def on_backward(self, event: BackwardRan) -> None:
        if event.loss not in self.calls_of:
            remember(self.calls_of, event.loss, 0)
        self.calls_of[event.loss] += event.times

    def on_step(self, event: StepTaken) -> None:
        optimizer = event.optimizer
        if optimizer not in self.steps_of:
            remember(self.steps_of, optimizer, 0)
        if not event.continues:
            self.steps_of[optimizer] += event.times
            self.steps += event.times
