"""A cell's patches as HTML that needs no kernel. Where scripts do not run, they are a list."""

from __future__ import annotations

import difflib
import uuid
from collections.abc import Iterable
from html import escape
from typing import Any

from graphlab.gradients.runs import explained
from graphlab.notebook.fixing.history import Cell
from graphlab.notebook.fixing.search import Fixes
from graphlab.patches.search import Patch
from graphlab.recorder.source.cells import as_typed
from graphlab.trace.credentials import masked, masked_lines
from graphlab.trace.timeline import Timeline
from graphlab.view.bundle import STYLES, joined_script
from graphlab.view.scene import build_scene, scene_json
from graphlab.wording import COLOURS, counted

_CONTEXT_LINES = 4
_SAME, _CHANGED, _FAULT, _UNKNOWN = (COLOURS[tone] for tone in ("green", "blue", "red", "amber"))
_CHANGES = {None: "a gradient", "update": "an update", "writes": "weights", "buffers": "buffers"}
_DIFF_TAGS = {" ": "span", "+": "ins", "-": "del"}


def fixes_html(fixes: Fixes) -> str:
    patches, fault = fixes.outcome.patches, fixes.outcome.fault
    assert fault is not None
    as_written = _box("fault", _FAULT, f"✕ {fault.kind}", fault.headline)
    sections = [
        *(_patch(fixes, number, patch) for number, patch in enumerate(patches, 1)),
        f"<section><p><b>As written</b></p>{as_written}</section>",
    ]
    choices: Any = [
        {
            "label": f"{number}. {_title(patch)}",
            "code": _if_shareable(fixes.new_cell(patch)),
            "magic": " ".join(filter(None, ("%graphlab fix", fixes.name, f"--apply {number}"))),
            "scene": _scene(patch.diff.run.timeline),
        }
        for number, patch in enumerate(patches, 1)
    ]
    choices.append({"label": "As written", "scene": _scene(fixes.outcome.run.timeline)})
    name = f"graphlab-{uuid.uuid4().hex}"
    # `tex2jax_ignore` and `mathjax_ignore` keep a `$` in the user's code from becoming maths.
    return (
        f'<div class="{name} tex2jax_ignore mathjax_ignore">'
        f"{_heading(fixes)}{''.join(sections)}{_rejected(fixes)}"
        f"{_paragraphs(explained(fixes.outcome.refusals))}</div>\n"
        f'<script type="module">\n{joined_script("fixes.js", (*STYLES, "fixes.css"))}\n'
        f"const fixChoices = {scene_json(choices)};\n"
        f'for (const element of document.querySelectorAll(".{name}")) {{\n'
        f'  if (!element.querySelector(".graphlab-fixes")) mountFixes(element, fixChoices);\n'
        f"}}\n</script>"
    )


def _if_shareable(code: str) -> str | None:
    """The output is saved with the notebook, and masked code would not run. `--apply` has it."""
    return code if masked(code) == code else None


def _scene(timeline: Timeline | None) -> object:
    return timeline and build_scene(timeline)


def _heading(fixes: Fixes) -> str:
    count = len(fixes.outcome.patches)
    is_measured = not any(each.not_measured for each in fixes.outcome.patches)
    text = "Each" if count > 1 else "It"
    text += f" was run{' and measured' * is_measured}, and your variables are as they were."
    if count > 1:
        text += " Only you know which one you meant."
    title = f"{count} patch{'es' * (count != 1)} for {fixes.name or fixes.cells[-1].label}."
    return f"<p><b>{escape(title)}</b> {escape(text)}</p>"


def _title(patch: Patch) -> str:
    return f"Not measured: {patch.title}" if patch.not_measured else patch.title


def _patch(fixes: Fixes, number: int, patch: Patch) -> str:
    edits = (
        _paragraphs([_about(cell, fixes.cells[-1])] * (len(fixes.cells) > 1))
        + _hunks(cell.source, patch.sources[cell.file])
        for cell in fixes.cells
        if cell.file in patch.sources
    )
    title = f"<p><b>{number}. {escape(_title(patch))}</b></p>"
    return f"<section>{title}{_measurement(patch)}{''.join(edits)}</section>"


def _about(cell: Cell, failed: Cell) -> str:
    if cell is failed:
        return cell.label
    return (
        f"The new cell redefines {cell.defines} of {cell.label}, and then repeats {failed.label}."
        f" Copy this edit into {cell.label} too, or running that cell brings the fault back."
    )


def _rejected(fixes: Fixes) -> str:
    tried = _paragraphs(f"{title}. {why}" for title, why in fixes.outcome.rejected.items())
    return tried and f"<details><summary>Tried, and did not hold</summary>{tried}</details>"


def _measurement(patch: Patch) -> str:
    diff = patch.diff
    if reason := patch.not_measured:
        return _box(diff.verdict, _UNKNOWN, "? Runs, but was not measured", reason)
    lines = (
        " ".join((f"{each.name}: {each.sentence}.", each.figures, *each.causes))
        for each in diff.networks
    )
    steps = counted(diff.steps, "step")
    changed = dict.fromkeys(
        _CHANGES[each.effect] for each in diff.networks if each.change != "same"
    )
    if changed:
        colour, headline = _CHANGED, f"≠ Runs, and changes {' and '.join(changed)}"
    else:
        colour, headline = _SAME, "= Runs, with the gradients that the cell describes"
    return _box(diff.verdict, colour, headline, f"{steps} compared.", _paragraphs(lines))


def _box(verdict: str, colour: str, headline: str, summary: str, body: str = "") -> str:
    return (
        f'<div data-verdict="{verdict}" style="border-left:4px solid {colour};padding:1px 10px">'
        f"<p><b>{escape(headline)}</b>: {escape(summary)}</p>{body}</div>"
    )


def _paragraphs(texts: Iterable[str]) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts)


def _hunks(old: str, new: str) -> str:
    before, after = (
        masked_lines(map(as_typed, text.lstrip("\n").splitlines())) for text in (old, new)
    )
    rows = []
    for line in list(difflib.unified_diff(before, after, n=_CONTEXT_LINES))[3:]:  # past the headers
        mark, text = (" ", "⋯") if line.startswith("@@") else (line[0], line[1:])
        rows.append(f"<{_DIFF_TAGS[mark]}>{mark} {escape(text)}\n</{_DIFF_TAGS[mark]}>")
    return f'<pre class="graphlab-diff">{"".join(rows)}</pre>'
