"""The kinds of finding and warning that a user names, as for `--fail-on` and `--ignore`."""

from __future__ import annotations

from collections.abc import Iterable

from graphlab.api.traces import Trace
from graphlab.errors import GraphlabError
from graphlab.rules import all_rules


def kinds_named(words: Iterable[object], asker: str, among: Iterable[str] = ()) -> set[str]:
    """Each word is a kind, `any`, or several with commas between them."""
    kinds = list(among or all_rules())
    names = [name.strip() for word in words for name in str(word).split(",")]
    for name in names or [""]:
        if name != "any" and name not in kinds:
            given = f", not {name!r}" if name else ""
            raise GraphlabError(f"{asker} takes 'any' or some of {', '.join(kinds)}{given}.")
    return set(kinds if "any" in names else names)


def warnings_named(words: Iterable[object], asker: str) -> set[str]:
    """For silencing, which may name none, and only warnings."""
    among = [kind for kind, rule in all_rules().items() if rule.is_warning]
    return kinds_named(given, asker, among) if (given := list(words)) else set()


def kinds_found(trace: Trace) -> list[str]:
    """The kinds of a trace's findings and warnings, in their order, each once."""
    return list(dict.fromkeys(fault.kind for fault in (*trace.findings, *trace.warnings)))
