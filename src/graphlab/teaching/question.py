"""A question about what a cell will show."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from graphlab.errors import GraphlabError


@dataclass(frozen=True)
class Question:
    """`choices` maps each choice to a regular expression that the output matches if it is true.

    `then` explains the choice `expected`. Every text may hold `code` between backticks.
    """

    name: str
    ask: str
    choices: Mapping[str, str]
    then: str
    expected: str

    def __post_init__(self) -> None:
        problem = f"The question {self.name!r}"
        if not isinstance(self.choices, Mapping) or len(self.choices) < 2:
            raise GraphlabError(
                f"{problem} needs a dict of two or more choices and their patterns."
            )
        if self.expected not in self.choices:
            raise GraphlabError(f"{problem} expects {self.expected!r}, which is not a choice.")
        for choice, pattern in self.choices.items():
            try:
                re.compile(pattern)
            except (re.error, TypeError) as error:
                raise GraphlabError(
                    f"{problem} has a bad pattern for {choice!r}: {error}."
                ) from None

    def matches(self, output: str) -> list[str]:
        """The choices that fit a cell's plain text."""
        return [
            choice
            for choice, pattern in self.choices.items()
            if re.search(pattern, output, re.MULTILINE)
        ]
