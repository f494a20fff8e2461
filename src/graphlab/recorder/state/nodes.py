"""Copying torch's nodes into plain records, without keeping a node or a tensor alive."""

from __future__ import annotations

import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.autograd.graph import GradientEdge

from graphlab.recorder.compiled import regions
from graphlab.recorder.cuts.trails import Trail
from graphlab.recorder.interrupts import pass_on
from graphlab.recorder.source.sites import Sites
from graphlab.recorder.state.leaves import Leaves
from graphlab.recorder.state.saved_tensors import SaveReader, recheck
from graphlab.recorder.state.storages import Watch, Watches, memory_of, tick
from graphlab.recorder.state.tensors import is_refused_view, label, shape_of
from graphlab.recorder.torch_internals import autograd, compiler
from graphlab.recorder.torch_internals.autograd import AccumulateGrad, AutogradNode, sequence_of
from graphlab.trace.graph import Module, Node
from graphlab.trace.places import Place

TAG = "graphlab"
ORIGIN = "graphlab origin"  # of a node that its sequence number cannot place
_EDGES = "graphlab edges"
_SPANS_REMEMBERED = 256


@dataclass(slots=True)
class Origin:
    """The call that made the nodes with sequence numbers from `low` up to `high`."""

    low: int
    high: int
    time: int
    place: Place | None
    module: Module | None = None
    intact: bool = True  # nothing that those nodes saved can have changed yet
    packed: bool = False  # saved-tensor hooks were active
    outputs: Sequence[Tensor] = ()
    cuts: tuple[Trail, ...] = ()  # the trails of its inputs
    made: list[Node] = field(default_factory=list)
    joined: tuple[Node, ...] = ()  # nodes that it builds on, from before the latest backward


class Round:
    """The tags of one round's nodes all hold one of these, so it lives while any of them does."""

    __slots__ = ("__weakref__", "began", "first_of_its_step", "oldest_call")

    def __init__(self, began: int) -> None:
        self.began = began
        self.oldest_call = began  # earlier, if its graph has waited through another backward
        self.first_of_its_step: Round | None = None  # if several calls accumulate for one step


class Tag:
    """Lives in a node's metadata, and so dies with the node."""

    __slots__ = ("__weakref__", "cuts", "node", "owner", "round")

    def __init__(self, node: Node, owner: object, cuts: tuple[Trail, ...], round: Round) -> None:
        self.node = node
        self.round = round
        self.owner = owner
        self.cuts = cuts

    def recall(self, node: Node) -> None:
        """Hand what an earlier recording knew on to a new record of the same node."""
        old = self.node
        node.time, node.place, node.module = old.time, old.place, old.module
        node.name, node.first_run, node.freed = old.name, old.first_run, old.freed
        node.region, node.saved = old.region, old.saved


class _Holding(weakref.ref[Tag]):
    __slots__ = ("node", "watches")
    node: Node
    watches: list[Watch]


class Graph:
    def __init__(self, sites: Sites, leaves: Leaves, watches: Watches) -> None:
        self.leaves = leaves
        self.saves = SaveReader(watches)
        self.has_regions = False
        self.last_backward = 0
        self.round = Round(0)
        # Calls whose nodes could not be read as they were made: compiled code, torch.func.
        self.spans: deque[Origin] = deque(maxlen=_SPANS_REMEMBERED)
        # The latest results of `GradScaler.scale`, each with its scaler.
        self.scaled: deque[tuple[Node, weakref.ref[Any]]] = deque(maxlen=4)
        self._late: list[Origin] = []
        self.sites = sites
        self._watches = watches
        self._owner = object()
        self._holding: dict[Node, _Holding] = {}
        self._gone: list[_Holding] = []

    def tag_of(self, fn: AutogradNode) -> Tag | None:
        tag = fn.metadata.get(TAG)
        return tag if tag is not None and tag.owner is self._owner else None

    def move_to_this_round(self, fn: AutogradNode | None) -> None:
        """A node counts for the backward that first runs it, which is then as old as it is."""
        if fn is not None and (tag := self.tag_of(fn)):
            tag.round = self.round
            self.round.oldest_call = min(self.round.oldest_call, tag.node.time)

    def node_of(self, tensor: Tensor | GradientEdge, origin: Origin | None = None) -> Node | None:
        """The record of a tensor's node, or None if it takes no gradient."""
        fn = start_of(tensor)
        if fn is not None:
            return self.capture(fn, origin)
        assert isinstance(tensor, Tensor)
        is_leaf = tensor.requires_grad and not is_refused_view(tensor)
        return self.leaves.of(tensor).node if is_leaf else None

    def capture(self, start: AutogradNode, origin: Origin | None = None) -> Node:
        """The record of `start`, after recording whatever behind it is not known yet."""
        if self._gone:
            self.sweep()
        unlinked: list[tuple[AutogradNode, Node]] = []
        first = self._find(start, origin, unlinked)
        while unlinked:
            fn, node = unlinked.pop()
            node.parents = tuple(
                [
                    None if parent is None else self._find(parent, origin, unlinked)
                    for parent, _ in held_edges(fn)
                ]
            )
        return first

    def capture_late(self, origins: list[Origin]) -> None:
        """Record the nodes of earlier calls, as far as their live results lead to them."""
        self._late = origins
        try:
            for origin in origins:
                for output in origin.outputs:
                    self.node_of(output)
        finally:
            self._late = []

    def name_after(self, tensor: Tensor, name: str) -> None:
        """Give a variable's name to the node that made its tensor, if that has none yet."""
        if name and tensor._base is None and tensor.grad_fn is not None:
            tag = self.tag_of(tensor.grad_fn)
            if tag is not None and tag.node.name is None:
                tag.node.name = name

    def watches_of(self, node: Node) -> list[Watch]:
        holding = self._holding.get(node)
        return holding.watches if holding is not None else []

    def hold(self, tag: Tag, watches: list[Watch]) -> None:
        holding = self._holding.get(tag.node)
        if holding is not None:
            holding.watches += watches
        else:
            holding = self._holding[tag.node] = _Holding(tag, self._gone.append)
            holding.node, holding.watches = tag.node, watches

    def release(self, node: Node) -> bool:
        """Stop following what `node` saved. True if there was anything."""
        holding = self._holding.pop(node, None)
        if holding is None:
            return False
        for watch in holding.watches:
            self._watches.remove(watch)
        return True

    def recheck(self, live: dict[Node, AutogradNode]) -> None:
        """Find the saved tensors of these nodes that an unobserved write has made stale."""
        for node, fn in live.items():
            for watch in self.watches_of(node):
                recheck(fn, watch)
                tensor, saved = watch.ref(), watch.saved
                leaf = self.leaves.known(tensor) if saved.change and tensor is not None else None
                if leaf and tensor is not None and memory_of(tensor) is not watch.memory:
                    saved.name, saved.owner_shape = leaf.node.name, leaf.node.shape
                    saved.buffer = leaf.node.buffer  # it has moved, and is still that weight

    def sweep(self) -> None:
        """Note the nodes that Python has let go of."""
        now = tick()
        while self._gone:
            node = self._gone.pop().node
            if self.release(node):
                node.dropped = now

    def clear(self) -> None:
        self._holding.clear()
        self.scaled.clear()
        self._gone.clear()

    def _find(
        self, fn: AutogradNode, origin: Origin | None, unlinked: list[tuple[AutogradNode, Node]]
    ) -> Node:
        if type(fn) is AccumulateGrad:
            return self.leaves.of(fn.variable).node
        metadata = fn.metadata
        earlier = metadata.get(TAG)
        if earlier is not None and earlier.owner is self._owner:
            if earlier.node.time < self.last_backward and origin is not None:
                origin.joined += (earlier.node,)
            return earlier.node

        sequence = sequence_of(fn)
        if earlier is None and origin is not None and origin.low <= sequence < origin.high:
            node = Node(type(fn).__name__, sequence, origin.time, origin.place, origin.module)
            origin.made.append(node)
            watches = self.saves.read(fn, node, origin.intact, origin.packed, origin.outputs)
            if len(origin.made) > 1 or not origin.outputs:
                _describe_output(node, fn)  # the caller describes the node of its result
        else:
            node = Node(type(fn).__name__, sequence, 0, None)
            at_hand = origin.outputs if origin else ()
            is_copied_late = self._late and earlier is not None and earlier.owner is None
            origin = self._origin_of(sequence) if earlier is None or is_copied_late else None
            origin = origin or metadata.get(ORIGIN)
            if earlier is not None:
                earlier.recall(node)
            elif origin is not None:
                node.time, node.place, node.module = origin.time, origin.place, origin.module
            if origin is not None and self._late:
                origin.made.append(node)
            _describe_output(node, fn)
            at_hand = origin.outputs if origin and origin.outputs else at_hand
            watches = self.saves.read(fn, node, False, True, at_hand)
        tag = metadata[TAG] = Tag(
            node, self._owner, origin.cuts if origin else (), (earlier or self).round
        )
        if watches:
            self.hold(tag, watches)
        if node.kind == "CompiledFunctionBackward":
            self._open_region(fn, node)
        unlinked.append((fn, node))
        return node

    def _origin_of(self, sequence: int) -> Origin | None:
        before = bisect_right(self._late, sequence, key=lambda origin: origin.low)
        candidates = (*self._late[before - 1 : before], *reversed(self.spans))
        return next((each for each in candidates if each.low <= sequence < each.high), None)

    def _open_region(self, fn: AutogradNode, node: Node) -> None:
        function = compiler.function_of(fn)
        if compiler.is_compiled_graph(function):
            self.has_regions = True
            graph = regions.compiled_graph(function, self.sites)
            graph.update(function)
            graph.describe(node, function)


def start_of(tensor: Tensor | GradientEdge) -> AutogradNode | None:
    try:
        return tensor.node if isinstance(tensor, GradientEdge) else tensor.grad_fn
    except RuntimeError as error:  # a view that torch will refuse when the program uses it
        pass_on(error)
        return None


def held_edges(fn: AutogradNode) -> tuple[tuple[AutogradNode, int], ...]:
    """`next_functions`, left in the node's metadata so that a deep graph can still be freed.

    Torch frees a graph in a loop, but recurses through nodes that Python has seen, and a long
    chain of those overflows the stack. Python frees nested containers with no such recursion.
    Nothing lives longer for it, since a node holds its parents anyway.
    """
    edges = fn.next_functions
    # Each container that is kept brings Python's next full collection nearer.
    fn.metadata[_EDGES] = edges[0][0] if len(edges) == 1 else dict(edges)
    return edges


def describe_result(node: Node, result: Tensor) -> None:
    node.shape, node.dtype = shape_of(result), label(result.dtype)
    node.device = label(result.device)


def _describe_output(node: Node, fn: AutogradNode) -> None:
    output = autograd.output_of(fn)
    if output is not None:
        node.shape, node.dtype = tuple(output.shape), label(output.dtype)


def live_nodes(graph: Graph, starts: Iterable[AutogradNode]) -> dict[Node, AutogradNode]:
    """Torch's own node for each record behind `starts`. Hold it only while `starts` are held."""
    found: dict[Node, AutogradNode] = {}
    stack = list(starts)
    while stack:
        fn = stack.pop()
        tag = graph.tag_of(fn) if fn is not None and type(fn) is not AccumulateGrad else None
        if tag is not None and tag.node not in found:
            found[tag.node] = fn
            stack.extend(parent for parent, _ in fn.next_functions)
    return found
