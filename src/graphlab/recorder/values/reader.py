"""Reading values as they are saved, overwritten and sent backward, within a budget."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import partial

from torch import Tensor

from graphlab.recorder.observe.node_hooks import NodeHooks
from graphlab.recorder.state.leaves import Leaf
from graphlab.recorder.state.nodes import Graph
from graphlab.recorder.state.saved_tensors import reread
from graphlab.recorder.state.storages import Watch
from graphlab.recorder.torch_internals.autograd import AutogradNode
from graphlab.recorder.values.snapshot import snapshot
from graphlab.trace.events import Backward, Event, Op, Step
from graphlab.trace.graph import Node, Write, in_engine_order
from graphlab.trace.timeline import RECENT_BACKWARDS, Timeline
from graphlab.trace.values import BackwardValues, GradChange, NodeRun, SavedValues, Values

BUDGET = 1000  # saved tensors for each forward; nodes, and leaves, for each backward


class ValueReader:
    """Fills one timeline's `values`. While there is one, no round takes the fast path."""

    def __init__(self, graph: Graph, timeline: Timeline) -> None:
        assert timeline.values is not None
        self._graph, self._timeline, self._log = graph, timeline, timeline.values
        self._left = BUDGET
        self._followed: deque[tuple[Watch, SavedValues]] = deque(maxlen=4 * BUDGET)
        self._grads_before: dict[Backward, list[tuple[Leaf, Values | None]]] = {}

    def take(self, event: Event) -> None:
        """Called just after `event`, so the tensors still hold what it left in them."""
        if isinstance(event, Op | Step) and event.writes:
            self._read_written(event.writes)
        if isinstance(event, Op):
            self._read_saved(event.nodes)
        if isinstance(event, Backward) and event in self._grads_before:
            self._end_backward(event)

    def begin_backward(self, event: Backward, hooks: NodeHooks) -> None:
        values = self._log.backwards[event] = BackwardValues(event)
        inner = in_engine_order(node for node in event.nodes if node.parents)
        spoiled = [node for node in inner if any(saved.change for saved in node.saved)]
        for node in dict.fromkeys((*inner[:BUDGET], *spoiled[:BUDGET])):
            if (fn := hooks.torch_nodes().get(node)) is not None:
                run = NodeRun(node, (), ())
                hooks.around(fn, partial(self._enter, values, run, fn), partial(_leave, run))
        known = self._graph.leaves.by_node
        leaves = [
            known[node] for node in event.nodes if event.action == "backward" and node in known
        ]
        self._grads_before[event] = [(leaf, _grad_of(leaf)) for leaf in leaves[:BUDGET]]
        if max(len(inner), len(leaves)) > BUDGET:
            self._timeline.notice(
                f"Gradients were read for only {BUDGET:,} nodes and leaves of each backward."
            )

    def _read_saved(self, nodes: Sequence[Node]) -> None:
        for watch in (watch for node in nodes for watch in self._graph.watches_of(node)):
            if not self._left:
                self._timeline.notice(
                    f"Values were read for only the first {BUDGET:,} saved tensors of each forward."
                )
                return
            self._left -= 1
            now = snapshot(watch.ref())
            # `x.mul_(x)` has overwritten what it saved by the time that it returns.
            pair = (None, now) if watch.saved.change else (now, None)
            self._log.saved[watch.saved] = record = SavedValues(watch.saved, *pair)
            self._followed.append((watch, record))

    def _read_written(self, writes: Sequence[Write]) -> None:
        written = {write.buffer for write in writes}
        for watch, record in self._followed:
            change = watch.saved.change
            is_first = change is None or change.write in writes
            if is_first and watch.saved.buffer in written:
                record.as_overwritten = snapshot(watch.ref())

    def _enter(
        self, values: BackwardValues, run: NodeRun, fn: AutogradNode, received: Sequence[Tensor]
    ) -> None:
        held = {watch.saved: reread(fn, watch) for watch in self._graph.watches_of(run.node)}
        run.received = tuple(map(snapshot, received))
        run.read = tuple(snapshot(held.get(saved)) for saved in run.node.saved)
        values.runs += (run,)

    def _end_backward(self, event: Backward) -> None:
        self._log.backwards[event].grads = tuple(
            GradChange(leaf.node, before, _grad_of(leaf))
            for leaf, before in self._grads_before.pop(event)
            if leaf.node in event.fed
        )
        if event.nested:
            return
        self._left = BUDGET
        alive = [each for each in self._followed if self._graph.watches_of(each[0].node)]
        self._followed = deque(alive, self._followed.maxlen)
        if self._timeline.backward_count % RECENT_BACKWARDS == 0:
            self._log.keep_only([*self._timeline.events, *self._grads_before, event])


def _leave(run: NodeRun, sent: Sequence[Tensor | None]) -> None:
    run.sent = tuple(map(snapshot, sent))


def _grad_of(leaf: Leaf) -> Values | None:
    tensor = leaf.ref()
    return None if tensor is None else snapshot(tensor.grad)
