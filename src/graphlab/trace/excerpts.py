"""Which lines of a source file go into a saved trace or a page.

The lines that are chosen for some places are chosen again from an excerpt that was made for more
of them, so a saved trace gives the same page as the recording did.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

CONTEXT = 4
_LONGEST_STATEMENT = 12


def excerpt(source: Sequence[str], named: Iterable[int]) -> dict[int, str]:
    """By number: the `named` lines, their neighbours, and the heads of their blocks."""
    kept: set[int] = set()
    for number in set(named).intersection(range(1, len(source) + 1)):
        last = max(number + CONTEXT, _end_of_statement(source, number))
        kept.update(range(max(1, number - CONTEXT), min(last, len(source)) + 1))
        kept.update(_heads(source, number))
    kept |= {number + 1 for number in kept if number + 2 in kept}  # a gap's mark takes a line too
    return {number: source[number - 1] for number in sorted(kept)}


def _end_of_statement(source: Sequence[str], first: int) -> int:
    depth = 0
    for number, text in enumerate(source[first - 1 : first - 1 + _LONGEST_STATEMENT], first):
        depth += sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))
        if depth <= 0:
            return number
    return first


def _heads(source: Sequence[str], number: int) -> Iterator[int]:
    indent = _indent(source[number - 1])
    while indent and (number := number - 1):
        text = source[number - 1]
        if _indent(text) < indent and text.lstrip()[:1] not in ("", "#", ")", "]", "}"):
            indent = _indent(text)
            yield number


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())
