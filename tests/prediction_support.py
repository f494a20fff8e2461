"""Checking a notebook's predictions against what its cells really showed."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from graphlab import predictions


def question_asked(source: str) -> str | None:
    """The name of the question, if `source` is a prediction's cell."""
    first_line = re.match(r"%%graphlab_predict +(\w\S*)", source)
    return first_line and first_line[1]


def assert_predictions_hold(cells: Iterable[Any]) -> None:
    """In each prediction among these executed cells, only the expected choice fits the output."""
    for cell in cells:
        if cell.cell_type == "code" and (name := question_asked(cell.source)):
            question = predictions.get(name)
            (output,) = cell.outputs
            text = output.data["text/plain"]
            matches = question.matches(text)
            assert matches == [question.expected], f"{name}: {matches} fit this output:\n{text}"
