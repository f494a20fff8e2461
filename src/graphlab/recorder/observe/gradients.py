"""What one backward added to which `.grad`."""

from __future__ import annotations

from collections.abc import Iterable

from torch import Tensor

from graphlab.recorder.cuts.trails import Cuts
from graphlab.recorder.state.leaves import Leaf, Leaves
from graphlab.recorder.state.storages import Watches, memory_of, tick
from graphlab.trace.events import Backward, Cut
from graphlab.trace.graph import Write
from graphlab.trace.places import Moment


class Feeds:
    """Notes the leaves' gradients before a backward, to tell afterwards which it changed."""

    def __init__(self) -> None:
        self.reached: list[Leaf] = []
        self.fed: dict[Leaf, Tensor] = {}  # with their gradients
        self._before: list[tuple[Leaf, Tensor, int, int]] = []

    def begin(self, leaves: Leaves, reached: Iterable[Leaf]) -> None:
        for leaf in reached:
            tensor = leaf.ref()
            if tensor is not None:
                grad = tensor.grad
                leaves.settle(leaf, grad)
                self.reached.append(leaf)
                self._before.append((leaf, tensor, id(grad), -1 if grad is None else grad._version))

    def gradients(self) -> list[Tensor]:
        return [tensor.grad for _, tensor, _, _ in self._before if tensor.grad is not None]

    def finish(self, event: Backward, source: Moment, watches: Watches, cuts: Cuts) -> None:
        """`source` is the call that the user knows this backward by."""
        fed = []
        for leaf, tensor, identity, version in self._before:
            grad = tensor.grad
            if grad is None or (id(grad) == identity and grad._version == version):
                continue
            leaf.feed(source)
            fed.append(leaf.node)
            self.fed[leaf] = grad
            if id(grad) == identity and (memory := memory_of(grad)):
                # It was added to in place, and another graph may have saved it.
                versions = version, grad._version
                write = Write(event.time, event.place, event.action, memory.buffer, *versions)
                watches.after_write(memory, write)
            if leaf.node.module is None and event.roots and not event.create_graph:
                cut_off(cuts, event, [grad])
        event.fed = tuple(fed)


def cut_off(cuts: Cuts, event: Backward, gradients: list[Tensor]) -> None:
    """Without `create_graph`, a gradient has no history."""
    trail = cuts.start(Cut(tick(), event.place, event.action, "grad"), event.roots)
    for gradient in gradients:
        cuts.mark(gradient, (trail,))
