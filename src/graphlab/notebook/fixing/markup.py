"""A cell's patches, as HTML in the style of the lessons' toggles."""

from __future__ import annotations

import difflib
from html import escape

from graphlab.gradients.edits import Diff
from graphlab.notebook.fixing.search import Fixes
from graphlab.notebook.toggles import markup
from graphlab.patches.search import Patch
from graphlab.recorder.source.cells import as_typed

_CONTEXT_LINES = 4
_SAME, _CHANGED, _FAULT = "#2a9d6f", "#1976d2", "#d1495b"


def heading(fixes: Fixes) -> str:
    *earlier, failed = (cell.label for cell in fixes.cells)
    count = len(fixes.outcome.patches)
    text = "Each was run and measured, and your variables are as they were."
    if count > 1:
        text += " Only you know which one you meant."
    if earlier:
        text += (
            f" The fault lies in an earlier cell, so the new cell repeats {', '.join(earlier)}"
            " first. That builds afresh whatever they build."
        )
    title = f"{count} patch{'es' * (count != 1)} for {failed}."
    return f"{markup.STYLE}<p><b>{escape(title)}</b> {escape(text)}</p>"


def as_written(fixes: Fixes) -> str:
    fault = fixes.outcome.fault
    assert fault is not None
    box = markup.verdict_box("fault", _FAULT, f"✕ {fault.kind}", fault.headline)
    return markup.plain(f"<p><b>As written</b></p>{box}")


def outcome(fixes: Fixes, patch: Patch) -> str:
    edits = (
        f"<p>{escape(cell.label)}</p>{markup.diff(_hunks(cell.source, patch.sources[cell.file]))}"
        for cell in fixes.cells
        if cell.file in patch.sources
    )
    return markup.plain(
        f"<p><b>{escape(patch.title)}</b></p>{_measurement(patch.diff)}{''.join(edits)}"
    )


def everything(fixes: Fixes) -> str:
    """For a page with no widgets."""
    patches = "".join(outcome(fixes, patch) for patch in fixes.outcome.patches)
    return f'<div class="graphlab-lesson">{heading(fixes)}{patches}</div>'


def rejected(fixes: Fixes) -> str:
    tried = [f"{title}. {why}" for title, why in fixes.outcome.rejected.items()]
    return markup.folded("Tried, and did not hold", markup.paragraphs(*tried)) if tried else ""


def _measurement(diff: Diff) -> str:
    if not diff.networks:
        return markup.verdict_box(
            diff.verdict,
            _CHANGED,
            "Runs",
            "its gradients could not be compared.",
            markup.paragraphs(diff.reason or ""),
        )
    lines = (
        " ".join((f"{each.name}: {each.sentence}.", each.figures, *each.causes))
        for each in diff.networks
    )
    steps = f"{diff.steps} step{'s' * (diff.steps != 1)}"
    if diff.verdict == "same":
        colour, headline = _SAME, "= Runs, with the gradients that the cell describes"
    else:
        colour, headline = _CHANGED, "≠ Runs, and changes a gradient"
    return markup.verdict_box(
        diff.verdict, colour, headline, f"{steps} compared.", markup.paragraphs(*lines)
    )


def _hunks(old: str, new: str) -> list[tuple[str, str]]:
    before, after = ([as_typed(line) for line in text.splitlines()] for text in (old, new))
    lines = list(difflib.unified_diff(before, after, n=_CONTEXT_LINES))[3:]  # past the headers
    return [(" ", "⋯") if line.startswith("@@") else (line[0], line[1:]) for line in lines]
