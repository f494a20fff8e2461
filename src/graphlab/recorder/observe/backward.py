"""Observing one call of the autograd engine."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

from torch import Tensor

from graphlab.recorder.cuts.trails import Cuts
from graphlab.recorder.fast_path.noted_graph import NotedGraph
from graphlab.recorder.fast_path.policy import FastPath
from graphlab.recorder.guard import Guard
from graphlab.recorder.intercept.engine import BackwardCall
from graphlab.recorder.listeners import Listeners
from graphlab.recorder.observe.errors import Errors
from graphlab.recorder.observe.gradients import Feeds, cut_off
from graphlab.recorder.observe.node_hooks import NodeHooks
from graphlab.recorder.observe.optimizers import Steps
from graphlab.recorder.observe.training.observer import Running, Training
from graphlab.recorder.source import frames
from graphlab.recorder.source.assignments import Assignments
from graphlab.recorder.source.names import Names
from graphlab.recorder.source.sites import Sites
from graphlab.recorder.state.nodes import Graph, Origin
from graphlab.recorder.state.storages import Watches, tick
from graphlab.recorder.state.tensors import tensors_in
from graphlab.recorder.torch_internals import autograd, compiler
from graphlab.trace.credentials import masked
from graphlab.trace.events import Backward, Use
from graphlab.trace.graph import Node, ancestry, run_before
from graphlab.trace.messages import kind_of
from graphlab.trace.places import Moment, Place


@dataclass(slots=True, eq=False)
class Pass:
    """One backward, from just before the engine starts until just after it ends."""

    graph: Graph
    hooks: NodeHooks
    outputs: Sequence[Any]
    event: Backward
    moment: Moment  # stands for it in the nodes that it frees
    source: Moment  # the call that the user knows it by: under a reentrant checkpoint, the outer
    feeds: Feeds
    frame: FrameType | None  # that called the engine
    noted: NotedGraph | None  # its graph, for as long as that is not copied
    inputs: Sequence[Any] = ()
    wanted: Container[Node] = ()  # the nodes whose gradients are
    compiled: Sequence[Node] = ()
    training: Running | None = None

    def read_graph(self) -> None:
        if self.noted is not None:
            self.noted = None
            self.wanted = _plan(self.graph, self.event, self.outputs, self.inputs)
            self.compiled = [node for node in self.event.nodes if node.region]
            for node in self.event.nodes:
                node.freed = None  # if it is, this backward did it

    def guard_reads(self) -> None:
        self.hooks.guard_reads(self.wanted)


@dataclass
class Backwards:
    guard: Guard
    sites: Sites
    names: Names
    assignments: Assignments
    graph: Graph
    watches: Watches
    cuts: Cuts
    fast_path: FastPath
    errors: Errors
    steps: Steps
    training: Training
    running: list[Pass]  # in any thread
    listeners: Listeners

    def begin(self, call: BackwardCall, frame: FrameType | None) -> Pass:
        outputs, inputs = call.outputs, call.inputs
        retain, create = call.retain_graph, call.create_graph
        outer = self.running[-1] if self.running and autograd.running_node() is not None else None
        place = self.sites.here(frame)[0].place or (outer.event.place if outer else None)
        action = "backward" if call.accumulate_grad else "grad"
        event = Backward(0, place, action, retain_graph=bool(retain), create_graph=bool(create))
        event.nested = outer is not None
        moment = Moment(0, place, action)

        is_plain = action == "backward" and not (inputs or outer or retain or create)
        noted = self.fast_path.before_backward(outputs, is_plain)
        graph, leaves = self.graph, self.graph.leaves
        hooks = NodeHooks(self.guard, graph, self.watches, outputs, event)
        source = outer.source if outer else moment
        wanted: Container[Node] = ()
        if noted is not None:
            reached = leaves.of_accumulators(noted.accumulators)
        else:
            wanted = _plan(graph, event, outputs, inputs)
            ends = (node for node in event.nodes if not node.parents and action == "backward")
            reached = [*filter(None, map(leaves.by_node.get, ends))]
            self.training.registry.find_shards(reached)
        feeds = Feeds(leaves, reached)
        this = Pass(
            graph, hooks, outputs, event, moment, source, feeds, frame, noted, inputs, wanted
        )
        if graph.has_regions:
            this.compiled = [node for node in event.nodes if node.region]
        if create:  # so that afterwards, each unknown node is one that this backward made
            for older in (*tensors_in(call.gradients), *this.feeds.gradients()):
                if older.grad_fn is not None:
                    graph.capture(older.grad_fn)
        return this

    def start(self, this: Pass) -> None:
        """Put hooks on the nodes that need them."""
        event, training = this.event, self.training
        if event.action == "grad":
            this.training = training.before_grad(event, this.outputs, this.inputs)
        else:
            this.training = training.before_backward(event, this.outputs, this.feeds)
            if event.nested:
                this.training = self.running[-1].training
        frames.backward_calls.append((this.frame, this.event.nested))
        self.running.append(this)
        if self.watches.fingerprinted:
            this.guard_reads()
        for node in this.compiled:
            this.hooks.watch_region(node)
        for reader in [*self.listeners.value_readers.values()]:
            reader.begin_backward(this.event, this.hooks)

    @partial(compiler.never_compile, nor_callees=True)
    def close(self, this: Pass) -> None:
        """Undo `start`. This must happen even if the recorder has stood aside."""
        this.hooks.remove()
        if not this.event.nested:
            self.training.close()
        if this in self.running:
            self.running.remove(this)
        if (call := (this.frame, this.event.nested)) in frames.backward_calls:
            frames.backward_calls.remove(call)

    def finish(self, this: Pass, results: Any, error: BaseException | None) -> None:
        noted = this.noted
        self._record(this, results, error)
        if not this.event.nested:
            self.training.unused_graphs.after_backward(len((noted or this.event).nodes))
        if this.training is None or error is not None:
            return
        if this.event.action == "grad":
            self.training.after_grad(this.training, this.inputs, results)
        else:
            is_in_a_step = self.steps.thread.step is not None
            self.training.after_backward(this.training, this.event, this.feeds.fed, is_in_a_step)

    def _record(self, this: Pass, results: Any, error: BaseException | None) -> None:
        event, moment = this.event, this.moment
        if this.noted is not None and error is None:
            self.graph.last_backward = moment.time = event.time = tick()
            this.feeds.finish(event, this.source, self.watches, self.cuts)
            self.fast_path.drop_round(this.noted, event, moment)
            return
        if error is not None:
            self.fast_path.catch_up()
            this.read_graph()
        for node in this.compiled:
            this.hooks.leave_region(node, moment)
        ran: Sequence[Node] = event.nodes
        if error is not None:
            if self.errors.is_news(error):
                event.failure = self.errors.in_backward(error, event, this.outputs, this.inputs)
            if not event.nested:
                self.errors.left_the_engine()
            if event.failure is None or event.failure.node is None:
                event.error = masked(traceback.format_exception_only(error)[0].strip())
            ran = self._ran_before(this, error)
            if event.failure and event.failure.saved and (change := event.failure.saved.change):
                # The node that raised read nothing, not even another alias of what was written.
                stop, line = event.failure.node, change.write and change.write.place
                event.silent_reads = tuple(
                    use for use in event.silent_reads if use.node is not stop or _line(use) != line
                )
        elif results or event.create_graph:
            self._record_results(this, tensors_in(results or ()))
        moment.time = event.time = moment.time or tick()
        if event.silent_reads:
            found = self.names.search(frames.outwards(sys._getframe()))
            event.optimizers = self.errors.optimizers(found)
        for node in ran:
            if node.parents:
                if node.first_run is None:
                    node.first_run = moment
                    if node.time < self.graph.last_backward:  # as a generator's forward is
                        self.graph.move_to_this_round(this.hooks.torch_nodes().get(node))
                if not event.retain_graph and node.freed is None:
                    node.freed = moment
                    self.graph.release(node)
        this.feeds.finish(event, this.source, self.watches, self.cuts)
        self.assignments.end_round()
        if not event.nested:
            self.graph.last_backward = event.time
        self.fast_path.emit(event, error)
        self.fast_path.end_round()

    def _ran_before(self, this: Pass, error: BaseException) -> Sequence[Node]:
        """The nodes that a failed backward got through."""
        event = this.event
        if "not have been used" in str(error):  # torch notices that only at the end
            return event.nodes
        if kind_of(str(error)) == "no-grad-path" or self.errors.after_the_fact:
            return ()
        if event.failure and (stop := event.failure.node):
            return run_before(stop, event.nodes)
        live, saves = this.hooks.torch_nodes(), self.graph.saves
        return [node for node in event.nodes if node in live and saves.are_freed(live[node])]

    def _record_results(self, this: Pass, results: list[Tensor]) -> None:
        """Gradients are a new graph if `create_graph` was set, and else cut off from the old."""
        event = this.event
        if not event.create_graph:
            cut_off(self.cuts, event, results)
            return
        # Their sequence numbers tell nothing: a GPU's engine thread has a count of its own.
        origin = Origin(0, autograd.RAISES_AT_ONCE + 1, tick(), event.place, None, False, True)
        for gradient in (*results, *this.feeds.gradients()):
            if gradient.grad_fn is not None:
                self.graph.capture(gradient.grad_fn, origin)


def _line(use: Use) -> Place | None:
    write = use.saved.change.write if use.saved.change else None
    return write.place if write else None


def _plan(
    graph: Graph, event: Backward, outputs: Sequence[Any], inputs: Sequence[Any]
) -> set[Node]:
    """Work out from the records which nodes the engine will run, and return the wanted ones."""
    event.roots = tuple(filter(None, map(graph.node_of, outputs)))
    targets = set(filter(None, map(graph.node_of, inputs))) if inputs else None
    wanted, running = _nodes_to_run(event.roots, targets, event.action)
    event.nodes = tuple(running)
    return wanted


def _nodes_to_run(
    roots: tuple[Node, ...], targets: set[Node] | None, action: str | None
) -> tuple[set[Node], Sequence[Node]]:
    """The nodes whose gradients are wanted, and those that the engine will run."""
    if targets is None:
        reached = set(roots)
        running = list(reached)
        for node in running:
            for parent in node.parents:
                if parent is not None and parent not in reached:
                    reached.add(parent)
                    running.append(parent)
        return reached, running
    wanted: set[Node] = set()
    running = []
    for node in ancestry(roots):
        leads_on = not wanted.isdisjoint(node.parents)
        if leads_on or node in targets:
            wanted.add(node)
            # `grad` takes a target's gradient without running the target's own node.
            if leads_on or action == "backward" or not node.parents:
                running.append(node)
    return wanted, running
