"""What is kept of a call whose nodes are not copied."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple
from weakref import ref

from torch import Tensor

from graphlab.recorder.cuts.trails import Trail
from graphlab.recorder.source.sites import Site
from graphlab.recorder.state.nodes import TAG, Round
from graphlab.recorder.torch_internals.autograd import AutogradNode
from graphlab.trace.graph import Module, Node
from graphlab.trace.places import Moment

_LOW = attrgetter("low")


class Note(NamedTuple):
    low: int  # its nodes have the sequence numbers from this one up to `high`
    high: int
    time: int
    site: Site
    module: Module | None
    action: str
    results: Sequence[ref[Tensor]]
    trails: Sequence[tuple[Trail, ...]]  # of each input that has some

    def is_alive(self) -> bool:
        return any((result := each()) is not None and result.requires_grad for each in self.results)


class Dropped:
    """Tags the nodes of a round that was never copied, in case one of them is met again."""

    __slots__ = ("backward", "notes", "round")
    owner = None

    def __init__(self, notes: list[Note], backward: Moment | None, round: Round) -> None:
        self.notes, self.backward, self.round = notes, backward, round

    def recall(self, node: Node) -> None:
        node.first_run = node.freed = self.backward
        if note := note_of(self.notes, node.sequence):
            node.time, node.place, node.module = note.time, note.site.place, note.module
            node.name = note.site.variable if node.sequence == note.high - 1 else None


def was_dropped(fn: AutogradNode) -> bool:
    return type(fn.metadata.get(TAG)) is Dropped


def note_of(notes: Sequence[Note], sequence: int) -> Note | None:
    """The note of the call that made the node with this sequence number."""
    index = bisect_right(notes, sequence, key=_LOW)
    return notes[index - 1] if index and sequence < notes[index - 1].high else None
