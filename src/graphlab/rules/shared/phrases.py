"""Wording that several rules share."""

from __future__ import annotations

from collections.abc import Sequence

from graphlab.trace.events import Failure
from graphlab.trace.findings import Beat, Finding, NamedTensor
from graphlab.trace.graph import Node, Shape
from graphlab.trace.places import Line, Moment, Place
from graphlab.trace.remedies import Remedy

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


def beat(role: str, thing: Moment | Node | None, note: str) -> Beat:
    """A line of the story. Time 0 stands for before anything was observed."""
    return Beat(role, place_of(thing), thing.time or None if thing else None, note)


def where(place: Place | None, otherwise: str = "an unknown line") -> str:
    return str(place) if place else otherwise


def quoted(line: Line | None, otherwise: str) -> str:
    """A line by its code if that is short and whole, and else by its number."""
    if line is None:
        return otherwise
    code = line.text.partition("  #")[0].strip()
    is_whole = code.count("(") == code.count(")")
    return f"`{code}`" if 0 < len(code) <= 60 and is_whole else str(line)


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
