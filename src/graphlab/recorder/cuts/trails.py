"""Following tensors that were cut off from their graph, to say later which line cut them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from graphlab.recorder.state.tensors import tensors_in
from graphlab.recorder.state.weak_table import WeakTable
from graphlab.trace.events import Cut
from graphlab.trace.graph import Node, ancestry

_TRAILS_PER_TENSOR = 4
_SOURCES_REMEMBERED = 512
_ESCAPES_REMEMBERED = 16


@dataclass(slots=True, eq=False)
class Trail:
    """A cut, carried along by every tensor that is computed from its result."""

    cut: Cut
    sources: set[Node]  # the graph that it left behind
    discrete: bool = False  # it has since passed through integers, so undoing it would not help
    result: int = 0  # the id of the tensor that the cut returned


class Cuts:
    def __init__(self) -> None:
        self.by_tensor: WeakTable[tuple[Trail, ...]] = WeakTable()
        self.aliases: WeakTable[bool] = WeakTable()  # results of `.data`
        self.escapes: deque[Trail] = deque(maxlen=_ESCAPES_REMEMBERED)  # to Python or NumPy
        self._recent: deque[Trail] = deque()

    def start(self, cut: Cut, sources: Iterable[Node]) -> Trail:
        trail = Trail(cut, set(sources), cut.how == "discrete")
        # A replay buffer keeps its trails for good, but must not keep their graphs.
        self._recent.append(trail)
        if len(self._recent) > _SOURCES_REMEMBERED:
            self._recent.popleft().sources.clear()
        return trail

    def trails(self, tensors: Iterable[Tensor]) -> tuple[Trail, ...]:
        found: tuple[Trail, ...] = ()
        for tensor in tensors:
            if trails := self.by_tensor.get(tensor):
                found = _merged(found, trails) if found else trails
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
                trail if trail.discrete else Trail(trail.cut, trail.sources, True)
                for trail in trails
            )
        self.by_tensor.put(tensor, trails[-_TRAILS_PER_TENSOR:])

    def forget(self, tensor: Tensor) -> None:
        self.by_tensor.discard(tensor)
        self.aliases.discard(tensor)

    def clear(self) -> None:
        self.by_tensor.clear()
        self.aliases.clear()

    def behind_loss(self, loss: Tensor, trained: set[Node]) -> tuple[Cut, ...]:
        """Why `loss` has no graph. `trained` are the leaves that the optimizers hold."""
        trails = self.trails([loss])
        constants = [trail for trail in trails if trail.cut.how == "constant"]
        rebuilt = [trail for trail in trails if trail.cut.how == "rebuilt"]
        if made_here := [trail.cut for trail in constants if trail.result == id(loss)]:
            return tuple(made_here)
        direct = [trail for trail in trails if trail not in constants + rebuilt]
        # Numbers carry no trail. But if no tensor links the loss to the model, a number must.
        escapes = self.open_escapes() if rebuilt or not constants else []
        ranks = [*_ranked(direct), escapes]
        if trained:
            relevant = [[t for t in rank if _leads_to(t, trained)] for rank in ranks]
            ranks = relevant if any(relevant) else ranks
        best = _first_filled(ranks)
        if not any(ranks[:-1]) and len(best) != 1 and rebuilt:
            return _first_filled([rebuilt])
        return best

    def before_input(self, trails: Iterable[Trail], wanted: set[Node]) -> tuple[Cut, ...]:
        """Which of a graph's `trails` keep it from reaching one of `wanted`."""
        ranks = [*_ranked(list(trails)), self.open_escapes()]
        return _first_filled([[t for t in rank if _leads_to(t, wanted)] for rank in ranks])

    def open_escapes(self) -> list[Trail]:
        """Escapes from graphs that have had no backward; the others are mere logging."""
        return [
            trail
            for trail in self.escapes
            if any(node.first_run is None and node.parents for node in trail.sources)
        ]


def _ranked(trails: list[Trail]) -> list[list[Trail]]:
    """A cut that can be undone is the cause rather than a mask or an index beside it."""
    return [[t for t in trails if not t.discrete], [t for t in trails if t.discrete]]


def _leads_to(trail: Trail, wanted: set[Node]) -> bool:
    return not wanted.isdisjoint(ancestry(trail.sources))


def _first_filled(ranks: list[list[Trail]]) -> tuple[Cut, ...]:
    best = next((rank for rank in ranks if rank), [])
    return tuple({_line(trail): trail.cut for trail in best}.values())


def _merged(first: tuple[Trail, ...], second: tuple[Trail, ...]) -> tuple[Trail, ...]:
    if first is second:
        return first
    return tuple({(_line(trail), trail.discrete): trail for trail in first + second}.values())


def _line(trail: Trail) -> object:
    place = trail.cut.place
    return place and place.key
