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

    def __init__(self, leaves: Leaves, reached: Iterable[Leaf]) -> None:
        self.reached: list[Leaf] = []  # those whose `.grad` it may add to
        self.filled: list[Leaf] = []  # of those, the ones that have a gradient already
        self.fed: dict[Leaf, Tensor] = {}  # with their gradients
        self._before: list[tuple[Leaf, Tensor, int, int]] = []
        for leaf in reached:
            if (tensor := leaf.keeper()) is None:
                continue
            self.reached.append(leaf)
            if (grad := tensor.grad) is None:
                leaf.feeds = ()
                self._before.append((leaf, tensor, 0, -1))
            else:
                leaves.settle(leaf, grad)
                self.filled.append(leaf)
                self._before.append((leaf, tensor, id(grad), grad._version))

    def gradients(self) -> list[Tensor]:
        return [tensor.grad for _, tensor, _, _ in self._before if tensor.grad is not None]

    def finish(self, event: Backward, source: Moment, watches: Watches, cuts: Cuts) -> None:
        """`source` is the call that the user knows this backward by."""
        fed = []
        for leaf, tensor, identity, version in self._before:
            grad = tensor.grad
            if grad is None or (id(grad) == identity and grad._version == version):
                continue
            if leaf.feeds:
                leaf.feed(source)
            else:
                leaf.feeds = (source,)
            fed.append(leaf.node)
            self.fed[leaf] = grad
            # A noted graph can have saved it only if the program has had it in hand.
            may_be_saved = event.roots or (leaf.parameter and leaf.parameter.was_read)
            if id(grad) == identity and may_be_saved and (memory := memory_of(grad)):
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
