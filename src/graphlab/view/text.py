"""Findings as plain text."""

from __future__ import annotations

import textwrap

from graphlab.trace.findings import Beat, Finding
from graphlab.trace.timeline import Timeline

NO_FINDINGS = "graphlab found no autograd fault."
_WIDTH = 96
_CODE_WIDTH = 44


def explain(timeline: Timeline) -> str:
    parts = [explain_finding(finding) for finding in timeline.findings] or [summary(timeline)]
    if len(parts) > 1:
        parts = [f"Finding {n} of {len(parts)}: {part}" for n, part in enumerate(parts, 1)]
    return "\n\n".join((*parts, *timeline.notices))


def summary(timeline: Timeline) -> str:
    """What to say of a trace with no finding."""
    forecasts = [getattr(event, "forecast", "") for event in timeline.events[-1:]]
    return "".join(forecasts) or NO_FINDINGS


def explain_finding(finding: Finding) -> str:
    rows = [(beat.role, str(beat.place or "unknown"), _code(beat)) for beat in finding.story]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    story = []
    for beat, row in zip(finding.story, rows, strict=True):
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width)
        story.append(f"  {'  '.join(cells)}  {beat.note}")
        story += [f"  {'':{widths[0]}}    {line}" for line in context(beat)]
    head = [finding.headline, _wrapped(" ".join((*finding.notes, *repeats(finding))))]
    return "\n\n".join(
        ("\n".join(head), "\n".join(story), "\n".join(map(_wrapped, finding.advice)))
    )


def context(beat: Beat) -> list[str]:
    """The library line that did the work, and the user's line that led there."""
    place = beat.place
    if place is None:
        return []
    lines = [f"in {place.library}  {place.library.text}"] if place.library else []
    return lines + [f"called from {caller}  {caller.text}" for caller in place.callers[:2]]


def repeats(finding: Finding) -> list[str]:
    return [f"This happened {finding.count} times."] if finding.count > 1 else []


def _code(beat: Beat) -> str:
    text = beat.place.text if beat.place else ""
    return text if len(text) <= _CODE_WIDTH else text[: _CODE_WIDTH - 1] + "…"


def _wrapped(paragraph: str) -> str:
    return textwrap.fill(paragraph, _WIDTH, break_long_words=False, break_on_hyphens=False)
