"""From events to findings: a rule for each kind. No torch."""

from __future__ import annotations

from collections.abc import Callable

from graphlab.rules import compiled, cut, freed, in_place, overwritten
from graphlab.trace.events import Backward, Event, Failure, Op
from graphlab.trace.findings import Finding
from graphlab.trace.messages import kind_of

_RULES: dict[str | None, Callable[[Op | Backward, Failure], list[Finding]]] = {
    "modified-in-place": overwritten.stale,
    "graph-freed": freed.freed,
    "donated-buffer": compiled.donated,
    "double-backward-compiled": compiled.double_backward,
    "leaf-in-place": in_place.on_leaf,
    "view-in-place": in_place.on_view,
    "no-grad-path": cut.no_path,
}


def diagnose(event: Event) -> list[Finding]:
    """What `event` revealed. If torch raised, that finding comes first."""
    findings = []
    if isinstance(event, Op | Backward) and event.failure:
        findings += _RULES[kind_of(event.failure.message)](event, event.failure)
    if isinstance(event, Backward) and event.silent_reads:
        findings += overwritten.silent(event)
    for finding in findings:
        finding.time = event.time
    return findings
