"""Following tensors that were cut off from their graph, to say later which line cut them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from graphlab.recorder.cuts import number_flow
from graphlab.recorder.observe.training.values import Numbers
from graphlab.recorder.state.tensors import tensors_in
from graphlab.recorder.state.weak_table import WeakTable
from graphlab.trace.events import Cut
from graphlab.trace.graph import Node
from graphlab.trace.places import Place

SUMS = frozenset(
    form.format(name) for name in ("add", "sub") for form in ("{}", "{}_", "__r{}__", "__i{}__")
)
PRODUCTS = frozenset(
    ("mul", "mul_", "multiply", "__rmul__", "div", "div_", "true_divide", "__rdiv__")
)
_TO_ARRAYS = ("numpy", "__array__")
_TRAILS_PER_TENSOR = 8
_SOURCES_REMEMBERED = 512
_ESCAPES_REMEMBERED = 16
_OPERANDS_REMEMBERED = 64


@dataclass(slots=True, eq=False)
class Trail:
    """A cut, carried along by every tensor that is computed from its result."""

    cut: Cut
    sources: set[Node]  # the graph that it left behind
    discrete: bool = False  # it has since passed through integers, so undoing it would not help
    is_mixed: bool = False  # values that came from no cut have since been combined with it
    is_weightless: bool = False  # it has since been multiplied by 0

    def has_had_backward(self) -> bool:
        return any(each.first_run and each.first_run.action == "backward" for each in self.sources)


class Escape(NamedTuple):
    """Values that left torch for Python or NumPy, where no trail can follow them."""

    trail: Trail
    place: Place | None
    action: str


class Cuts:
    def __init__(self) -> None:
        self.by_tensor: WeakTable[tuple[Trail, ...]] = WeakTable()
        self.aliases: WeakTable[bool] = WeakTable()  # results of `.data`
        # These two stand apart, since every operation looks its inputs up in `by_tensor`.
        self.constants: WeakTable[tuple[Cut, ...]] = WeakTable()  # computed from nothing else
        self.deep_copies: WeakTable[tuple[Trail, ...]] = WeakTable()  # of parameters
        self.escapes: deque[Escape] = deque(maxlen=_ESCAPES_REMEMBERED)
        self.recent: deque[Trail] = deque()
        # Small operands on a device, which are read when the check for NaN waits for it anyway.
        self.operands: deque[Numbers] = deque(maxlen=_OPERANDS_REMEMBERED)
        self.sums: set[object] = set()  # the sites where a cut tensor has been added to a graph

    def start(self, cut: Cut, sources: Iterable[Node]) -> Trail:
        trail = Trail(cut, set(sources), cut.how == "discrete")
        # A replay buffer keeps its trails for good, but must not keep their graphs.
        self.recent.append(trail)
        if len(self.recent) > _SOURCES_REMEMBERED:
            self.recent.popleft().sources.clear()
        return trail

    def trails(self, tensors: Iterable[Tensor]) -> tuple[Trail, ...]:
        found: tuple[Trail, ...] = ()
        for tensor in tensors:
            if trails := self.by_tensor.get(tensor):
                found = merged(found, trails)
        return found

    def trails_in(self, values: Sequence[Any]) -> tuple[Trail, ...]:
        """As `trails`, for a call's arguments. Most have none, which is quick to see."""
        if entries := self.by_tensor.entries:
            for value in values:
                if id(value) in entries or isinstance(value, (list, tuple)):
                    return self.trails(tensors_in(values))
        return ()

    def mark(self, tensor: Tensor, trails: tuple[Trail, ...]) -> None:
        if not (tensor.is_floating_point() or tensor.is_complex()):
            trails = tuple(
                t if t.discrete else Trail(t.cut, t.sources, True, t.is_mixed, t.is_weightless)
                for t in trails
            )
        self.by_tensor.put(tensor, trails[-_TRAILS_PER_TENSOR:])

    def forget(self, tensor: Tensor) -> None:
        for table in (self.by_tensor, self.aliases, self.constants, self.deep_copies):
            table.discard(tensor)

    def clear(self) -> None:
        for table in (self.by_tensor, self.aliases, self.constants, self.deep_copies):
            table.clear()

    def open_escapes(self) -> list[Escape]:
        """Escapes from graphs that have had no backward; the others are mere logging."""
        return [
            escape
            for escape in self.escapes
            if any(node.first_run is None and node.parents for node in escape.trail.sources)
        ]

    def escapes_into(self, places: Iterable[Place | None], carried: Iterable[Trail]) -> list[Trail]:
        """The escapes whose numbers go into a loss, which is made or used at `places`."""
        rebuilt = (trail.cut.place for trail in carried if trail.cut.how == "rebuilt")
        ends = [place for place in (*places, *rebuilt) if place]
        return [
            trail
            for trail, place, action in self.open_escapes()
            if place and number_flow.reaches(place, action, ends)
        ]


def merged(first: tuple[Trail, ...], second: tuple[Trail, ...]) -> tuple[Trail, ...]:
    if first is second or not first:
        return second
    unique = {(_line(trail), trail.discrete, trail.is_mixed): trail for trail in first + second}
    return tuple(unique.values())


def _line(trail: Trail) -> object:
    place = trail.cut.place
    return place and place.key
