"""Choosing what to keep of a sequence that is too long to show."""

from __future__ import annotations

from collections.abc import Iterable


def near_anchors(length: int, anchors: Iterable[int], budget: int) -> set[int]:
    """About `budget` positions: those around each anchor, and both ends."""
    centres = {0, length - 1, *anchors}
    radius = max(1, budget // (2 * len(centres)))
    return {
        position
        for centre in centres
        for position in range(max(0, centre - radius), min(length, centre + radius + 1))
    }
