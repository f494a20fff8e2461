"""An exercise: a step for a student to write or mend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from graphlab.errors import GraphlabError
from graphlab.teaching.arguments import Arguments, Step, bind, build_on
from graphlab.teaching.calls import Task, call_step
from graphlab.teaching.devices import Device, choose_device
from graphlab.teaching.judge import judge
from graphlab.teaching.result import Result
from graphlab.teaching.rules import Rule
from graphlab.teaching.steps import isolated, step_source
from graphlab.trace.messages import kind_of
from graphlab.wording import RAISES, VERDICTS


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
        setup = partial(self.setup, choose_device(device))
        references = {"reference": self.reference}
        task = Task(setup, references, self.steps, self.compiles, self.rules, is_strict=True)
        try:
            bind(step, setup())
        except GraphlabError as error:
            result = Result(RAISES, str(error))
        else:
            result = judge(call_step(step, task, within), task)
        look, name = VERDICTS[result.verdict], getattr(step, "__name__", "")
        words = self._how_it_raises(result, task) if result.verdict == RAISES else look.words
        return replace(
            result,
            name=name if name.isidentifier() else result.name,
            headline=f"{look.sign} {words}",
            hints=() if result else self.hints,
            solution=self.solution,
            has_table=not result,
        )

    def _how_it_raises(self, result: Result, task: Task) -> str:
        """Only the error that the exercise is about is one that the step still raises."""
        if result.comparison is None or (error := result.error) is None:
            return "Cannot be run"
        if not error.startswith("RuntimeError"):
            return "Python error"
        if self.start is None:
            return "Still raises" if kind_of(error) else "Raises"
        (call,) = call_step(self.start, replace(task, times=1, rules=()), None)
        if call.run.error is None:
            return "Raises"
        is_same = kind_of(error) == kind_of(call.run.error)
        return "Still raises" if is_same else "Raises another error"


# The course's steps must be fit to stand in a loop, so each is called twice.
course_exercise = partial(Exercise, steps=2)
