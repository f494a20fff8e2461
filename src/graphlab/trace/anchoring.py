"""Tying a warning's story to the events that a trace has kept.

A warning comes from light events, which no trace keeps, and its own round may have been dropped. So
each of its lines is shown at the nearest moment at which that line ran and was kept.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphlab.trace.events import Event, Op
from graphlab.trace.findings import Finding


def anchor(warning: Finding, events: Sequence[Event]) -> None:
    """Move the story's times, and mark the culprit's node if it made one."""
    when, previous = warning.time, 0
    for beat in warning.story:
        if beat.place is None:
            continue
        place, time = beat.place, beat.time or when
        runs = [event for event in events if event.place and event.place.key == place.key]
        runs = [event for event in runs if event.time >= previous] or runs  # keep the story's order
        event = min(runs, key=lambda e: (e.place is not place, abs(e.time - time)), default=None)
        beat.time = event.time if event else None
        previous = beat.time or previous
        if place is warning.culprit and isinstance(event, Op) and event.nodes:
            warning.node = max(event.nodes, key=lambda node: node.sequence)
    blamed = (beat.time for beat in warning.story if beat.time and beat.place is warning.culprit)
    # A culprit that ran before the first forward, such as making a layer, has no graph to show.
    drawn = next((event.time for event in events if isinstance(event, Op) and event.nodes), 0)
    warning.time = next((time for time in blamed if time >= drawn), previous or when)
