"""Name the mistake in an instructor's lesson, before any variant is judged against it."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from graphlab.errors import GraphlabError
from graphlab.recorder.source import cells
from graphlab.recorder.source.sites import is_users_file
from graphlab.teaching.arguments import bind
from graphlab.teaching.lesson import Lesson
from graphlab.teaching.steps import isolated
from graphlab.teaching.training import metrics_of
from graphlab.wording import SKIPPED, VERDICTS

_TAUGHT = [verdict for verdict in VERDICTS if verdict != SKIPPED]


def require_usable(lesson: Lesson) -> None:
    subject = f"the lesson {lesson.name}"
    if not lesson.variants:
        raise GraphlabError(
            f"There are no variants in {subject}: put @lesson.variant(title, verdict, note) "
            "above each of its steps."
        )
    if not isinstance(lesson.references, Mapping) or not lesson.references:
        raise GraphlabError(f'The references of {subject} must be like {{"plain": reference}}.')
    for name in ("measured_steps", "training_steps") if lesson.trains else ("measured_steps",):
        if not isinstance(count := getattr(lesson, name), int) or count < 1:
            raise GraphlabError(f"The {name} of {subject} must be 1 or more, not {count!r}.")
    for name, variant in lesson.variants.items():
        with reported_as(f"Cannot build {subject}"):
            arguments = lesson.setup("cpu", **variant.options)
        with reported_as(f"Cannot use the variant {name} of {subject}"):
            bind(variant.step, arguments)
            if (verdict := variant.expected("cpu")) not in _TAUGHT:
                choices = ", ".join(_TAUGHT)
                raise GraphlabError(f"{verdict!r} is not a verdict; choose from {choices}.")
    with isolated(compiles=False):
        for scheme, reference in lesson.references.items():
            with reported_as(f"Cannot use the reference {scheme} of {subject}"):
                bind(reference, lesson.setup("cpu", **lesson.original.options))()
        if lesson.evaluate is not None:
            with reported_as(f"Cannot evaluate {subject}"):
                metrics_of(bind(lesson.evaluate, arguments))


@contextmanager
def reported_as(what: str) -> Iterator[None]:
    """Turn an error of the instructor's code into a sentence that says where it was raised."""
    try:
        yield
    except (Exception, SystemExit) as error:
        kind = "" if isinstance(error, GraphlabError) else f"{type(error).__name__}: "
        raise GraphlabError(f"{what}{_place(error)}: {kind}{error}") from error


def _place(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [(frame.filename, frame.lineno) for frame in frames if is_users_file(frame.filename)]
    if not own:
        return ""
    file, line = own[-1]
    return f" (line {line} of {cells.label(file) or Path(file).name})"
