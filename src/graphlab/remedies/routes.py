"""Questions about the graph of one backward, and about the lines that built it."""

from __future__ import annotations

from collections.abc import Iterable

from graphlab.trace.graph import Node
from graphlab.trace.places import Line, Place


def descendants(sources: Iterable[Node], ordered: list[Node]) -> set[Node]:
    """`sources`, and what is computed from them. Each of `ordered` comes after its parents."""
    reached = set(sources)
    for node in ordered:
        if not reached.isdisjoint(node.parents):
            reached.add(node)
    return reached


def places_of(nodes: Iterable[Node]) -> tuple[Place, ...]:
    """The lines that made `nodes`, each once, in the order in which they ran."""
    places = [node.place for node in sorted(nodes, key=lambda each: each.time) if node.place]
    return tuple({calls_of(place): place for place in places}.values())


def calls_of(place: Place | None) -> tuple[tuple[str, int], ...]:
    """The lines that lead to a place, from the outermost in."""
    return tuple(line.key for line in reversed(place.chain)) if place else ()


def shared_depth(first: Place | None, second: Place | None) -> int | None:
    """How many calls two places have in common. None if one lies within the other's line."""
    pairs = enumerate(zip(calls_of(first), calls_of(second), strict=False))
    return next((depth for depth, (one, two) in pairs if one != two), None)


def beside(place: Place | None, other: Place | None) -> Line | None:
    """The call that one can repeat: the one in `other`'s function, not one inside `forward`."""
    depth = shared_depth(place, other)
    return place.chain[-1 - depth] if place and depth is not None else place
