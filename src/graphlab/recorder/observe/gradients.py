"""What one backward added to which `.grad`."""

from __future__ import annotations

from collections.abc import Iterable

from torch import Tensor

from graphlab.recorder.scene import Scene
from graphlab.recorder.state.leaves import Leaf
from graphlab.recorder.state.storages import memory_of, tick
from graphlab.trace.events import Backward, Cut
from graphlab.trace.graph import Write
from graphlab.trace.places import Moment


class Feeds:
    """Notes the leaves' gradients before a backward, to tell afterwards which it changed."""

    def __init__(self, scene: Scene, leaves: Iterable[Leaf]) -> None:
        self._scene = scene
        self._before: list[tuple[Leaf, Tensor, int, int]] = []
        for leaf in leaves:
            tensor = leaf.ref()
            if tensor is not None:
                grad = tensor.grad
                scene.leaves.settle(leaf, grad)
                self._before.append((leaf, tensor, id(grad), -1 if grad is None else grad._version))

    def gradients(self) -> list[Tensor]:
        return [tensor.grad for _, tensor, _, _ in self._before if tensor.grad is not None]

    def finish(self, event: Backward, source: Moment) -> None:
        """`source` is the call that the user knows this backward by."""
        fed = []
        for leaf, tensor, identity, version in self._before:
            grad = tensor.grad
            if grad is None or (id(grad) == identity and grad._version == version):
                continue
            leaf.feed(source)
            fed.append(leaf.node)
            if id(grad) == identity and (memory := memory_of(grad)):
                # It was added to in place, and another graph may have saved it.
                versions = version, grad._version
                write = Write(event.time, event.place, event.action, memory.buffer, *versions)
                self._scene.watches.after_write(memory, write)
            if leaf.node.module is None and event.roots and not event.create_graph:
                cut_off(self._scene, event, [grad])
        event.fed = tuple(fed)


def cut_off(scene: Scene, event: Backward, gradients: list[Tensor]) -> None:
    """Without `create_graph`, a gradient has no history."""
    trail = scene.cuts.start(Cut(tick(), event.place, event.action, "grad"), event.roots)
    for gradient in gradients:
        scene.cuts.mark(gradient, (trail,))
