"""The measured verdicts of all of a lesson's variants, as a table."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from html import escape

import torch

from graphlab.lessons import Lesson, Measurement, choose_device

_HEADER = ("variant", "what it does", "verdict", "measured")
_NOT_RUN = ("not run", "It compiles with Inductor, so it runs only when you choose it.")


@dataclass(frozen=True, repr=False)
class Verdicts:
    """``measurements`` holds the variants that were run, by name."""

    lesson: Lesson
    measurements: dict[str, Measurement]

    def __repr__(self) -> str:
        rows = [(name, verdict, detail) for name, _, verdict, detail in self._rows()]
        width = max(len(row[0]) for row in rows)
        lines = [f"{name:{width}}  {verdict:14}  {detail}" for name, verdict, detail in rows]
        return "\n".join([self._caption(), *lines])

    def _repr_html_(self) -> str:
        rows = [_html_row("th", _HEADER), *(_html_row("td", row) for row in self._rows())]
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(self._caption())}</p>'
            f'<table style="table-layout:auto">{"".join(rows)}</table></div>'
        )

    def _caption(self) -> str:
        where = f"{choose_device()} with torch {torch.__version__}"
        return f"The variants of {self.lesson.name}, measured in float64 on {where}."

    def _rows(self) -> list[tuple[str, ...]]:
        return [
            (name, variant.title, *self._outcome(name))
            for name, variant in self.lesson.variants.items()
        ]

    def _outcome(self, name: str) -> tuple[str, str]:
        if name not in self.measurements:
            return _NOT_RUN
        measurement = self.measurements[name]
        if (errors := measurement.gradient_error) is None:
            message = (measurement.error or "").removeprefix("RuntimeError: ")
            return measurement.verdict, textwrap.shorten(message, 110, placeholder=" …")
        each = ", ".join(f"{network} {error:.2g}" for network, error in errors.items())
        return measurement.verdict, f"error in {each}"


def measure_all(
    lesson: Lesson, *, with_inductor: bool, report: Callable[[str, float], None] | None = None
) -> Verdicts:
    """Run the variants, and tell ``report`` before each what is next and how much is done."""
    chosen = [each for each in lesson.variants.values() if with_inductor or not each.needs_inductor]
    measurements = {}
    for done, variant in enumerate(chosen):
        if report is not None:
            report(f"Measuring {done + 1} of {len(chosen)}: {variant.title}", done / len(chosen))
        measurements[variant.name] = lesson.measure(variant.name)
    return Verdicts(lesson, measurements)


def _html_row(tag: str, cells: tuple[str, ...]) -> str:
    style = "text-align:left;vertical-align:top;padding:.2em .6em"
    return f"<tr>{''.join(f'<{tag} style={style!r}>{escape(c)}</{tag}>' for c in cells)}</tr>"
