"""Saving work on a loop that holds no surprises.

Copying a graph costs as much as a small model's whole step. A *round* is what happens up to and
including a backward. Once several rounds in a row have held only familiar calls, calls are only
*noted*. If the round's backward succeeds, it freed all that it saved, no fault is possible, and the
round is *dropped*. If anything unusual happens first, the recorder *catches up*: the notes become
full records there and then. A write that is sure to move the version counter can wait, since torch
will raise if it matters. So can a cut that the copied rounds also made, as when a loss is logged.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from graphlab.recorder.call import Call, Kind
from graphlab.recorder.cuts.trails import Cuts
from graphlab.recorder.fast_path.can_wait import are_private, is_sure_to_count
from graphlab.recorder.fast_path.deferred_cuts import DeferredCuts
from graphlab.recorder.fast_path.noted_graph import NotedGraph
from graphlab.recorder.fast_path.notes import Note, copy_late, was_dropped
from graphlab.recorder.listeners import Listeners
from graphlab.recorder.source.assignments import Assignments
from graphlab.recorder.source.sites import Site
from graphlab.recorder.state.nodes import Graph, start_of
from graphlab.recorder.state.running import RunningBackward
from graphlab.recorder.state.storages import Watches
from graphlab.recorder.state.tensors import tensors_in
from graphlab.recorder.torch_internals.autograd import SHOWS_RAW_SAVED, saved_hooks_active
from graphlab.trace.events import Backward, Event
from graphlab.trace.graph import Node
from graphlab.trace.places import Moment

ROUNDS_IN_FULL = 8  # after the last one that held anything new
_CALLS_OF_A_LARGE_ROUND = 40  # a quarter as many of those are copied
_ROUNDS_A_NOTE_WAITS = 16
_MAX_NOTES = 200_000
_MAX_HELD = 10_000
_MAX_FAMILIAR = 50_000


class FastPath:
    """Every event leaves the recorder through `emit`, which may hold it back."""

    def __init__(
        self,
        graph: Graph,
        watches: Watches,
        cuts: Cuts,
        assignments: Assignments,
        running: Sequence[RunningBackward],
        listeners: Listeners,
    ) -> None:
        self._graph, self._watches, self._cuts = graph, watches, cuts
        self._assignments, self._running, self._listeners = assignments, running, listeners
        self._is_noting = False
        self._streak = 0  # rounds since the last catch-up
        self._calls = 0  # that made nodes in this round
        self._thread = 0  # that made them; each thread numbers its nodes apart
        self._familiar: dict[tuple[Site, str], bool] = {}  # False: it must always be copied
        self._optimizers: set[int] = set()  # the ids of those that stepped in a noted round
        self._notes: list[Note] = []
        self._waited = 0  # the backward calls that the first note has outlived
        self._held: list[Event] = []  # events that wait to see whether this round is dropped
        self._omitted = 0  # events that were not even made
        self._deferred_cuts = DeferredCuts()

    def emit(self, event: Event, error: BaseException | None = None) -> None:
        if self._is_noting:
            if error is None and type(event) is not Backward and len(self._held) < _MAX_HELD:
                self._held.append(event)
                return
            self.catch_up()
        self._listeners.take(event, error)

    # Leaving the fast path

    def catch_up(self) -> None:
        """Record in full whatever was only noted, and copy the next few rounds too."""
        notes, held = self._notes, self._held
        self._notes, self._held = [], []
        self._is_noting, self._streak, self._calls, self._waited = False, 0, 0, 0
        self._optimizers.clear()
        ops = copy_late(notes, self._graph, self._assignments)
        self._deferred_cuts.resolve(node for op in ops for node in op.nodes)
        for event in sorted((*ops, *held), key=lambda event: event.time):
            self._listeners.take(event, None)
        for backward in self._running:
            backward.read_graph()

    def interrupt(self) -> None:
        """Something needs the records of the live graph. Between two rounds there is none."""
        if self._calls or self._notes:
            self.catch_up()

    def never_note(self, call: Call) -> None:
        """`call` made a node that hides what it saved, which must be guessed at once."""
        self._familiar[call.site, call.action] = False

    # Operations

    def note(self, call: Call) -> bool:
        """Take a call that made nodes. False if its nodes must be copied now."""
        # A write was judged before it happened: afterwards, what it overwrote is gone.
        if not (call.targets and self._is_noting) and not (
            self._admits(call) and any(output.requires_grad for output in call.outputs)
        ):
            self.catch_up()
            self._thread = threading.get_ident()
        self._calls += 1
        if not self._is_noting:
            return False
        cuts = self._cuts
        trails = cuts.trails(tensors_in(call.values)) if cuts.by_tensor.entries else ()
        self._notes.append(Note(call, trails))
        return True

    def before_write(self, call: Call, targets: list[Tensor]) -> bool:
        """Catch up if this write needs it. True if torch itself will notice any harm."""
        is_safe = is_sure_to_count(call, targets)
        if not is_safe:
            self.interrupt()
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors_in(call.values)):
            has_room = len(self._held) < _MAX_HELD
            if not (is_safe and has_room and (not self._is_noting or self._admits(call))):
                self.catch_up()
        return is_safe

    def _admits(self, call: Call) -> bool:
        key = call.site, call.action
        is_familiar = self._familiar.get(key)
        if is_familiar is None:
            if len(self._familiar) >= _MAX_FAMILIAR:
                self._familiar.clear()
            self._familiar[key] = call.kind is not Kind.CUSTOM
        if not (self._calls or self._notes):
            self._thread = threading.get_ident()
        return (
            bool(is_familiar)
            and self._thread == threading.get_ident()
            and len(self._notes) < _MAX_NOTES
            and not saved_hooks_active()
            and are_private(call.values)
        )

    def add_source(self, tensor: Tensor, site: Site, sources: set[Node]) -> None:
        """Add the node of `tensor` to those that a cut at `site` leaves behind."""
        fn = start_of(tensor)
        if fn is not None and self._graph.tag_of(fn) is None:
            notes = self._notes if self._thread == threading.get_ident() else ()
            if self._deferred_cuts.defer(site, fn, notes, sources):
                return
            if self._is_noting and not was_dropped(fn):
                self.catch_up()
        if node := self._graph.node_of(tensor):
            sources.add(node)
            if fn is not None:
                self._deferred_cuts.learn(site, node)

    # Optimizers

    def omits_step(self, optimizer: object, bumps_versions: bool, is_mode_on: bool) -> bool:
        """Whether a step can go unrecorded. With nothing saved anywhere, it can spoil nothing."""
        if is_mode_on or not bumps_versions or not SHOWS_RAW_SAVED:
            self.interrupt()
        is_harmless = not (is_mode_on or self._notes) and self._watches.is_empty()
        if is_harmless and self.omits_zero_grad(optimizer):
            return True
        if self._is_noting:
            self._optimizers.add(id(optimizer))
        return False

    def omits_zero_grad(self, optimizer: object) -> bool:
        is_omitted = self._is_noting and id(optimizer) in self._optimizers
        self._omitted += is_omitted
        return is_omitted

    # Backward

    def before_backward(self, outputs: Sequence[Any], is_plain: bool) -> NotedGraph | None:
        """The graph that a backward will run, if that can stay uncopied. Else catch up."""
        if not (is_plain and self._is_noting):
            if not is_plain:
                self.catch_up()
            return None
        roots = [start_of(each) if isinstance(each, Tensor) else None for each in outputs]
        is_here = self._notes and self._thread == threading.get_ident()
        streak = calls = 0
        if is_here and None not in roots and self._waited < _ROUNDS_A_NOTE_WAITS:
            graph = NotedGraph(roots)
            if not graph.older:
                return graph
            # The noting began in the middle of an iteration, so begin again after this round.
            if all(
                (tag := self._graph.tag_of(fn)) and not tag.node.first_run for fn in graph.older
            ):
                streak, calls = self._streak, self._calls
        self.catch_up()
        self._streak, self._calls = streak, calls
        return None

    def drop_round(self, graph: NotedGraph, backward: Moment) -> None:
        """A backward through a noted graph has succeeded."""
        notes, held = graph.drop(self._notes, backward), []
        if notes:
            held = [event for event in self._held if event.time > notes[0].time]
        self._waited = self._waited + 1 if notes and notes[0] is self._notes[0] else 0
        self._deferred_cuts.end_round(backward, notes)
        dropped = len(self._notes) - len(notes) + len(self._held) - len(held) + self._omitted
        self._notes, self._held, self._omitted, self._calls = notes.copy(), held, 0, 0
        self._listeners.skip(dropped + 1)

    def end_round(self) -> None:
        """A backward through a copied graph has ended."""
        self._streak = self._streak + 1 if self._calls else 0
        needed = ROUNDS_IN_FULL / 4 if self._calls >= _CALLS_OF_A_LARGE_ROUND else ROUNDS_IN_FULL
        self._is_noting, self._calls = self._streak > needed, 0
