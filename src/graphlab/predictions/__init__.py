"""The questions that the course asks before it shows a cell's output.

Each public module of this package holds one chapter's `QUESTIONS`.
"""

from __future__ import annotations

import difflib
import importlib
import pkgutil
from functools import cache

from graphlab.errors import GraphlabError
from graphlab.predictions._question import Question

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
    for chapter in pkgutil.iter_modules(__path__):
        if not chapter.name.startswith("_"):
            for question in importlib.import_module(f"{__name__}.{chapter.name}").QUESTIONS:
                if found.setdefault(question.name, question) is not question:
                    raise GraphlabError(f"Two questions of the course are named {question.name!r}.")
    return found
