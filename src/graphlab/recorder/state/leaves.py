"""Leaf tensors, and which backward calls made up each one's `.grad`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

from graphlab.recorder.state.storages import memory_of, tick
from graphlab.recorder.state.tensors import label, shape_of
from graphlab.recorder.state.weak_table import WeakTable
from graphlab.recorder.torch_internals.autograd import AutogradNode, tensor_ref
from graphlab.trace.graph import LEAF, Node
from graphlab.trace.light_events import Parameter
from graphlab.trace.places import UNOBSERVED, Moment

_FEEDS_REMEMBERED = 256


class Leaf:
    __slots__ = ("feeds", "keeper", "node", "parameter", "ref")

    def __init__(self, tensor: Tensor) -> None:
        self.ref = tensor_ref(tensor)
        self.keeper: Callable[[], Any] = self.ref  # gives what has its gradient in `.grad`
        self.node = Node(LEAF, -1, tick(), None)
        self.feeds: tuple[Moment, ...] = ()
        self.parameter: Parameter | None = None
        self.describe(tensor)

    def describe(self, tensor: Tensor) -> None:
        node, memory = self.node, memory_of(tensor)
        node.shape, node.dtype = shape_of(tensor), label(tensor.dtype)
        node.device = label(tensor.device)
        node.buffer = memory.buffer if memory else None

    def feed(self, backward: Moment) -> None:
        if backward not in self.feeds[-1:]:
            self.feeds += (backward,)
        if len(self.feeds) > _FEEDS_REMEMBERED:
            self.feeds = (UNOBSERVED, *self.feeds[2:])


class Leaves:
    def __init__(self) -> None:
        self.by_node: dict[Node, Leaf] = {}
        self.unnamed = False  # a leaf has appeared since names were last looked for
        self.zeroed_at = 0  # when anything was last filled with zeros
        self.hooked_at = 0  # when the program last put a hook on an activation
        self.most_exchanged = 0  # numbers, in one of the program's own collectives
        self._by_tensor: WeakTable[Leaf] = WeakTable()
        self._swapped: WeakTable[bool] = WeakTable()  # and not described anew since

    def known(self, tensor: Tensor) -> Leaf | None:
        return self._by_tensor.get(tensor)

    def of(self, tensor: Tensor) -> Leaf:
        leaf = self._by_tensor.get(tensor)
        if leaf is None:
            leaf = Leaf(tensor)
            self._by_tensor.put(tensor, leaf)
            self.by_node[leaf.node] = leaf
            self.unnamed = True
            if len(self.by_node) > 2 * len(self._by_tensor.entries) + 64:
                alive = (entry.value for entry in self._by_tensor.entries.values())
                self.by_node = {each.node: each for each in alive}
        elif self._swapped.entries and self._swapped.get(tensor):
            self._swapped.discard(tensor)
            leaf.describe(tensor)
            self.unnamed = True
        return leaf

    def of_accumulators(self, nodes: Iterable[AutogradNode]) -> list[Leaf]:
        found, entries = [], self._by_tensor.entries
        for node in nodes:
            entry = entries.get(id(tensor := node.variable))
            found.append(entry.value if entry and entry() is tensor else self.of(tensor))
        return found

    def parameters_of(self, identities: Iterable[int]) -> frozenset[Parameter]:
        """The records of those live tensors with these ids that training has met."""
        entries = filter(None, map(self._by_tensor.entries.get, identities))
        found = [each.value.parameter for each in entries if each() is not None]
        return frozenset(filter(None, found))

    def settle(self, leaf: Leaf, grad: Tensor | None) -> None:
        """Bring `leaf.feeds` up to date with its `.grad` having been dropped or zeroed."""
        if grad is None:
            leaf.feeds = ()
            return
        feeds = leaf.feeds or (UNOBSERVED,)
        if self.zeroed_at > feeds[0].time and (memory := memory_of(grad)) and memory.zeroed_at:
            feeds = tuple(feed for feed in feeds if feed.time > memory.zeroed_at)
        leaf.feeds = feeds

    def before_swap(self, tensor: Tensor) -> None:
        """It gets another's contents, but stays the weight that its module and optimizer hold."""
        self._swapped.put(tensor, True)

    def clear(self) -> None:
        self.by_node.clear()
        self._by_tensor.clear()
        self._swapped.clear()
