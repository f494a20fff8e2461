"""What is kept of a call whose nodes are not copied, and how it becomes a record after all."""

from __future__ import annotations

from collections.abc import Sequence

from graphlab.recorder.call import Call
from graphlab.recorder.cuts.trails import Trail
from graphlab.recorder.source.assignments import Assignments
from graphlab.recorder.state.nodes import TAG, Graph, Origin, Round
from graphlab.recorder.state.storages import tick
from graphlab.recorder.torch_internals.autograd import AutogradNode, tensor_ref
from graphlab.trace.events import Op
from graphlab.trace.graph import Node
from graphlab.trace.places import Moment


class Note:
    __slots__ = ("action", "high", "low", "module", "results", "site", "time", "trails")

    def __init__(self, call: Call, trails: tuple[Trail, ...]) -> None:
        self.low, self.high = call.low, call.high
        self.time = tick()
        self.site, self.module, self.action = call.site, call.module, call.action
        self.results = [*map(tensor_ref, call.outputs)]
        self.trails = trails  # of its inputs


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
    for note in reversed(notes):
        if note.low <= sequence < note.high:
            return note
    return None


def copy_late(notes: Sequence[Note], graph: Graph, assignments: Assignments) -> list[Op]:
    """Copy the nodes that the noted calls' results still lead to, and return those calls."""
    origins = []
    for note in notes:
        origin = Origin(note.low, note.high, note.time, note.site.place, note.module)
        origin.outputs = [result for ref in note.results if (result := ref()) is not None]
        origin.cuts = note.trails
        origins.append(origin)
    graph.capture_late(origins)
    ops = []
    for note, origin in zip(notes, origins, strict=True):
        if origin.made:
            last = max(origin.made, key=lambda node: node.sequence)
            if len(note.results) == 1 and last.sequence == note.high - 1:
                assignments.name(last, note.site)
            ops.append(Op(note.time, note.site.place, note.action, note.module, (*origin.made,)))
    return ops
