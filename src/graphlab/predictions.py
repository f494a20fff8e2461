"""The questions that the course asks before it shows a cell's output."""

from __future__ import annotations

import difflib
from functools import cache

from graphlab.errors import GraphlabError
from graphlab.teaching import course
from graphlab.teaching.question import Question

__all__ = ["Question", "get", "names"]


def names() -> list[str]:
    return list(_questions())


def get(name: str) -> Question:
    if name not in _questions():
        close = difflib.get_close_matches(name, names(), n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise GraphlabError(
            f"The course has no question {name!r}, and no variable of that name holds a Question."
            + hint
        )
    return _questions()[name]


@cache
def _questions() -> dict[str, Question]:
    found: dict[str, Question] = {}
    for chapter in course.chapters_with("questions"):
        for question in course.part_of(chapter, "questions").QUESTIONS:
            if found.setdefault(question.name, question) is not question:
                raise GraphlabError(f"Two questions of the course are named {question.name!r}.")
    return found
