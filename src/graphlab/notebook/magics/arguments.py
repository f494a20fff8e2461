"""Reading the words after a magic."""

from __future__ import annotations

import keyword

from graphlab.errors import GraphlabError
from graphlab.rules import all_rules


def cell_options(line: str) -> tuple[str | None, str | None]:
    """The trace's name and the expected kind, from `[--expect KIND] [NAME]`."""
    words = _words(line.replace("--expect=", "--expect "))
    expected = None
    if "--expect" in words:
        at = words.index("--expect")
        expected = "".join(words[at + 1 : at + 2])
        if expected not in all_rules():
            given = f", not {expected!r}" if expected else ""
            raise GraphlabError(f"--expect takes one of {', '.join(all_rules())}{given}.")
        del words[at : at + 2]
    return trace_name(" ".join(words), "%%graphlab [--expect KIND] [NAME]"), expected


def trace_name(text: str, usage: str) -> str | None:
    words = _words(text)
    for word in words:
        if word.startswith("-"):
            raise GraphlabError(f"There is no option {word}; the form is {usage}.")
    name = " ".join(words)
    if name and (not name.isidentifier() or keyword.iskeyword(name)):
        raise GraphlabError(f"{name!r} cannot be a variable's name; the form is {usage}.")
    return name or None


def _words(text: str) -> list[str]:
    return text.partition("#")[0].split()
