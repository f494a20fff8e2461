"""The toggles' text, as HTML in the colours of the notebook's theme."""

from __future__ import annotations

from html import escape

from graphlab.lessons import Lesson, Measurement

STYLE = """<style>
.graphlab-lesson .widget-html-content { line-height: 1.45; min-width: 0; }
.graphlab-lesson p { margin: .35em 0; }
.graphlab-lesson summary { cursor: pointer; }
.graphlab-lesson th, .graphlab-lesson td { padding-right: 1em; }
.graphlab-lesson .widget-toggle-buttons > div { display: flex; flex-wrap: wrap; }
.graphlab-lesson .widget-toggle-button.mod-active {
  background: var(--jp-brand-color1, #1976d2); color: var(--jp-ui-inverse-font-color1, white);
}
.graphlab-verdict { border-left: 4px solid; padding: .1em .8em; overflow-x: auto; }
.graphlab-lesson pre {
  font: 12px/1.45 var(--jp-code-font-family, monospace); margin: .4em 0; padding: .4em;
  border: 1px solid #8886; white-space: pre-wrap; word-break: normal; overflow-wrap: anywhere;
}
.graphlab-diff > * { display: block; text-decoration: none; padding-left: 8ch; text-indent: -8ch; }
.graphlab-diff ins { background: #2a9d6f38; }
.graphlab-diff del { background: #d1495b38; }
</style>"""

_VERDICTS = {
    "raises": ("✕ Raises", "#d1495b"),
    "wrong-gradient": ("≠ Runs, but the gradient is wrong", "#d98e04"),
    "correct": ("✓ Correct", "#2a9d6f"),
    "skipped": ("– Skipped", "#888888"),
}
_DIFF_TAGS = {" ": "span", "+": "ins", "-": "del"}


def heading(lesson: Lesson) -> str:
    return f"{STYLE}<p><b>{escape(lesson.title)}.</b> Choose a fix to run it.</p>"


def paragraphs(*texts: str) -> str:
    return plain("".join(f"<p>{escape(text)}</p>" for text in texts))


def outcome(lesson: Lesson, measurement: Measurement) -> str:
    """A variant's verdict, why it is so, and its code against the original's."""
    name = measurement.variant
    return plain(
        f"<p><b>{escape(lesson[name].title)}</b> (<code>{escape(name)}</code>)</p>"
        f"{_verdict(lesson, measurement)}{diff(lesson.diff(name))}"
    )


def folded(label: str, body: str) -> str:
    return f"<details><summary>{escape(label)}</summary>{body}</details>"


def fault(what: str, traceback: str) -> str:
    return plain(
        f'<div role="alert"><p><b>graphlab could not {escape(what)}.</b></p>'
        f"<pre>{escape(traceback)}</pre></div>"
    )


def _verdict(lesson: Lesson, measurement: Measurement) -> str:
    headline, colour = _VERDICTS[measurement.verdict]
    if measurement and len(lesson.references) > 1:
        headline += f", for {measurement.scheme} updates"
    comparison = measurement.comparison
    summary = measurement.error or "" if comparison is None else comparison.summary
    remarks = [f"It warned: {warning}" for warning in dict.fromkeys(measurement.warnings)]
    if not measurement.as_taught:
        remarks.append(f"That is a surprise: the lesson expects {measurement.expected} here.")
    body = paragraphs(lesson[measurement.variant].note, *remarks)
    if comparison is not None and comparison.networks:
        body += folded("The numbers", comparison.details_html())
    return verdict_box(measurement.verdict, colour, headline, summary, body)


def verdict_box(verdict: str, colour: str, headline: str, summary: str, body: str = "") -> str:
    return (
        f'<div class="graphlab-verdict" data-verdict="{verdict}" style="border-color:{colour}">'
        f"<p><b>{escape(headline)}</b>: {escape(summary)}</p>{body}</div>"
    )


def diff(lines: list[tuple[str, str]]) -> str:
    rows = (f"<{_DIFF_TAGS[m]}>{m} {escape(line)}</{_DIFF_TAGS[m]}>" for m, line in lines)
    return f'<pre class="graphlab-diff">{"".join(rows)}</pre>'


def plain(html: str) -> str:
    """Keeps a `$` in code or in an error from becoming maths."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'
