"""Findings as plain text."""

from __future__ import annotations

import textwrap

from graphlab.trace.events import Step
from graphlab.trace.findings import Beat, Finding
from graphlab.trace.timeline import Timeline

_WIDTH = 96
_CODE_WIDTH = 44


def explain(timeline: Timeline) -> str:
    findings = [explain_finding(finding) for finding in timeline.findings]
    warnings = [explain_finding(warning) for warning in timeline.warnings]
    if len(findings) > 1:
        findings = [f"Finding {n} of {len(findings)}: {part}" for n, part in enumerate(findings, 1)]
    kinds = (warning.kind for warning in timeline.warnings)
    warnings = [f"Warning ({kind}): {part}" for kind, part in zip(kinds, warnings, strict=True)]
    return "\n\n".join((*(findings + warnings or [summary(timeline)]), *timeline.notices))


def summary(timeline: Timeline) -> str:
    """What to say of a trace with no finding."""
    forecasts = [getattr(event, "forecast", "") for event in timeline.events[-1:]]
    verdict = f"graphlab found no autograd fault{' in what it saw' if timeline.notices else ''}."
    if not timeline.backward_count:
        verdict = "graphlab saw no backward call."
    return "".join(forecasts) or " ".join((verdict, *mixed_gradients(timeline)))


def mixed_gradients(timeline: Timeline) -> list[str]:
    """These break no rule of autograd, but they are how a gradient leaks or lingers."""
    remarks = {}
    used: set[object] = set()
    for step in (event for event in timeline.events if isinstance(event, Step)):
        for gradient in step.gradients:
            lines = dict.fromkeys(str(feed.place) for feed in gradient.fed_by if feed.place)
            name = step.name or step.action
            feeds = {(gradient.leaf, feed) for feed in gradient.fed_by if feed.place}
            if not used.isdisjoint(feeds):
                remarks[name] = f"{name} used gradients again that were not zeroed after a step."
            elif len(lines) > 1:
                remarks[name] = f"{name} used the sum of the gradients from {' and '.join(lines)}."
            used |= feeds
    return [*remarks.values(), "graphlab.compare can measure if that is right."] if remarks else []


def explain_finding(finding: Finding) -> str:
    rows = [(beat.role, str(beat.place or "unknown"), _code(beat)) for beat in finding.story]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    story = []
    for beat, row in zip(finding.story, rows, strict=True):
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width)
        story.append(f"  {'  '.join(cells)}  {beat.note}")
        story += [f"  {'':{widths[0]}}    {line}" for line in context(beat, finding)]
    head = filter(None, (finding.headline, _wrapped(" ".join((*finding.notes, *repeats(finding))))))
    return "\n\n".join(
        ("\n".join(head), "\n".join(story), "\n".join(map(_wrapped, finding.advice)))
    )


def context(beat: Beat, finding: Finding) -> list[str]:
    """The library line that did the work, and the callers that tell this beat from the rest."""
    place = beat.place
    if place is None:
        return []
    lines = [f"in {place.library}  {place.library.text}"] if place.library else []
    places = [each.place for each in finding.story if each.place]
    callers = [
        caller
        for caller in place.callers
        if len(places) == 1 or not all(caller in each.callers for each in places)
    ]
    return lines + [f"called from {caller}  {caller.text}" for caller in callers[:2]]


def repeats(finding: Finding) -> list[str]:
    return [f"This happened {finding.count} times."] if finding.count > 1 else []


def _code(beat: Beat) -> str:
    text = beat.place.text if beat.place else ""
    return text if len(text) <= _CODE_WIDTH else text[: _CODE_WIDTH - 1] + "…"


def _wrapped(paragraph: str) -> str:
    return textwrap.fill(paragraph, _WIDTH, break_long_words=False, break_on_hyphens=False)
