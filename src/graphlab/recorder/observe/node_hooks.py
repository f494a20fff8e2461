"""Hooks on single nodes, for what can be seen only as a node is about to run."""

from __future__ import annotations

import threading
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any

from graphlab.recorder.compiled import regions
from graphlab.recorder.guard import Guard
from graphlab.recorder.state import formulas
from graphlab.recorder.state.fingerprint import fingerprint
from graphlab.recorder.state.nodes import Graph, live_nodes, start_of
from graphlab.recorder.state.saved_tensors import reread
from graphlab.recorder.state.storages import Watch, Watches, tick
from graphlab.recorder.torch_internals import autograd, compiler
from graphlab.trace.events import Backward, FlagReading, Use
from graphlab.trace.graph import Node, Write
from graphlab.trace.places import Moment


class NodeHooks:
    """They last for one backward. An ordinary one needs none."""

    def __init__(
        self, guard: Guard, graph: Graph, watches: Watches, outputs: Sequence[Any], event: Backward
    ) -> None:
        self._guard, self._graph, self._watches = guard, graph, watches
        self._outputs, self._event = outputs, event
        self._handles: list[Any] = []
        self._guarded: set[Watch] = set()
        self._live: dict[Node, Any] | None = None

    def watch_region(self, node: Node) -> None:
        fn = self.torch_nodes().get(node)
        if fn is not None:
            name = threading.current_thread().name
            caller = "an engine thread" if name.startswith("Dummy-") else name
            enter = partial(self._enter_region, node, compiler.function_of(fn), caller)
            self._hook(fn.register_prehook, enter)

    def around(self, fn: Any, before: Callable[[Any], None], after: Callable[[Any], None]) -> None:
        """`before` gets the gradients that the node receives, and `after` those that it sends."""
        self._handles.append(fn.register_prehook(partial(_with_gradients, self._guard, before)))
        self._handles.append(fn.register_hook(partial(_with_gradients, self._guard, after)))

    def remove(self) -> None:
        while self._handles:
            self._handles[-1].remove()
            del self._handles[-1]

    def guard_reads(self, wanted: Container[Node]) -> None:
        """Check each suspect tensor's bytes at the very moment that its node runs."""
        current = autograd.running_node()
        for watch in list(self._watches.fingerprinted):
            node = watch.node
            if watch in self._guarded or node not in wanted or watch.attribute is None:
                continue
            self._guarded.add(watch)
            fn = self.torch_nodes().get(node)
            if fn is None or (fn is current and autograd.is_in_backward_of(fn)):
                continue  # a custom backward may do as it likes with what it has already read
            inputs = {position for position, parent in enumerate(node.parents) if parent in wanted}
            # If one of the node's own hooks is writing, it is too late to get in before the node.
            register = fn.register_hook if fn is current else fn.register_prehook
            self._hook(register, partial(self._check_bytes, watch, inputs))

    def torch_nodes(self) -> dict[Node, Any]:
        if self._live is None:
            self._live = live_nodes(self._graph, map(start_of, self._outputs))
        return self._live

    def _hook(self, register: Callable[[Any], Any], observer: Callable[[], None]) -> None:
        self._handles.append(register(partial(_run_hook, self._guard, observer)))

    def _check_bytes(self, watch: Watch, inputs: Container[int]) -> None:
        fn = self.torch_nodes()[watch.node]
        if watch.attribute is None or not formulas.reads(fn, watch.attribute[0], inputs):
            return
        tensor = reread(fn, watch)
        if tensor is None or (watch.saved.change and not watch.saved.change.silent):
            return
        if not watch.saved.packed and tensor._version != watch.saved.version:
            return  # torch is about to raise
        if watch.note_change(fingerprint(tensor), tensor._version):
            self._event.silent_reads += (Use(watch.node, watch.saved),)

    def _enter_region(self, node: Node, function: type, caller: str) -> None:
        assert node.region is not None
        if not compiler.is_compiled_graph(function):
            return
        flag = compiler.donation_flag()
        self._event.flags += (FlagReading(node.region, flag, caller, compiler.has_cache_tag()),)
        regions.compiled_graph(function, self._graph.sites).update(function)
        if self._event.retain_graph:
            # A kernel may overwrite them whatever the metadata says: only the bytes tell.
            for watch in self._graph.watches_of(node):
                buffer = watch.saved.buffer
                if buffer and buffer.role is None and (not flag or buffer.device == "cpu"):
                    self._guarded.add(watch)
                    self._watches.take_fingerprint(watch)

    def leave_region(self, node: Node, moment: Moment) -> None:
        fn = self.torch_nodes().get(node)
        if fn is None or not any(reading.region is node.region for reading in self._event.flags):
            return
        function = compiler.function_of(fn)
        if compiler.is_compiled_graph(function):
            graph = regions.compiled_graph(function, self._graph.sites)
            graph.update(function, moment, "first backward")
        moment.time = moment.time or tick()
        for watch in self._graph.watches_of(node) if self._event.retain_graph else ():
            if watch.memory and not watch.memory.exposed:
                time, place, action = moment.time, moment.place, moment.action
                version = watch.saved.version
                buffer = watch.memory.buffer
                watch.suspect(Write(time, place, action, buffer, version, version, "kernel"))


@compiler.never_compile
def _run_hook(guard: Guard, observer: Callable[[], None], *_gradients: object) -> None:
    guard.run(observer)


@compiler.never_compile
def _with_gradients(guard: Guard, observer: Any, gradients: object, *_: object) -> None:
    guard.run(observer, gradients)
