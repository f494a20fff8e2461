"""Observing a compiled call from outside: a function mode inside one would change it."""

from __future__ import annotations

from types import FrameType

from torch import Tensor

from graphlab.recorder.compiled import regions
from graphlab.recorder.observe import writes
from graphlab.recorder.scene import Scene
from graphlab.recorder.source import frames
from graphlab.recorder.state.nodes import Origin, describe_result
from graphlab.recorder.state.storages import tick
from graphlab.recorder.state.tensors import tensors_in, version_of
from graphlab.recorder.torch_internals import autograd, compiler
from graphlab.recorder.torch_internals.autograd import next_sequence
from graphlab.trace.events import Op
from graphlab.trace.places import Moment

ACTION = "compiled call"
_SAVED_TENSORS_POLLED = 512


class CompiledCall:
    """One call of a compiled function, which may run several graphs."""

    def __init__(self, scene: Scene, frame: FrameType) -> None:
        self._scene = scene
        self._site, self._module = scene.locate(frame)
        self._low = next_sequence()
        self._graphs_compiled = compiler.graphs_compiled()
        variables = frames.variables(frame)
        inputs = tensors_in((*variables["args"], *variables["kwargs"].values()))
        self._inputs = [(tensor, version_of(tensor)) for tensor in inputs]
        # It can also write to what it reaches through modules and closures.
        self._polled = [
            (watch.ref, version_of(tensor))
            for watch in scene.watches.newest(_SAVED_TENSORS_POLLED)
            if (tensor := watch.ref()) is not None
        ]

    def graph_ran(self, function: type, outputs: list[Tensor], low: int, frame: FrameType) -> None:
        scene, site = self._scene, self._site
        op = Op(tick(), site.place, ACTION, self._module)
        # A graph runs straight after it is compiled, so a new one was compiled by this call.
        compiled, self._graphs_compiled = self._graphs_compiled, compiler.graphs_compiled()
        is_fresh = regions.is_new(function) and compiled != self._graphs_compiled
        graph = regions.compiled_graph(function, scene.sites)
        graph.update(
            function, Moment(op.time, op.place, ACTION) if is_fresh else None, "forward call"
        )

        origin = Origin(low, next_sequence(), op.time, site.place, self._module, outputs=outputs)
        origin.packed = autograd.saved_hooks_active()
        scene.graph.spans.append(Origin(self._low, low, op.time, site.place, self._module))
        self._low = origin.high
        for output in outputs:
            if output.grad_fn is not None:
                node = scene.graph.capture(output.grad_fn, origin)
                if node.shape is None:
                    describe_result(node, output)
                    scene.name_result(node, site)
        op.nodes = tuple(origin.made)
        if scene.leaves.unnamed:
            scene.names.search_from(frame, site)
        scene.emit(op, None)

    def finish(self, frame: FrameType) -> None:
        scene, site = self._scene, self._site
        op = Op(tick(), site.place, ACTION, self._module)
        if next_sequence() != self._low:
            span = Origin(self._low, next_sequence(), op.time, site.place, self._module)
            scene.graph.spans.append(span)
        polled = [
            (tensor, version) for ref, version in self._polled if (tensor := ref()) is not None
        ]
        targets = writes.unexplained((*polled, *self._inputs))
        op.writes = writes.settle_all(scene, targets, op, site, frame)
        if op.writes:
            scene.emit(op, None)


def note_double_backward(scene: Scene, outputs: list[Tensor], low: int) -> None:
    """A compiled backward under `create_graph` leaves a node that raises if it is ever run."""
    running = autograd.running_node()
    tag = scene.graph.tag_of(running) if running is not None else None
    if tag is None:
        return
    origin = Origin(low, next_sequence(), tick(), tag.node.place, tag.node.module)
    for output in outputs:
        if output.grad_fn is not None:
            scene.graph.capture(output.grad_fn, origin)
    for node in origin.made:
        node.region = tag.node.region
