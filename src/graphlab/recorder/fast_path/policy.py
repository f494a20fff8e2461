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
from weakref import ref

import torch
from torch import Tensor

from graphlab.recorder.call import Call
from graphlab.recorder.cuts.trails import SUMS, Cuts
from graphlab.recorder.fast_path.admission import Admission, is_sure_to_count
from graphlab.recorder.fast_path.backlog import Backlog
from graphlab.recorder.fast_path.deferred_cuts import DeferredCuts
from graphlab.recorder.fast_path.noted_graph import NotedGraph
from graphlab.recorder.fast_path.notes import Note, was_dropped
from graphlab.recorder.guard import Guard
from graphlab.recorder.listeners import Listeners
from graphlab.recorder.source.assignments import Assignments
from graphlab.recorder.source.sites import Site
from graphlab.recorder.state.nodes import Graph, start_of
from graphlab.recorder.state.running import RunningBackward
from graphlab.recorder.state.storages import Watches, tick
from graphlab.recorder.state.tensors import tensors_in
from graphlab.recorder.torch_internals.autograd import SHOWS_RAW_SAVED, tensor_ref
from graphlab.trace.events import Backward, Event
from graphlab.trace.graph import Node
from graphlab.trace.places import Moment

ROUNDS_IN_FULL = 8  # after the last one that held anything new
_CALLS_OF_A_LARGE_ROUND = 40  # a quarter as many of those are copied
_ROUNDS_A_NOTE_WAITS = 16
MAX_NOTES = 200_000
_MAX_HELD = 10_000


class FastPath:
    """Every event leaves the recorder through `emit`, which may hold it back."""

    def __init__(
        self,
        guard: Guard,
        graph: Graph,
        watches: Watches,
        cuts: Cuts,
        assignments: Assignments,
        running: Sequence[RunningBackward],
        listeners: Listeners,
    ) -> None:
        self._guard, self._graph, self._watches, self._cuts = guard, graph, watches, cuts
        self._running, self._listeners = running, listeners
        self.admission = Admission()
        self.is_noting = False
        self._streak = 0  # rounds since the last catch-up
        self.calls = 0  # that made nodes in this round
        self._optimizers: dict[int, ref[object]] = {}  # by id, those that stepped in a noted round
        self.backlog = Backlog(graph, assignments, listeners)
        watches.noted_since = self.backlog.oldest_time
        # By id: the weights whose memory has been looked at, and those with this round's results.
        self.weights: dict[int, ref[Tensor]] = {}
        self.known: dict[int, ref[Tensor]] = {}
        self._waited = 0  # the backward calls that the first note has outlived
        self._deferred_cuts = DeferredCuts()

    def emit(self, event: Event, error: BaseException | None = None) -> None:
        if self.is_noting:
            if error is None and type(event) is not Backward and len(self.backlog.held) < _MAX_HELD:
                self.backlog.held.append(event)
                return
            self.catch_up()
        self._listeners.take(event, error)

    # Leaving the fast path

    def catch_up(self) -> None:
        """Record in full whatever was only noted, and copy the next few rounds too."""
        if self._guard.owed:
            self._guard.owed()
        self.is_noting, self._streak, self.calls, self._waited = False, 0, 0, 0
        self._optimizers.clear()
        self.weights, self.known = {}, {}
        self.admission.thread = None
        self._deferred_cuts.resolve(self.backlog.tell())
        for backward in self._running:
            backward.read_graph()

    def copy_this_round(self) -> None:
        """Nothing in it is new, so the next one can be noted again."""
        streak, calls = self._streak, self.calls
        self.catch_up()
        self._streak, self.calls = streak, calls

    def wrap_up(self) -> None:
        """A recording begins or ends here, so the rounds that were dropped stay dropped."""
        self.backlog.forget_dropped()
        self.catch_up()

    def interrupt(self) -> None:
        """Something needs the records of the live graph. Between two rounds there is none."""
        if self.calls or self.backlog.notes:
            self.catch_up()
        elif self.weights:  # one may be about to get other memory
            self.weights, self.known = {}, {}

    # Operations

    def note(self, call: Call) -> bool:
        """Take a call that made nodes. False if its nodes must be copied now."""
        outputs, results = call.outputs, self.known if self.is_noting else None
        # A write was judged before it happened: afterwards, what it overwrote is gone.
        if results is None or not call.targets:
            has_graph = outputs[0].requires_grad if outputs else False
            if not (has_graph or any(output.requires_grad for output in outputs)):
                self.catch_up()
            elif not self.admission.admits(call, results) or len(self.backlog.notes) >= MAX_NOTES:
                self._catch_up_for(call)
        self.calls += 1
        if not self.is_noting:
            return False
        refs, trails = [*map(tensor_ref, outputs)], [self._cuts.trails_in(call.values)]
        if trails[0] and call.action in SUMS:
            self._cuts.sums.add(call.site)
        self.backlog.notes.append(
            Note(call.low, call.high, tick(), call.site, call.module, call.action, refs, trails)
        )
        self.known.update(zip(map(id, outputs), refs, strict=True))
        return True

    def before_write(self, call: Call, targets: list[Tensor]) -> bool:
        """Catch up if this write needs it. True if torch itself will notice any harm."""
        is_safe = is_sure_to_count(call, targets)
        if not is_safe:
            self.interrupt()
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors_in(call.values)):
            can_wait = is_safe and len(self.backlog.held) < _MAX_HELD
            if not can_wait or (self.is_noting and not self.admission.admits(call, self.known)):
                self._catch_up_for(call)
        return is_safe

    def _catch_up_for(self, call: Call) -> None:
        """Also copy the dropped graphs that `call` builds on, so that it is seen to join them."""
        was_noting = self.is_noting
        self.catch_up()
        for fn in map(start_of, tensors_in(call.values) if was_noting else ()):
            if fn is not None and was_dropped(fn):
                self._graph.capture(fn)

    def add_source(self, tensor: Tensor, site: Site, sources: set[Node]) -> None:
        """Add the node of `tensor` to those that a cut at `site` leaves behind."""
        fn = start_of(tensor)
        if fn is not None and self._graph.tag_of(fn) is None:
            notes = self.backlog.notes if self.admission.thread == threading.get_ident() else ()
            if self._deferred_cuts.defer(site, fn, notes, sources):
                return
            if self.is_noting and not was_dropped(fn):
                self.catch_up()
        if node := self._graph.node_of(tensor):
            sources.add(node)
            if fn is not None:
                self._deferred_cuts.learn(site, node)

    # Optimizers

    def may_note_step(self, optimizer: object) -> bool:
        """Whether nothing that has been copied could be spoiled by it."""
        known = self._optimizers.get(id(optimizer))
        is_known = known is not None and known() is optimizer
        return is_known and len(self.backlog.held) < _MAX_HELD and self._watches.is_empty()

    def before_step(self, optimizer: object, moves_versions: bool) -> None:
        if not (moves_versions and SHOWS_RAW_SAVED):
            self.interrupt()
        if self.is_noting:
            self._optimizers[id(optimizer)] = ref(optimizer)

    def omits_write(self) -> bool:
        """For torch's clipping or its `GradScaler`. With nothing saved, it can spoil nothing."""
        is_omitted = self.is_noting and not self.backlog.notes and self._watches.is_empty()
        self.backlog.omitted += is_omitted
        return is_omitted

    def omits_zero_grad(self, optimizer: object) -> bool:
        is_omitted = id(optimizer) in self._optimizers
        self.backlog.omitted += is_omitted
        return is_omitted

    # Backward

    def before_backward(self, outputs: Sequence[Any], is_plain: bool) -> NotedGraph | None:
        """The graph that a backward will run, if that can stay uncopied. Else catch up."""
        if is_plain and not self.is_noting:
            return None
        roots = [start_of(each) if isinstance(each, Tensor) else None for each in outputs]
        streak = 0
        if is_plain and None not in roots and self._waited < _ROUNDS_A_NOTE_WAITS:
            graph = NotedGraph(roots)
            if self.can_drop(graph):
                return graph
            tags = [*map(self._graph.tag_of, graph.older)]
            if tags and all(tag and not tag.node.first_run for tag in tags):
                streak = self._streak  # noting began in mid-iteration, so try after this round
        self.catch_up()
        self._streak = streak
        return None

    def can_drop(self, graph: NotedGraph) -> bool:
        """Whether all of it was noted, by this thread."""
        is_noted = self.backlog.notes and self.admission.thread == threading.get_ident()
        return bool(is_noted) and not graph.older and self._waited < _ROUNDS_A_NOTE_WAITS

    def drop_round(self, graph: NotedGraph, event: Backward, moment: Moment) -> None:
        """A backward through a noted graph has succeeded."""
        backlog = self.backlog
        kept = graph.drop(backlog.notes, moment, self._graph.round)
        self._waited = self._waited + 1 if kept == len(backlog.notes) else 0
        backlog.drop_round(event, graph.roots, kept)
        self._deferred_cuts.end_round(moment, backlog.notes)
        self.known = self.weights.copy()
        self.calls = 0
        if not kept:
            self.admission.thread = None

    def end_round(self) -> None:
        """A backward through a copied graph has ended."""
        # Only a copied round has values.
        self._streak = 0 if self._listeners.value_readers else self._streak + 1
        needed = ROUNDS_IN_FULL / 4 if self.calls >= _CALLS_OF_A_LARGE_ROUND else ROUNDS_IN_FULL
        self.is_noting, self.calls = self._streak > needed, 0
        self.admission.thread = None
