"""Wording that several rules share."""

from __future__ import annotations

from graphlab.remedies.phrases import place_of
from graphlab.trace.events import Failure
from graphlab.trace.findings import Beat, NamedTensor
from graphlab.trace.graph import Node, Shape
from graphlab.trace.places import Moment

FUNCTIONAL_CALL = (
    "A parameter cannot take on a history. Keep the updated weights as new tensors in a dict, and"
    " run the model on them with torch.func.functional_call(model, weights, inputs)."
)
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


def beat(role: str, thing: Moment | Node | None, note: str) -> Beat:
    """A line of the story. Time 0 stands for before anything was observed."""
    return Beat(role, place_of(thing), thing.time or None if thing else None, note)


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
