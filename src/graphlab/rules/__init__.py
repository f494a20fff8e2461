"""From events to findings and warnings. Each file here is the rule for one kind. No torch."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache
from typing import Any

from graphlab.rules.shared.rule import Rule
from graphlab.trace.events import Backward, Event, Failure, Op, Step
from graphlab.trace.findings import Finding
from graphlab.trace.light_events import (
    BackwardRan,
    GradientsCleared,
    LightEvent,
    RunEnded,
    StepTaken,
)
from graphlab.trace.messages import kind_of
from graphlab.trace.timeline import Timeline

_METHODS: dict[type, str] = {
    BackwardRan: "on_backward",
    StepTaken: "on_step",
    GradientsCleared: "on_zero_grad",
    RunEnded: "on_end",
    Op: "on_recorded_op",
    Backward: "on_recorded_backward",
    Step: "on_recorded_step",
}


@cache
def all_rules() -> dict[str, type[Rule]]:
    """Each kind's rule, with the findings before the warnings. Being in this folder is enough."""
    rules = [
        member
        for file in pkgutil.iter_modules(__path__, f"{__name__}.")
        for member in vars(importlib.import_module(file.name)).values()
        if isinstance(member, type) and issubclass(member, Rule) and member.__module__ == file.name
    ]
    return {rule.kind: rule for rule in sorted(rules, key=lambda rule: rule.is_warning)}


class Rules:
    """The rules of one recording. They write what they find into `timeline`."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._rules = {kind: rule() for kind, rule in all_rules().items()}
        for rule in self._rules.values():
            rule.report = timeline.warn if rule.is_warning else timeline.report
            rule.timeline = timeline
        self._listening: dict[type, list[Callable[[Any], None]]] = {
            event: [
                getattr(rule, method)
                for rule in self._rules.values()
                if getattr(type(rule), method) is not getattr(Rule, method)
            ]
            for event, method in _METHODS.items()
        }

    def explain(self, event: Op | Backward, failure: Failure) -> Finding | None:
        """Report what an error revealed, and return the finding that torch raised on."""
        findings = self._rules[kind_of(failure.message) or ""].explain(event, failure)
        for finding in findings:
            finding.time = event.time
        return next(iter([self._timeline.report(finding) for finding in findings]), None)

    def hear(self, event: Event | LightEvent) -> None:
        for method in self._listening.get(type(event), ()):
            method(event)
