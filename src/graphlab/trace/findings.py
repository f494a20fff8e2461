"""A diagnosis, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from graphlab.trace.events import Use
from graphlab.trace.graph import Node
from graphlab.trace.places import Line, Place
from graphlab.trace.remedies import Remedy


@dataclass(slots=True)
class NamedTensor:
    name: str | None
    shape: list[int] | None


@dataclass(slots=True, eq=False)
class Beat:
    """One line of a finding's story. A place or a time that was not observed is None."""

    role: str  # "saved", "changed", "needed", "freed", "compiled", "cut", …
    place: Place | None
    time: int | None
    note: str


@dataclass(slots=True, eq=False)
class Finding:
    """One fault: which tensor, which lines, and what to do."""

    kind: str
    tensor: NamedTensor | None
    saved: Place | None
    culprit: Place | None
    failed: Place | None
    headline: str
    notes: tuple[str, ...] = field(default=(), repr=False)
    story: tuple[Beat, ...] = field(default=(), repr=False)  # in the order in which it happened
    advice: tuple[str, ...] = field(default=(), repr=False)
    raised: bool = True  # torch raised on this very fault
    count: int = 1  # how often it happened; everything else describes the first time
    time: int = field(default=0, repr=False)  # of the event that revealed it
    node: Node | None = field(default=None, repr=False)  # the node at fault
    uses: tuple[Use, ...] = field(default=(), repr=False)  # its tensor, then those spoiled with it
    remedies: tuple[Remedy, ...] = field(default=(), repr=False)  # the best first
    # Where it is marked among the vitals: since which step, and in which layers if not in all.
    step: int | None = field(default=None, repr=False)
    layers: tuple[str, ...] = field(default=(), repr=False)

    @property
    def identity(self) -> tuple[object, ...]:
        """Two findings with the same kind and lines are one fault."""
        places = (self.saved, self.culprit, self.failed)
        return self.kind, *(place and place.key for place in places)

    @property
    def message(self) -> str:
        """The explanation as prose."""
        return " ".join((self.headline, *self.notes, *self.advice))

    def to_dict(self) -> dict[str, Any]:
        """The finding as `graphlab run --json` reports it."""
        return {
            "kind": self.kind,
            "tensor": self.tensor and {"name": self.tensor.name, "shape": self.tensor.shape},
            "saved": _place_dict(self.saved),
            "culprit": _place_dict(self.culprit),
            "failed": _place_dict(self.failed),
            "message": self.message,
            "count": self.count,
            "raised": self.raised,
        }


def _line_dict(line: Line) -> dict[str, Any]:
    return {"file": line.file, "line": line.line, "function": line.function, "text": line.text}


def _place_dict(place: Place | None) -> dict[str, Any] | None:
    if place is None:
        return None
    return _line_dict(place) | {
        "callers": [_line_dict(caller) for caller in place.callers],
        "library": place.library and _line_dict(place.library),
    }
