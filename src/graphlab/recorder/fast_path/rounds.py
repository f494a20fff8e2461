"""Saving work on a loop that only repeats itself.

Copying a graph costs as much as a small model's whole step. So once many rounds in a row have
made the same calls, with nothing else between forward and backward, calls are only noted. If the
round ends the same way, its backward freed all that it saved and no fault is possible. If anything
else happens first, the notes become full records there and then. A write that is sure to move the
version counter can wait too, since torch will raise if it matters. So can a cut that the copied
rounds also made, as when a loss is logged before its backward.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from graphlab.recorder.fast_path.deferred_cuts import StandIns
from graphlab.recorder.source.sites import Site
from graphlab.recorder.state.leaves import Leaf
from graphlab.recorder.state.nodes import TAG, Graph, Origin, held_edges, start_of, was_skipped
from graphlab.recorder.torch_internals.autograd import AccumulateGrad, AutogradNode, sequence_of
from graphlab.trace.events import Event, Op
from graphlab.trace.graph import Module, Node
from graphlab.trace.places import Moment

ROUNDS_IN_FULL = 8
MAX_HELD = 10_000
_CALLS_OF_A_LARGE_ROUND = 40  # a quarter as many of those are copied
_LONGEST_ROUND = 200_000
_SAFE_TO_RECURSE = 500
# `_, predicted = scores.max(1)` leaves a node beside the graph, but one that saves only indices.
_SELECTIONS = {"max", "min", "topk", "sort"}

# The first and the next sequence number, the time, site, module and action of a call, weak
# references to its results, and the trails of its inputs.
Note = tuple[int, int, int, Site, Module | None, str, list[weakref.ref[Tensor]], tuple[Any, ...]]


@dataclass(slots=True)
class Reach:
    """The graph of a noted round."""

    nodes: list[AutogradNode]  # that its backward runs
    beside: list[AutogradNode]  # that live on without being run
    leaves: list[Leaf]


class Finished:
    """Tags the nodes of a round that was never copied, in case one of them is met again."""

    __slots__ = ("backward", "notes")
    owner = None

    def __init__(self, notes: list[Note], backward: Moment | None) -> None:
        self.notes, self.backward = notes, backward

    def recall(self, node: Node) -> None:
        node.first_run = node.freed = self.backward
        for low, high, time, site, module, *_ in self.notes:
            if low <= node.sequence < high:
                node.time, node.place, node.module = time, site.place, module
                node.name = site.variable if node.sequence == high - 1 else None


class Routine:
    def __init__(self, graph: Graph) -> None:
        self.engaged = False
        self.calls: list[object] = []  # the site and module of each of this round's calls
        self.notes: list[Note] = []
        self.held: list[Event] = []  # events that wait to see whether this round is kept
        self.optimizers: set[int] = set()  # the ids of those whose steps are part of the routine
        self.omitted = 0  # their calls, which are not even held
        self.stand_ins = StandIns()
        self._graph = graph
        self._previous: list[object] = []
        self._streak = 0
        self._thread = 0

    def admits(self, site: Site, module: Module | None) -> bool:
        """Count a plain call into the round, unless it cannot be part of a repeat."""
        thread = threading.get_ident()
        if not self.calls:
            self._thread = thread
        limit = len(self._previous) if self.engaged else _LONGEST_ROUND
        if thread != self._thread or len(self.calls) >= limit:
            return False
        # By name, since `nn.ReLU()(x)` makes a new module each time.
        self.calls += site, module and (module.path or module.kind)
        return True

    def defers_cut(self, site: Site, fn: AutogradNode, sources: set[Node]) -> bool:
        """Add a stand-in for an uncopied node to `sources`, if this cut is part of the routine."""
        model, sequence = self.stand_ins.models.get(site), sequence_of(fn)
        if model is not None and was_skipped(fn):
            sources.add(model)
            return True
        is_noted = self.notes and sequence >= self.notes[0][0]
        is_here = threading.get_ident() == self._thread
        if model is None or not (is_noted and is_here) or len(self.stand_ins.waiting) >= MAX_HELD:
            return False
        self.stand_ins.add(sources, model, sequence)
        return True

    def repeats(self) -> bool:
        return self.calls == self._previous and threading.get_ident() == self._thread

    def end_round(self) -> None:
        """A plain backward has succeeded."""
        self._streak = self._streak + 1 if self.calls and self.repeats() else 0
        self._previous, self.calls = self.calls, []
        is_large = len(self._previous) >= 2 * _CALLS_OF_A_LARGE_ROUND
        self.engaged = self._streak >= (ROUNDS_IN_FULL / 4 if is_large else ROUNDS_IN_FULL)
        if not self._streak:
            self.stand_ins.models.clear()

    def omits(self, optimizer: object) -> bool:
        """Whether this call of an optimizer can go unrecorded, and if so count it."""
        is_routine = self.engaged and id(optimizer) in self.optimizers
        self.omitted += is_routine
        return is_routine

    def reach(self, outputs: Sequence[Any]) -> Reach | None:
        """What a backward will run, if that is this round's whole graph and nothing older."""
        if not (self.notes and self.repeats()) or not all(isinstance(x, Tensor) for x in outputs):
            return None
        nodes: list[AutogradNode] = [start_of(output) for output in outputs]
        if None in nodes:
            return None
        seen = set(nodes)
        leaves = []
        for node in nodes:
            if TAG in node.metadata:
                return None
            for parent, _ in node.next_functions:
                if parent is not None and parent not in seen:
                    seen.add(parent)
                    if type(parent) is AccumulateGrad:
                        leaves.append(self._graph.leaves.of(parent.variable))
                    else:
                        nodes.append(parent)
        if len(nodes) > _SAFE_TO_RECURSE:
            for node in nodes:
                held_edges(node)
        beside = []
        for note in self.notes:
            for ref in note[6]:
                result = ref()
                if result is None or (fn := start_of(result)) in seen or not result.requires_grad:
                    continue
                if not (note[5] in _SELECTIONS and _only_selects(fn, seen)):
                    return None
                beside.append(fn)
        return Reach(nodes, beside, leaves)

    def skip(self, reach: Reach, backward: Moment) -> int:
        """Close a round that was only noted, and return how many events it had."""
        finished = Finished(self.notes, backward)
        for node in reach.nodes:
            node.metadata[TAG] = finished
        for node in reach.beside:
            node.metadata[TAG] = Finished(self.notes, None)
        self.stand_ins.finish(backward)
        count = len(self.notes) + len(self.held) + self.omitted + 1
        self.notes, self.held, self.omitted = [], [], 0
        return count

    def catch_up(self, name_result: Callable[[Node, Site], None]) -> list[Event]:
        """Leave the routine, and return in full the events that were noted or held."""
        notes, events = self.notes, self.held
        self.notes, self.held, self.calls = [], [], []
        self.engaged, self._streak = False, 0
        self.optimizers.clear()
        origins = []
        for low, high, time, site, module, _, refs, trails in notes:
            results = [result for ref in refs if (result := ref()) is not None]
            origins.append(
                Origin(low, high, time, site.place, module, outputs=results, cuts=trails)
            )
        self._graph.capture_late(origins)
        self.stand_ins.replace(node for origin in origins for node in origin.made)
        for origin, (_, high, _, site, _, action, refs, _) in zip(origins, notes, strict=True):
            if origin.made:
                last = max(origin.made, key=lambda node: node.sequence)
                if len(refs) == 1 and last.sequence == high - 1:
                    name_result(last, site)
                events.append(
                    Op(origin.time, site.place, action, origin.module, tuple(origin.made))
                )
        return sorted(events, key=lambda event: event.time)


def _only_selects(fn: AutogradNode, graph: set[AutogradNode]) -> bool:
    """Whether `fn` has one input, which is in `graph` or in an earlier round."""
    if fn is None or len(fn.next_functions) != 1:
        return False
    parent = fn.next_functions[0][0]
    return parent in graph or (parent is not None and TAG in parent.metadata)
