"""Advice, and the lines that it speaks of."""

from __future__ import annotations

import re
from collections.abc import Sequence

from graphlab.remedies.routes import beside
from graphlab.trace.events import Use
from graphlab.trace.findings import Finding
from graphlab.trace.graph import Node
from graphlab.trace.places import Line, Moment, Place
from graphlab.trace.remedies import Remedy


class Advice:
    """What to do, and then what not to do."""

    def __init__(self, remedies: Sequence[Remedy], *cautions: str) -> None:
        self._remedies, self._cautions = tuple(remedies), cautions

    def with_caution(self, caution: str) -> Advice:
        return Advice(self._remedies, caution, *self._cautions)

    def give(self, finding: Finding) -> Finding:
        sentences = " ".join(remedy.advice for remedy in self._remedies if remedy.advice)
        finding.advice = tuple(filter(None, (sentences, *self._cautions)))
        finding.remedies = self._remedies
        return finding


def place_of(thing: Moment | Node | None) -> Place | None:
    return thing.place if thing else None


def saved_place(use: Use) -> Place | None:
    # Inside a compiled region the call stands for the line; a checkpoint saves at its own.
    return use.node.place if use.node.region else use.saved.origin or use.node.place


def where(place: Place | None, otherwise: str = "an unknown line") -> str:
    return str(place) if place else otherwise


def quoted(line: Line | None, otherwise: str) -> str:
    """A line by its code if that is short and whole, and else by its number."""
    if line is None:
        return otherwise
    code = re.sub(r"""\s*#[^'"]*$|  #.*""", "", line.text).strip()
    is_whole = code.count("(") == code.count(")")
    return f"`{code}`" if 0 < len(code) <= 60 and is_whole else str(line)


def in_its_call(place: Place | None, other: Place | None, otherwise: str) -> str:
    """A helper's line together with its call, if `other` lies in another call of that helper."""
    call = beside(place, other)
    helpers = [(line.file, line.function) for line in other.chain] if other else []
    if not (place and call) or call is place or (place.file, place.function) not in helpers:
        return quoted(place, otherwise)
    is_twin = other and any(
        line.text == call.text for line in other.callers if line.key != call.key
    )
    return f"{quoted(place, otherwise)} in the call {f'at {call}' if is_twin else quoted(call, '')}"


def same_line(first: Place | None, second: Place | None) -> bool:
    """The same line, reached by the same calls."""
    if first is None or second is None:
        return False
    return [line.key for line in (first, *first.callers)] == [
        line.key for line in (second, *second.callers)
    ]
