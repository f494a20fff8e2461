"""An exercise, and the answer that a student gets to an attempt."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from html import escape
from typing import Any

import torch

from graphlab.errors import GraphlabError
from graphlab.gradients.measure import NothingMatches, measure
from graphlab.gradients.result import Comparison
from graphlab.lessons._devices import Device, choose_device
from graphlab.lessons._steps import (
    Arguments,
    Step,
    bind,
    build_on,
    isolated,
    run_reference,
    run_step,
    step_source,
)
from graphlab.recorder.torch_internals.compiler import graphs_compiled

_HEADLINES = {
    "raises": ("✕ Still raises", "#d1495b"),
    "wrong-gradient": ("≠ Runs, but wrong", "#d98e04"),
    "incomplete": ("≠ Not yet", "#d98e04"),
    "correct": ("✓ Right", "#2a9d6f"),
}


@dataclass(frozen=True, repr=False)
class Exercise:
    """A step to write or mend, and the reference that decides whether it is right.

    ``build`` returns a dictionary of networks, optimizers and data; it runs under a fixed seed,
    in float64. A step, like the ``reference``, names the entries that it wants as parameters. The
    reference steps the optimizers, or returns ``{network: {parameter: gradient}}``. If it
    steps and returns a tensor, the step must return the same.

    ``start`` is the broken step, and ``tempting_fix`` one that runs but is still wrong. With
    ``compiles``, each attempt gets a clean slate, and one that compiles nothing is refused.
    """

    name: str
    build: Callable[[], Arguments]
    reference: Step
    task: str = ""
    hints: Sequence[str] = ()
    start: Step | None = None
    solution: Step | None = None
    tempting_fix: Step | None = None
    compiles: bool = False

    def __repr__(self) -> str:
        return f"<exercise {self.name}: {self.task}>"

    @property
    def source(self) -> str | None:
        """The starting code, as a function named ``step``."""
        return None if self.start is None else step_source(self.start)

    @property
    def solution_source(self) -> str | None:
        """The solution, as a function named ``step``."""
        return None if self.solution is None else step_source(self.solution)

    def setup(self, device: Device = None) -> Arguments:
        """New arguments, the same every time, to run the step yourself: ``step(**setup())``."""
        with isolated(compiles=False):
            return build_on(choose_device(device), self.build)

    def check(
        self,
        step: Step,
        device: Device = None,
        *,
        within: AbstractContextManager[Any] | None = None,
    ) -> Result:
        """Run the step on new arguments and measure it. What the step does never raises here.

        ``within`` is entered around the step alone, as in ``Lesson.measure``.
        """
        setup = partial(self.setup, choose_device(device))
        try:
            bind(step, setup())
        except GraphlabError as error:
            return Result(self, "raises", str(error))
        expected = run_reference(self.reference, setup)
        compiled_before = graphs_compiled()
        actual = run_step(step, setup, self.compiles, within)
        try:
            comparison = measure(actual, expected)
        except NothingMatches:
            return Result(self, "wrong-gradient", "the step trains none of the given networks.")
        if comparison and self.compiles and graphs_compiled() == compiled_before:
            summary = "the gradients are right, but nothing was compiled. Keep torch.compile."
            return Result(self, "incomplete", summary, comparison)
        if comparison and not _returns_what_is_asked(actual.returned, expected.returned):
            summary = "the gradients are right, but the step does not return what the task asks."
            return Result(self, "incomplete", summary, comparison)
        return Result(self, comparison.verdict, comparison.summary, comparison)


@dataclass(frozen=True, repr=False)
class Result:
    """The answer to an attempt. It is true only when the step is right, so it can be asserted.

    ``verdict`` is "raises", "wrong-gradient", "correct", or "incomplete" for right gradients
    that were reached by dropping ``torch.compile`` or the value to be returned.
    """

    exercise: Exercise
    verdict: str
    summary: str
    comparison: Comparison | None = None

    def __bool__(self) -> bool:
        return self.verdict == "correct"

    def __repr__(self) -> str:
        lines = [f"{_HEADLINES[self.verdict][0]}: {self.summary}"]
        if not self and self.comparison is not None:
            lines.append(self.comparison.details_text())
        return "\n".join(filter(None, lines))

    def _repr_html_(self) -> str:
        headline, colour = _HEADLINES[self.verdict]
        parts = [f"<p><b>{headline}</b>: {escape(self.summary)}</p>"]
        if not self:
            if self.comparison is not None:
                parts.append(self.comparison.details_html())
            for number, hint in enumerate(self.exercise.hints, start=1):
                parts.append(_closed(f"Hint {number}", f"<p>{escape(hint)}</p>"))
        if solution := self.exercise.solution_source:
            parts.append(_closed("A solution", f"<pre>{escape(solution)}</pre>"))
        style = f"border-left:4px solid {colour};padding:0.1em 0.8em"
        return f'<div style="{style}">{"".join(parts)}</div>'


def _returns_what_is_asked(actual: object, expected: object) -> bool:
    if not isinstance(expected, torch.Tensor):
        return True
    if not isinstance(actual, (torch.Tensor, float, int)):
        return False
    value = torch.as_tensor(actual, dtype=expected.dtype, device=expected.device)
    return value.shape == expected.shape and torch.allclose(value, expected, rtol=1e-6)


def _closed(label: str, body: str) -> str:
    return f'<details><summary style="cursor:pointer">{label}</summary>{body}</details>'
