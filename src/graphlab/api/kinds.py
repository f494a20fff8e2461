"""The kinds of finding and warning that a user names, for `--fail-on` and the pytest marker."""

from __future__ import annotations

from collections.abc import Iterable

from graphlab.api.traces import Trace
from graphlab.errors import GraphlabError
from graphlab.rules import all_rules


def kinds_named(words: Iterable[object], asker: str) -> set[str]:
    """Each word is a kind, `any`, or several with commas between them."""
    names = [name.strip() for word in words for name in str(word).split(",")]
    for name in names or [""]:
        if name != "any" and name not in all_rules():
            given = f", not {name!r}" if name else ""
            raise GraphlabError(f"{asker} takes 'any' or some of {', '.join(all_rules())}{given}.")
    return set(all_rules() if "any" in names else names)


def kinds_found(trace: Trace) -> list[str]:
    """The kinds of a trace's findings and warnings, in their order, each once."""
    return list(dict.fromkeys(fault.kind for fault in (*trace.findings, *trace.warnings)))
