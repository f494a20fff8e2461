"""Observing one call of the autograd engine."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from types import FrameType
from typing import Any

from torch import Tensor

from graphlab.recorder.fast_path.rounds import Reach
from graphlab.recorder.observe import errors
from graphlab.recorder.observe.gradients import Feeds, cut_off
from graphlab.recorder.observe.node_hooks import NodeHooks
from graphlab.recorder.scene import Scene
from graphlab.recorder.source import frames
from graphlab.recorder.state.nodes import Origin
from graphlab.recorder.state.storages import tick
from graphlab.recorder.state.tensors import tensors_in
from graphlab.recorder.torch_internals import autograd, compiler
from graphlab.recorder.torch_internals.autograd import next_sequence
from graphlab.trace.events import Backward
from graphlab.trace.graph import Node, ancestry
from graphlab.trace.messages import kind_of
from graphlab.trace.places import Moment


class Pass:
    """One backward, from just before the engine starts until just after it ends."""

    def __init__(
        self,
        scene: Scene,
        outputs: Sequence[Any],
        inputs: Sequence[Any],
        event: Backward,
        frame: FrameType | None,
    ) -> None:
        self._scene = scene
        self._outputs, self._inputs = outputs, inputs
        self._hooks = NodeHooks(scene, outputs, event)
        self._low = next_sequence()
        self.event = event

        outer = scene.passes[-1] if scene.passes and autograd.running_node() is not None else None
        event.place = scene.sites.here(frame)[0].place or (outer and outer.event.place)
        event.nested = outer is not None
        self.moment = Moment(0, event.place, event.action)
        # To the user, gradients from a reentrant checkpoint come from the outer call.
        self.source: Moment = outer.source if outer else self.moment
        self.compiled: list[Node] = []
        self._wanted: set[Node] = set()

        is_whole = event.action == "backward" and not inputs and not outer
        is_plain = is_whole and not event.retain_graph and not event.create_graph
        self._uncopied = scene.routine.reach(outputs) if is_plain else None
        if self._uncopied is not None:
            self._feeds = Feeds(scene, self._uncopied.leaves)
            return
        if scene.routine.engaged or not is_plain:
            scene.catch_up()
        self._plan()
        leaves = (scene.leaves.by_node.get(node) for node in event.nodes if not node.parents)
        self._feeds = Feeds(scene, filter(None, leaves) if event.action == "backward" else ())

    def read_graph(self) -> None:
        """Take up the graph of a routine round after all, perhaps halfway through it."""
        if self._uncopied is not None:
            self._uncopied = None
            self._plan()
            for node in self.event.nodes:
                node.freed = None  # if it is, this backward did it

    def _plan(self) -> None:
        graph, event = self._scene.graph, self.event
        event.roots = tuple(filter(None, map(graph.node_of, self._outputs)))
        targets = set(filter(None, map(graph.node_of, self._inputs))) if self._inputs else None
        self._wanted, running = _nodes_to_run(event.roots, targets, event.action)
        event.nodes = tuple(running)
        self.compiled = [node for node in running if node.region] if graph.has_regions else []

    def start(self) -> Pass:
        self._scene.passes.append(self)
        if self._scene.watches.fingerprinted:
            self.guard_reads()
        for node in self.compiled:
            self._hooks.watch_region(node)
        return self

    def guard_reads(self) -> None:
        self._hooks.guard_reads(self._wanted)

    @partial(compiler.never_compile, nor_callees=True)
    def close(self) -> None:
        """Remove the hooks. This must happen even if the recorder has stood aside."""
        self._hooks.remove()
        if self in self._scene.passes:
            self._scene.passes.remove(self)

    def finish(self, results: Any, error: BaseException | None) -> None:
        scene, event = self._scene, self.event
        if self._uncopied is not None and error is None:
            self._finish_routine(self._uncopied)
            return
        if error is not None:
            scene.catch_up()
            self.read_graph()
        for node in self.compiled:
            self._hooks.leave_region(node, self.moment)
        ran: Sequence[Node] = event.nodes
        if error is not None:
            if errors.is_news(scene, error):
                event.failure = errors.in_backward(scene, error, event, self._outputs, self._inputs)
            ran = self._ran_before(error)
        elif results or event.create_graph:
            self._record_results(tensors_in(results or ()))
        self.moment.time = event.time = self.moment.time or tick()
        if event.silent_reads:
            scene.names.search(frames.outwards(sys._getframe()))
        for node in ran:
            if node.parents:
                if node.first_run is None:
                    node.first_run = self.moment
                if not event.retain_graph and node.freed is None:
                    node.freed = self.moment
                    scene.graph.release(node)
        self._feeds.finish(event, self.source)
        scene.assigned.clear()
        if not event.nested:
            scene.graph.last_backward = event.time
        scene.emit(event, error)
        scene.routine.end_round()

    def _finish_routine(self, reach: Reach) -> None:
        scene = self._scene
        scene.graph.last_backward = self.moment.time = self.event.time = tick()
        self._feeds.finish(self.event, self.source)
        events = scene.routine.skip(reach, self.moment)
        scene.routine.end_round()
        for listener in scene.listeners:
            listener.skip(events)

    def _ran_before(self, error: BaseException) -> Sequence[Node]:
        """The nodes that a failed backward got through."""
        event = self.event
        if "not have been used" in str(error):  # torch notices that only at the end
            return event.nodes
        if kind_of(str(error)) == "no-grad-path" or not self._scene.recording:
            return ()
        if event.failure and (stop := event.failure.node):
            return [node for node in event.nodes if node.sequence > stop.sequence]
        live, saves = self._hooks.torch_nodes(), self._scene.graph.saves
        return [node for node in event.nodes if node in live and saves.are_freed(live[node])]

    def _record_results(self, results: list[Tensor]) -> None:
        """Gradients are a new graph if `create_graph` was set, and else cut off from the old."""
        scene, event = self._scene, self.event
        if not event.create_graph:
            cut_off(scene, event, results)
            return
        origin = Origin(self._low, next_sequence(), tick(), event.place, intact=False, packed=True)
        for gradient in (*results, *self._feeds.gradients()):
            if gradient.grad_fn is not None:
                scene.graph.capture(gradient.grad_fn, origin)


def engine_request(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Sequence[Any], Backward]:
    """The inputs that a call of the engine asks about, and its event."""
    _, retain, create, inputs = args[:4]
    action = "backward" if kwargs.get("accumulate_grad") else "grad"
    return inputs, Backward(0, None, action, retain_graph=bool(retain), create_graph=bool(create))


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
