"""Reading the words after a magic."""

from __future__ import annotations

import keyword
from typing import NamedTuple

from graphlab.errors import GraphlabError
from graphlab.rules import all_rules


class Options(NamedTuple):
    name: str | None  # of the variable that takes the trace
    values: bool
    expected: str | None = None


def cell_options(line: str) -> Options:
    words = _words(line.replace("--expect=", "--expect "))
    expected = None
    if "--expect" in words:
        at = words.index("--expect")
        expected = "".join(words[at + 1 : at + 2])
        if expected not in all_rules():
            given = f", not {expected!r}" if expected else ""
            raise GraphlabError(f"--expect takes one of {', '.join(all_rules())}{given}.")
        del words[at : at + 2]
    usage = "%%graphlab [--values] [--expect KIND] [NAME]"
    return Options(_trace_name(words, usage), "--values" in words, expected)


def on_options(line: str) -> Options:
    words = _words(line)
    return Options(_trace_name(words, "%graphlab on [--values] [NAME]"), "--values" in words)


def _trace_name(words: list[str], usage: str) -> str | None:
    words = [word for word in words if word != "--values"]
    for word in words:
        if word.startswith("-"):
            raise GraphlabError(f"There is no option {word}; the form is {usage}.")
    name = " ".join(words)
    if name and (not name.isidentifier() or keyword.iskeyword(name)):
        raise GraphlabError(f"{name!r} cannot be a variable's name; the form is {usage}.")
    return name or None


def _words(text: str) -> list[str]:
    return text.partition("#")[0].split()
