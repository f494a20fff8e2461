"""Wording that several rules share."""

from __future__ import annotations

from graphlab.trace.events import Failure
from graphlab.trace.findings import NamedTensor
from graphlab.trace.graph import Shape
from graphlab.trace.places import Place

_OPERATORS = {
    "__setitem__": "item assignment",
    "__iadd__": "+=",
    "__isub__": "-=",
    "__imul__": "*=",
    "__idiv__": "/=",
    "__itruediv__": "/=",
    "__ipow__": "**=",
    "data =": "assigning .data",
    "compiled call": "a compiled call",
}


def where(place: Place | None, otherwise: str = "an unknown line") -> str:
    return str(place) if place else otherwise


def operation(action: str | None) -> str:
    return _OPERATORS.get(action or "", action or "an unobserved operation")


def named(name: str | None, shape: Shape | None) -> NamedTensor | None:
    if name is None and shape is None:
        return None
    return NamedTensor(name, None if shape is None else list(shape))


def subject(tensor: NamedTensor | None, otherwise: str) -> str:
    """`critic.2.weight [1, 5]`, or `otherwise` with whatever is known."""
    if tensor is None:
        return otherwise
    return (
        f"{tensor.name or otherwise} {tensor.shape}" if tensor.shape else tensor.name or otherwise
    )


def subject_of(failure: Failure) -> NamedTensor | None:
    return named(failure.name, failure.shape)


def same_line(first: Place | None, second: Place | None) -> bool:
    """The same line, reached by the same calls."""
    if first is None or second is None:
        return False
    return [line.key for line in (first, *first.callers)] == [
        line.key for line in (second, *second.callers)
    ]
