"""Reading the words after a magic."""

from __future__ import annotations

import keyword
import re
from typing import NamedTuple

from graphlab.api.kinds import warnings_named
from graphlab.errors import GraphlabError
from graphlab.rules import all_rules


class Options(NamedTuple):
    name: str | None  # of the variable that takes the trace
    values: bool
    ignore: set[str]
    expected: str | None = None
    to_mend: str | None = None


def cell_options(line: str) -> Options:
    words = _words(line)
    ignore = _take_ignored(words)
    expected, to_mend = _take_kind(words, "--expect"), _take_kind(words, "--mend")
    if expected and to_mend:
        raise GraphlabError("--expect insists on a fault and --mend welcomes its end; choose one.")
    if to_mend in ignore:
        raise GraphlabError(f"--ignore would hide the {to_mend} that --mend looks for.")
    usage = "%%graphlab [--values] [--ignore KINDS] [--expect KIND | --mend KIND] [NAME]"
    return Options(_trace_name(words, usage), "--values" in words, ignore, expected, to_mend)


def on_options(line: str) -> Options:
    words = _words(line)
    ignore, usage = _take_ignored(words), "%graphlab on [--values] [--ignore KINDS] [NAME]"
    return Options(_trace_name(words, usage), "--values" in words, ignore)


def _take_kind(words: list[str], flag: str) -> str | None:
    if flag not in words:
        return None
    at = words.index(flag)
    kind = "".join(words[at + 1 : at + 2])
    if kind not in all_rules():
        given = f", not {kind!r}" if kind else ""
        raise GraphlabError(f"{flag} takes one of {', '.join(all_rules())}{given}.")
    del words[at : at + 2]
    return kind


def _take_ignored(words: list[str]) -> set[str]:
    given = []
    while "--ignore" in words:
        at = words.index("--ignore")
        given.append("".join(words[at + 1 : at + 2]))
        del words[at : at + 2]
    return warnings_named(given, "--ignore")


def patch_number(line: str) -> int | None:
    """The N of `fix [--apply N]`."""
    words = _words(line.replace("--apply=", "--apply "))
    if words and not (len(words) == 2 and words[0] == "--apply" and words[1].isdecimal()):
        raise GraphlabError("The form is %graphlab fix [--apply N].")
    return int(words[1]) if words else None


def lesson_options(line: str) -> tuple[str, bool, str | None]:
    """The NAME, whether to predict, and the FUNCTION of `lesson NAME --predict --step FUNCTION`."""
    usage = "the form is %graphlab lesson NAME [--predict] [--step FUNCTION]"
    # NAME may be a path with spaces, so the line is cut only before options.
    uncommented = re.sub(r"""("[^"]*"|'[^']*')|(?:^|\s)#.*""", r"\1", line)
    name, *options = re.split(r"(?:^|\s)--", uncommented)
    predict, step = False, None
    for option in options:
        flag, *values = option.replace("=", " ", 1).split() or [""]
        if flag == "predict":
            predict = True
        elif flag != "step":
            raise GraphlabError(f"There is no option --{flag}; {usage}.")
        elif values and values[0].isidentifier():
            step = values.pop(0)
        else:
            raise GraphlabError(f"--step takes the name of a function; {usage}.")
        name = " ".join([name, *values])
    return name.strip().strip("\"'"), predict, step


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
    return (
        text.partition("#")[0]
        .replace("--expect=", "--expect ")
        .replace("--mend=", "--mend ")
        .replace("--ignore=", "--ignore ")
        .split()
    )
