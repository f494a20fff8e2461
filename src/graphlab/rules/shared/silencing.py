"""The comment that silences a warning: `# graphlab: ignore[stale-gradient]`."""

from __future__ import annotations

import re

from graphlab.trace.findings import Finding

_COMMENT = re.compile(r"#\s*graphlab:\s*ignore\b(?:\s*\[([^\]]*)\])?")


def is_silenced_at_its_line(warning: Finding) -> bool:
    """Any line of its story counts, and any that called one. With no kinds it means them all."""
    places = (warning.culprit, *(beat.place for beat in warning.story))
    comments = (_COMMENT.search(line.text) for place in places if place for line in place.chain)
    return any(
        comment[1] is None or warning.kind in re.split(r"[,\s]+", comment[1])
        for comment in comments
        if comment
    )
