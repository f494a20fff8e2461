"""Observing one call of the autograd engine."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable, Sequence
from functools import partial
from types import FrameType
from typing import Any

from torch import Tensor

from graphlab.record import failures, formulas, frames, private, private_compile, regions
from graphlab.record.fingerprint import fingerprint
from graphlab.record.graph import Origin, live_nodes, start_of
from graphlab.record.leaves import Leaf
from graphlab.record.memory import Watch, memory_of, tick
from graphlab.record.private import next_sequence
from graphlab.record.saves import reread
from graphlab.record.scene import Scene
from graphlab.record.tensors import tensors_in
from graphlab.trace.events import Backward, Cut, FlagReading, Use
from graphlab.trace.graph import Node, Write, ancestry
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
        self._handles: list[Any] = []
        self._guarded: set[Watch] = set()
        self._live: dict[Node, Any] | None = None
        self._low = next_sequence()
        self.event = event

        outer = scene.passes[-1] if scene.passes and private.running_node() is not None else None
        event.place = scene.sites.here(frame)[0].place or (outer and outer.event.place)
        event.nested = outer is not None
        self.moment = Moment(0, event.place, event.action)
        # To the user, gradients from a reentrant checkpoint come from the outer call.
        self.source: Moment = outer.source if outer else self.moment
        self.compiled: list[Node] = []
        self._wanted: set[Node] = set()
        self._grads: list[tuple[Leaf, Tensor, int, int]] = []

        is_whole = event.action == "backward" and not inputs and not outer
        is_plain = is_whole and not event.retain_graph and not event.create_graph
        routine = scene.routine.reach(outputs) if is_plain else None
        self._uncopied = routine[0] if routine else None
        if routine:
            self._note_gradients(routine[1])
            return
        if scene.routine.engaged or not is_plain:
            scene.catch_up()
        self._plan()
        if event.action == "backward":
            leaves = (scene.leaves.by_node.get(node) for node in event.nodes if not node.parents)
            self._note_gradients(filter(None, leaves))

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
            fn = self._torch_nodes().get(node)
            if fn is not None:
                self._hook(fn, partial(self._enter_region, node, private_compile.function_of(fn)))
        return self

    def guard_reads(self) -> None:
        """Check each suspect tensor's bytes at the very moment that its node runs."""
        current = private.running_node()
        for watch in list(self._scene.watches.fingerprinted):
            node = watch.node
            if watch in self._guarded or node not in self._wanted or watch.attribute is None:
                continue
            self._guarded.add(watch)
            fn = self._torch_nodes().get(node)
            is_read = formulas.reads(node, watch.attribute[0], self._wanted)
            if is_read and fn is not None and fn is not current:
                self._hook(fn, partial(self._check_bytes, watch))

    @private_compile.never_compile
    def close(self) -> None:
        """Remove the hooks. This must happen even if the recorder has stood aside."""
        for handle in self._handles:
            handle.remove()
        self._handles.clear()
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
            self._leave_region(node)
        ran: Sequence[Node] = event.nodes
        if error is not None:
            if failures.is_news(scene, error):
                event.failure = failures.in_backward(
                    scene, error, event, self._outputs, self._inputs
                )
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
        self._note_feeds()
        scene.assigned.clear()
        if not event.nested:
            scene.graph.last_backward = event.time
        scene.emit(event, error)
        scene.routine.end_round()

    def _finish_routine(self, nodes: list[Any]) -> None:
        scene = self._scene
        scene.graph.last_backward = self.moment.time = tick()
        self._note_feeds()
        events = scene.routine.skip(nodes, self.moment)
        scene.routine.end_round()
        for listener in scene.listeners:
            listener.skip(events)

    def _note_gradients(self, leaves: Iterable[Leaf]) -> None:
        for leaf in leaves:
            tensor = leaf.ref()
            if tensor is not None:
                grad = tensor.grad
                self._scene.leaves.settle(leaf, grad)
                self._grads.append((leaf, tensor, id(grad), -1 if grad is None else grad._version))

    def _note_feeds(self) -> None:
        scene, moment = self._scene, self.moment
        fed = []
        for leaf, tensor, identity, version in self._grads:
            grad = tensor.grad
            if grad is None or (id(grad) == identity and grad._version == version):
                continue
            leaf.feed(self.source)
            fed.append(leaf.node)
            if id(grad) == identity and (memory := memory_of(grad)):
                # It was added to in place, and another graph may have saved it.
                versions = version, grad._version
                write = Write(moment.time, moment.place, moment.action, memory.buffer, *versions)
                scene.watches.after_write(memory, write)
            if leaf.node.module is None and self.event.roots and not self.event.create_graph:
                self._cut_off([grad])
        self.event.fed = tuple(fed)

    def _cut_off(self, gradients: list[Tensor]) -> None:
        cuts, event = self._scene.cuts, self.event
        trail = cuts.start(Cut(tick(), event.place, event.action, "grad"), event.roots)
        for gradient in gradients:
            cuts.mark(gradient, (trail,))

    def _ran_before(self, error: BaseException) -> Sequence[Node]:
        """The nodes that a failed backward got through."""
        event = self.event
        if "not have been used" in str(error):  # torch notices that only at the end
            return event.nodes
        if kind_of(str(error)) == "no-grad-path" or not self._scene.recording:
            return ()
        if event.failure and (stop := event.failure.node):
            return [node for node in event.nodes if node.sequence > stop.sequence]
        live, saves = self._torch_nodes(), self._scene.graph.saves
        return [node for node in event.nodes if node in live and saves.are_freed(live[node])]

    def _record_results(self, results: list[Tensor]) -> None:
        """Gradients are a new graph if `create_graph` was set, and else cut off from the old."""
        scene, event = self._scene, self.event
        if not event.create_graph:
            self._cut_off(results)
            return
        origin = Origin(self._low, next_sequence(), tick(), event.place, intact=False, packed=True)
        for gradient in (*results, *(tensor.grad for _, tensor, _, _ in self._grads)):
            if gradient is not None and gradient.grad_fn is not None:
                scene.graph.capture(gradient.grad_fn, origin)

    def _torch_nodes(self) -> dict[Node, Any]:
        if self._live is None:
            self._live = live_nodes(self._scene.graph, map(start_of, self._outputs))
        return self._live

    def _hook(self, fn: Any, observer: Any) -> None:
        self._handles.append(fn.register_prehook(partial(_prehook, self._scene, observer)))

    def _check_bytes(self, watch: Watch) -> None:
        tensor = reread(self._torch_nodes()[watch.node], watch)
        if tensor is None or (watch.saved.change and not watch.saved.change.silent):
            return
        if not watch.saved.packed and tensor._version != watch.saved.version:
            return  # torch is about to raise
        if watch.note_change(fingerprint(tensor), tensor._version):
            self.event.silent_reads += (Use(watch.node, watch.saved),)

    def _enter_region(self, node: Node, function: type) -> None:
        assert node.region is not None
        if not private_compile.is_compiled_graph(function):
            return
        flag = private_compile.donation_flag()
        self.event.flags += (FlagReading(node.region, flag, threading.current_thread().name),)
        regions.compiled_graph(function, self._scene.sites).update(function)
        if self.event.retain_graph:
            # A kernel may overwrite them whatever the metadata says: only the bytes tell.
            for watch in self._scene.graph.watches_of(node):
                buffer = watch.saved.buffer
                if buffer and buffer.role is None and (not flag or buffer.device == "cpu"):
                    self._guarded.add(watch)
                    self._scene.watches.take_fingerprint(watch)

    def _leave_region(self, node: Node) -> None:
        fn = self._torch_nodes().get(node)
        if fn is None or not any(reading.region is node.region for reading in self.event.flags):
            return
        function = private_compile.function_of(fn)
        if private_compile.is_compiled_graph(function):
            graph = regions.compiled_graph(function, self._scene.sites)
            graph.update(function, self.moment, "first backward")
        self.moment.time = self.moment.time or tick()
        for watch in self._scene.graph.watches_of(node) if self.event.retain_graph else ():
            if watch.original is not None and watch.memory and not watch.memory.exposed:
                time, place, action = self.moment.time, self.moment.place, self.moment.action
                version = watch.saved.version
                buffer = watch.memory.buffer
                watch.suspect(Write(time, place, action, buffer, version, version, "kernel"))


@private_compile.never_compile
def _prehook(scene: Scene, observer: Any, _gradients: object) -> None:
    scene.observe(observer)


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
