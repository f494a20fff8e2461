"""What one backward added to which `.grad`."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter

from torch import Tensor

from graphlab.recorder.cuts.trails import Cuts
from graphlab.recorder.state.leaves import Leaf, Leaves
from graphlab.recorder.state.storages import Watches, memory_of, tick
from graphlab.trace.events import Backward, Cut
from graphlab.trace.graph import Write
from graphlab.trace.places import Moment

_NODE = attrgetter("node")


class Feeds:
    """Notes the leaves' gradients before a backward, to tell afterwards which it changed."""

    def __init__(self, leaves: Leaves, reached: Iterable[Leaf]) -> None:
        self.reached: dict[Leaf, Tensor] = {}  # each with what has the `.grad` that it may add to
        self.filled: dict[Leaf, tuple[int, int]] = {}  # the id and version of a gradient it has
        self.fed: dict[Leaf, Tensor] = {}  # with their gradients
        for leaf in reached:
            if (tensor := leaf.keeper()) is None:
                continue
            self.reached[leaf] = tensor
            if (grad := tensor.grad) is None:
                leaf.feeds = ()
            else:
                leaves.settle(leaf, grad)
                self.filled[leaf] = id(grad), grad._version

    def add_without_gradients(self, leaves: Iterable[Leaf], tensors: Iterable[Tensor]) -> None:
        """Once the backward is under way, for leaves that are known to have had none."""
        for leaf, tensor in zip(leaves, tensors, strict=True):
            self.reached[leaf], leaf.feeds = tensor, ()

    def have_all_changed(self) -> bool:
        """Of the gradients that were there."""
        for leaf, before in self.filled.items():
            if (grad := self.reached[leaf].grad) is None or (id(grad), grad._version) == before:
                return False
        return True

    def gradients(self) -> list[Tensor]:
        return [tensor.grad for tensor in self.reached.values() if tensor.grad is not None]

    def finish(self, event: Backward, source: Moment, watches: Watches, cuts: Cuts) -> None:
        """`source` is the call that the user knows this backward by."""
        filled, fed, alone = self.filled, self.fed, (source,)
        for leaf, tensor in self.reached.items():
            if (grad := tensor.grad) is None:
                continue
            if leaf in filled and id(grad) == filled[leaf][0]:
                versions = filled[leaf][1], grad._version
                if versions[0] == versions[1]:
                    continue
                # It was added to in place, and another graph may have saved it. A noted graph can
                # have done so only if the program has had it in hand.
                may_be_saved = event.roots or (leaf.parameter and leaf.parameter.was_read)
                if may_be_saved and (memory := memory_of(grad)):
                    write = Write(event.time, event.place, event.action, memory.buffer, *versions)
                    watches.after_write(memory, write)
            if leaf.feeds:
                leaf.feed(source)
            else:
                leaf.feeds = alone
            fed[leaf] = grad
        event.fed = tuple(map(_NODE, fed))
        if event.roots and not event.create_graph:
            for leaf, grad in fed.items():
                if leaf.node.module is None:
                    cut_off(cuts, event, [grad])


def cut_off(cuts: Cuts, event: Backward, gradients: list[Tensor]) -> None:
    """Without `create_graph`, a gradient has no history."""
    trail = cuts.start(Cut(tick(), event.place, event.action, "grad"), event.roots)
    for gradient in gradients:
        cuts.mark(gradient, (trail,))
