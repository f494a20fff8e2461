"""Noticing graphs that pile up with no backward between them, as in validation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter

from torch.nn import Parameter

from graphlab.recorder.fast_path.policy import FastPath
from graphlab.recorder.listeners import Listeners
from graphlab.recorder.observe.training.holders import by_holder, fullest, held_nodes, keeping_line
from graphlab.recorder.observe.training.live_graph import behind, kind_of, parents_of
from graphlab.recorder.source.names import Names
from graphlab.recorder.state.nodes import Graph
from graphlab.recorder.state.storages import tick
from graphlab.recorder.torch_internals import autograd, lookup
from graphlab.recorder.torch_internals.autograd import AccumulateGrad, AutogradNode, sequence_of
from graphlab.recorder.torch_internals.compiler import never_compile
from graphlab.trace.light_events import GraphsPiled

_A_PILE = 16  # graphs
_FIRST_LOOK = 64  # nodes
_MAX_LOOKS = 200  # in one run, after which only a longer stretch than any before gets one
_SAME_WEIGHT = {"T", "Transpose", "Permute", "View", "Expand", "ToCopy", "Unsqueeze"}


class UnusedGraphs:
    """It looks each time that the nodes made since the last backward have doubled."""

    def __init__(
        self, names: Names, graph: Graph, fast_path: FastPath, listeners: Listeners
    ) -> None:
        self._names, self._graph, self._fast_path = names, graph, fast_path
        self._listeners = listeners
        self._start = 0 if lookup.notice() else autograd.next_sequence()
        self._first_look, self._looks = _FIRST_LOOK, 0
        self._has_backward = False
        self._known: set[str] = set()  # holders
        self.look_at = self._start + _FIRST_LOOK  # a sequence number

    def after_backward(self, nodes: int) -> None:
        self._has_backward, self._start = True, autograd.next_sequence()
        self._first_look = max(self._first_look, 2 * nodes)
        self.look_at = self._start + self._first_look

    def review(self) -> None:
        if autograd.next_sequence() - self._start >= _FIRST_LOOK:
            self.look()

    def look(self) -> None:
        now = autograd.next_sequence()
        self.look_at = now + max(now - self._start, _FIRST_LOOK)
        self._looks += 1
        if self._looks > _MAX_LOOKS:
            self._first_look = self.look_at - self._start
        if autograd.running_node() is not None:
            return
        held = dict(held_nodes(self._graph.sites))
        if max(self._forwards(held.values()).values(), default=0) < _A_PILE:
            return
        holders = {
            holder: [held[name] for name in names]
            for holder, names in by_holder(held).items()
            if len(names) > 1 or not holder.endswith("]") or len(held) < _A_PILE
        }
        # The weight that began the fewest forwards: a recurrent one is used anew in each only once.
        counts = {
            holder: min(self._forwards(roots).values(), default=0)
            for holder, roots in holders.items()
        }
        holder = fullest(counts)
        if holder is not None and counts[holder] >= _A_PILE and holder not in self._known:
            self._tell(holder, holders[holder], holder in held, counts[holder])

    def _tell(self, holder: str, roots: list[AutogradNode], is_chain: bool, size: int) -> None:
        self._fast_path.catch_up()  # so that the nodes know their lines
        nodes = [node for node in self._recent(roots) if type(node) is not AccumulateGrad]
        records = [*map(self._graph.capture, nodes)]
        # With no training around it, a graph may well be waiting for a later cell's backward.
        if not self._has_backward and self._names.modules_in_eval_mode().isdisjoint(
            each.module for each in records
        ):
            return
        self._known.add(holder)
        first = min(
            (each for each in records if each.time), key=attrgetter("time"), default=records[0]
        )
        keeping = keeping_line(self._graph, holder, roots, is_chain, first.place)
        sizes = len(nodes) // size, 0, size
        event = GraphsPiled(tick(), first.place, None, None, holder, keeping, is_chain, *sizes)

        @never_compile
        def needed(_: object) -> None:
            event.is_harmless = True  # as REINFORCE's log-probabilities are, at the episode's end

        for node in {nodes[0], nodes[-1], *roots}:
            node.register_prehook(needed)
        self._listeners.take_light(event)

    def _recent(self, roots: Iterable[AutogradNode]) -> list[AutogradNode]:
        def is_old(node: AutogradNode) -> bool:
            return type(node) is not AccumulateGrad and sequence_of(node) < self._start

        return [node for node in behind(roots, is_old) if not is_old(node)]

    def _forwards(self, roots: Iterable[AutogradNode]) -> Counter[int]:
        """For each weight, how often it was applied to something that did not come from it."""
        weights: dict[AutogradNode, int] = {}  # the nodes that still are one, with its bit
        used: dict[AutogradNode, int] = {}  # the bits of the weights behind each other node
        counts: Counter[int] = Counter()
        for node in self._recent(roots):
            parents = parents_of(node)
            if type(node) is AccumulateGrad:
                if isinstance(node.variable, Parameter):
                    weights[node] = 1 << len(counts)
                    counts[weights[node]] = 0
            elif kind_of(node) in _SAME_WEIGHT and parents[0] in weights:
                weights[node] = weights[parents[0]]
            else:
                earlier = 0
                for parent in parents:
                    earlier |= used.get(parent, 0)
                applied = {weights[parent] for parent in parents if parent in weights}
                counts.update(bit for bit in applied if not bit & earlier)
                used[node] = earlier | sum(applied)
        return counts
