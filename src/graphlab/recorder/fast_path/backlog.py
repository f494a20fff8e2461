"""All that has been noted and not yet told, and how it becomes full events after all."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

from graphlab.recorder.cuts.trails import merged
from graphlab.recorder.fast_path.noted_step import NotedStep
from graphlab.recorder.fast_path.notes import Note
from graphlab.recorder.listeners import Listeners
from graphlab.recorder.source.assignments import Assignments
from graphlab.recorder.state.nodes import Graph, Origin
from graphlab.trace.events import Backward, Event, Op
from graphlab.trace.graph import Node

_ROUNDS_REMEMBERED = 4  # as many as one iteration of a GAN may have


class _DroppedRound(NamedTuple):
    notes: list[Note]
    held: list[Event | NotedStep]
    backward: Backward
    roots: list[int]  # their sequence numbers


class Backlog:
    """The latest dropped rounds stay a while: a graph that is used twice is explained by them."""

    def __init__(self, graph: Graph, assignments: Assignments, listeners: Listeners) -> None:
        self._graph, self._assignments, self._listeners = graph, assignments, listeners
        self.notes: list[Note] = []
        self.held: list[Event | NotedStep] = []
        self.omitted = 0  # events that were not even made
        self._dropped: deque[_DroppedRound] = deque(maxlen=_ROUNDS_REMEMBERED)

    def drop_round(self, backward: Backward, roots: list[int], kept: int) -> None:
        """Count a round as dropped, apart from the last `kept` notes and what followed them."""
        notes, held = self.notes, self.held
        self.notes, self.held = [], []
        if kept:
            notes, self.notes = notes[:-kept], notes[-kept:]
            self.held = [event for event in held if event.time > self.notes[0].time]
            held = held[: len(held) - len(self.held)]
        self._dropped.append(dropped := _DroppedRound(notes, held, backward, roots))
        self._listeners.skip(_events_in(dropped) + self.omitted, 1)
        self.omitted = 0

    def oldest_time(self) -> int | None:
        """Of the calls that could still be copied."""
        rounds = (*(each.notes for each in self._dropped), self.notes)
        return next((notes[0].time for notes in rounds if notes), None)

    def latest_notes(self) -> list[Note]:
        return self._dropped[-1].notes if self._dropped else []

    def forget_dropped(self) -> None:
        self._dropped.clear()

    def tell(self) -> list[Node]:
        """Copy the nodes that are still alive, send the listeners their events, and return them."""
        rounds = self._rounds_in_use()
        notes = [*(note for each in rounds for note in each.notes), *self.notes]
        held = [*(event for each in rounds for event in each.held), *self.held]
        if rounds:
            self._listeners.skip(-sum(map(_events_in, rounds)), -len(rounds))
        self.notes, self.held = [], []
        events = [each.in_full() if isinstance(each, NotedStep) else each for each in held]
        ops = self._copy(notes)
        nodes = [node for op in ops for node in op.nodes]
        backwards = [_with_its_graph(each.backward, each.roots, nodes) for each in rounds]
        for event in sorted((*ops, *events, *backwards), key=lambda event: event.time):
            if isinstance(event, Backward):
                self._assignments.end_round()
            elif isinstance(event, Op) and (note := ops.get(event)):
                last = max(event.nodes, key=lambda node: node.sequence)
                if len(note.results) == 1 and last.sequence == note.high - 1:
                    self._assignments.name(last, note.site)
            self._listeners.take(event, None)
        return nodes

    def _rounds_in_use(self) -> list[_DroppedRound]:
        """The dropped rounds since the oldest graph that is still alive was begun."""
        rounds, self._dropped = list(self._dropped), deque(maxlen=_ROUNDS_REMEMBERED)
        notes = [*(note for each in rounds for note in each.notes), *self.notes]
        if any(first.high > second.low for first, second in pairwise(notes)):
            return []  # they ran in several threads, whose sequence numbers cannot be told apart
        for index, each in enumerate(rounds):
            has_outlived = self.notes and self.notes[0].time < each.backward.time
            if has_outlived or any(note.is_alive() for note in each.notes):
                return rounds[index:]
        return []

    def _copy(self, notes: Sequence[Note]) -> dict[Op, Note]:
        origins = []
        for note in notes:
            origin = Origin(note.low, note.high, note.time, note.site.place, note.module)
            origin.outputs = [result for ref in note.results if (result := ref()) is not None]
            origin.cuts = reduce(merged, filter(None, note.trails), ())
            origins.append(origin)
        self._graph.capture_late(origins)
        return {
            Op(note.time, note.site.place, note.action, note.module, tuple(origin.made)): note
            for note, origin in zip(notes, origins, strict=True)
            if origin.made
        }


def _events_in(dropped: _DroppedRound) -> int:
    return len(dropped.notes) + len(dropped.held) + 1


def _with_its_graph(backward: Backward, roots: list[int], nodes: Iterable[Node]) -> Backward:
    ran = [node for node in nodes if node.first_run and node.first_run.time == backward.time]
    backward.roots = tuple(node for node in ran if node.sequence in roots)
    backward.nodes = (*ran, *backward.fed)
    return backward
