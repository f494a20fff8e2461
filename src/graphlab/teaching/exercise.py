"""An exercise, and the answer that a student gets to an attempt."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from html import escape
from typing import Any

import torch

from graphlab.errors import GraphlabError
from graphlab.gradients.comparing.measure import NothingMatches
from graphlab.gradients.comparing.result import Comparison
from graphlab.recorder.torch_internals.compiler import graphs_compiled
from graphlab.teaching.arguments import Arguments, Step, bind, build_on
from graphlab.teaching.calls import Call, Rule, call_reference, call_step, show_printed
from graphlab.teaching.devices import Device, choose_device
from graphlab.teaching.judge import INCOMPLETE, judge
from graphlab.teaching.steps import isolated, step_source
from graphlab.trace.messages import kind_of

_HEADLINES = {
    "raises": ("✕ Cannot be run", "#d1495b"),
    "wrong-gradient": ("≠ Runs, but wrong", "#d98e04"),
    INCOMPLETE: ("≠ Not yet", "#d98e04"),
    "correct": ("✓ Right", "#2a9d6f"),
}


@dataclass(frozen=True, repr=False)
class Exercise:
    """A step to write or mend, and the reference that decides whether it is right.

    ``build`` returns a dictionary of networks, optimizers and data; it runs under a fixed seed,
    in float64. A step, like the ``reference``, names the entries that it wants as parameters. The
    reference steps the optimizers, or returns ``{network: {parameter: gradient}}``. If it
    steps and returns a tensor, the step must return the same. The step must also leave the
    weights as the reference does.

    ``steps`` is how many times in a row both are called, on the same networks and optimizers.
    With two, a step that forgets ``zero_grad`` is refused.

    ``start`` is the broken step, and ``tempting_fix`` one that runs but is still wrong. With
    ``compiles``, each attempt gets a clean slate, and one that compiles nothing is refused.
    ``rules`` watch each call for what a task forbids.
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
    steps: int = 1
    rules: Sequence[Rule] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.steps, int) or self.steps < 1:
            raise GraphlabError(f"steps must be a whole number, 1 or more, not {self.steps!r}.")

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

        ``within`` is entered around the step's first call, as in ``Lesson.measure``.
        """
        result = self._judge(step, partial(self.setup, choose_device(device)), within)
        name = getattr(step, "__name__", "")
        return replace(result, step_name=name) if name.isidentifier() else result

    def _judge(
        self, step: Step, setup: Callable[[], Arguments], within: AbstractContextManager[Any] | None
    ) -> Result:
        try:
            bind(step, setup())
        except GraphlabError as error:
            return Result(self, "raises", str(error))
        compiled_before = graphs_compiled()
        calls = call_step(step, setup, self.steps, self.compiles, within, self.rules)
        has_compiled = graphs_compiled() > compiled_before
        expected = call_reference(self.reference, setup, calls)

        def objection(ours: Call, theirs: Call) -> str | None:
            if self.compiles and not has_compiled:
                return "nothing was compiled. Keep torch.compile."
            return _wrong_return_value(ours.run.returned, theirs.run.returned)

        try:
            comparison, right_calls = judge(calls, expected, objection)
        except NothingMatches:
            return Result(self, "wrong-gradient", "the step trains none of the given networks.")
        show_printed(calls, right_calls)
        headline = self._error_headline(comparison.error, setup) if comparison.error else None
        return Result(
            self, comparison.verdict, comparison.summary, comparison, headline, right_calls
        )

    def _error_headline(self, error: str, setup: Callable[[], Arguments]) -> str:
        """Only the error that the exercise is about is one that the step still raises."""
        if not error.startswith("RuntimeError"):
            return "✕ Python error"
        if self.start is None:
            return "✕ Still raises" if kind_of(error) else "✕ Raises"
        (call,) = call_step(self.start, setup, 1, self.compiles, None)
        if call.run.error is None:
            return "✕ Raises"
        is_same = kind_of(error) == kind_of(call.run.error)
        return "✕ Still raises" if is_same else "✕ Raises another error"


# The course's steps must be fit to stand in a loop, so each is called twice.
course_exercise = partial(Exercise, steps=2)


@dataclass(frozen=True, repr=False)
class Result:
    """The answer to an attempt. It is true only when the step is right, so it can be asserted.

    ``verdict`` is "raises", "wrong-gradient", "correct", or "incomplete" for right gradients
    in a step that leaves wrong weights, returns a wrong value or breaks a rule of the task.
    """

    exercise: Exercise
    verdict: str
    summary: str
    comparison: Comparison | None = None
    headline: str | None = None  # in place of the verdict's own
    right_calls: int = 0  # how many calls in a row were right
    step_name: str = "step"  # the solution is shown under it, so that it can be pasted

    def __bool__(self) -> bool:
        return self.verdict == "correct"

    def __repr__(self) -> str:
        lines = [f"{self.headline or _HEADLINES[self.verdict][0]}: {self.summary}"]
        if not self and self.comparison is not None:
            lines.append(self.comparison.details_text())
        return "\n".join(filter(None, lines))

    def _repr_html_(self) -> str:
        headline, colour = _HEADLINES[self.verdict]
        parts = [f"<p><b>{self.headline or headline}</b>: {escape(self.summary)}</p>"]
        if not self:
            if self.comparison is not None:
                parts.append(self.comparison.details_html())
            for number, hint in enumerate(self.exercise.hints, start=1):
                parts.append(_closed(f"Hint {number}", f"<p>{escape(hint)}</p>"))
        if self.exercise.solution is not None:
            solution = step_source(self.exercise.solution, self.step_name)
            parts.append(_closed("A solution", f"<pre>{escape(solution)}</pre>"))
        style = f"border-left:4px solid {colour};padding:0.1em 0.8em"
        return f'<div style="{style}">{"".join(parts)}</div>'


def _wrong_return_value(actual: object, expected: object) -> str | None:
    if not isinstance(expected, torch.Tensor):
        return None
    got = "nothing" if actual is None else f"an object of type {type(actual).__name__}"
    if isinstance(actual, (torch.Tensor, float, int)):
        value = torch.as_tensor(actual, dtype=expected.dtype, device="cpu")
        if value.shape == expected.shape and torch.allclose(value, expected, rtol=1e-6):
            return None
        got = _describe(value, expected)
        return f"the step returns {got}, and the task asks for {_describe(expected, value)}."
    return f"the step returns {got}, and the task asks for {_describe(expected, None)}."


def _describe(tensor: torch.Tensor, other: torch.Tensor | None) -> str:
    """Its shape, and one value: the first that differs from the other tensor's."""
    if tensor.dim() == 0:
        return f"the number {tensor.item():.7g}"
    text = f"a tensor of shape {list(tensor.shape)}"
    if other is None or other.shape != tensor.shape:
        return text
    index = torch.unravel_index(
        (~torch.isclose(tensor, other, rtol=1e-6)).byte().argmax(), tensor.shape
    )
    return f"{text} with {tensor[index].item():.7g} at {[int(each) for each in index]}"


def _closed(label: str, body: str) -> str:
    return f'<details><summary style="cursor:pointer">{label}</summary>{body}</details>'
