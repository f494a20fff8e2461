"""The autograd graph and the memory that it refers to, as plain data."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from heapq import heappop, heappush
from operator import attrgetter
from typing import Any, TypeVar

from graphlab.trace.places import Moment, Place

_Node = TypeVar("_Node")  # a `Node`, or one of torch's own
Shape = tuple[int, ...]
_UPDATING = re.compile("add|sub|lerp|copy|set|_fused_|data =|compiled call")
LEAF = "AccumulateGrad"


@dataclass(slots=True, eq=False)
class Module:
    """An `nn.Module`, under the user's dotted name for it once that is known."""

    path: str | None
    kind: str
    root: str | None = None  # the path of the largest module that holds it


@dataclass(slots=True, eq=False)
class Buffer:
    """One storage. A tensor, its views and its `detach()` share it, and one version counter."""

    shape: Shape
    dtype: str
    device: str
    nbytes: int
    name: str | None = None
    role: str | None = None  # "parameter" or "buffer", where a module registers it


@dataclass(slots=True, eq=False)
class Write(Moment):
    """A write to a buffer. Torch noticed it only if `after` differs from `before`.

    Both are None for a write through `.data`, which has a version counter of its own.
    """

    buffer: Buffer
    before: int | None
    after: int | None
    # Or "view", "data", "out", "optimizer", "statistics", "kernel" or "collective".
    via: str = "tensor"
    name: str | None = None  # the variable that was written to, if it hit a saved tensor
    module: Module | None = None


@cache
def can_update(action: str | None, is_out: bool) -> bool:
    """Whether a write of this kind to a weight, once its gradient was read, is an update by hand.

    It has to add to the values or replace them. Scaling, clamping and renorming are no updates.
    """
    return is_out or _UPDATING.search(action or "") is not None


@dataclass(slots=True, eq=False)
class Change:
    """A saved tensor stopped being what was saved."""

    time: int  # of the write; if that is unknown, of when the change was noticed
    write: Write | None
    version: int | None  # the counter's value once changed
    silent: bool = False  # torch's version check cannot see it


@dataclass(slots=True, eq=False)
class Saved:
    """A tensor that a node keeps for backward. What could not be read is None."""

    slot: str  # the node's name for it: "mat2", "result"
    buffer: Buffer | None
    shape: Shape | None
    dtype: str | None
    version: int | None
    view: bool = False  # it is a view of the buffer's tensor, such as a weight's transpose
    change: Change | None = None
    name: str | None = None  # where it has a better one than its buffer's
    owner_shape: Shape | None = None  # the shape of the tensor called `name`
    packed: bool = False  # hooks hold it, as under checkpointing; torch checks no version
    donatable: bool = False  # torch.compile marked it as memory that backward may reuse
    origin: Place | None = None  # its line inside a compiled region, or the checkpoint call

    @property
    def label(self) -> str | None:
        return self.name or (self.buffer.name if self.buffer else None)

    @property
    def is_compiled_input(self) -> bool:
        return self.slot.startswith("primals_")


@dataclass(slots=True, eq=False)
class Region:
    """One graph made by torch.compile. Every call of it shares the one compiled backward."""

    compiled: Moment | None = None  # the call that compiled its backward; None if not yet
    why: str | None = None  # "first backward", "dynamic shapes", "cache hit" or "forward call"
    donates: bool | None = None  # whether that backward was compiled with donation
    refuses_retain: bool | None = None  # whether, with the flag on, retaining the graph raises
    unavailable: tuple[str, ...] = ()  # details that this release of torch does not show


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """An autograd node. A leaf tensor's node has the kind `LEAF`, and serves every iteration."""

    kind: str  # "AddmmBackward0"
    sequence: int  # the engine runs higher numbers first; -1 for a leaf
    time: int
    place: Place | None
    module: Module | None = None
    parents: tuple[Node | None, ...] = ()  # towards the inputs; None takes no gradient
    saved: tuple[Saved, ...] = ()
    shape: Shape | None = None  # of its output, like dtype and device
    dtype: str | None = None
    device: str | None = None
    name: str | None = None  # the user's name for its output, or for the leaf
    first_run: Moment | None = None  # the first backward that ran it
    freed: Moment | None = None  # the backward that released what it saved
    dropped: int | None = None  # when Python let go of it with its tensors still saved
    buffer: Buffer | None = None  # a leaf's memory
    region: Region | None = None  # for a compiled call, and for the backward of one
    opaque: bool = False  # torch does not show what it saves


def as_code(path: str) -> str:
    """`net[2].weight` for the recorded name `net.2.weight`."""
    return re.sub(r"\.(\d+)\b", r"[\1]", path)


def ancestry(
    roots: Iterable[_Node], parents_of: Callable[[_Node], Iterable[Any]] = attrgetter("parents")
) -> list[_Node]:
    """Every node that `roots` lead to, each after all of its parents. None stands for no node."""
    ordered: list[_Node] = []
    entered: set[_Node | None] = {None}
    stack = [(root, False) for root in roots]
    while stack:
        node, parents_done = stack.pop()
        if parents_done:
            ordered.append(node)
        elif node not in entered:
            entered.add(node)
            stack.append((node, True))
            stack.extend((parent, False) for parent in parents_of(node))
    return ordered


def in_engine_order(nodes: Iterable[Node]) -> list[Node]:
    """The order in which one backward takes `nodes`, with the leaves last.

    Of those whose gradients are ready, it takes the highest sequence number. The numbers alone do
    not give the order, since each thread counts for itself.
    """
    keys = {node: (-node.sequence, index, node) for index, node in enumerate(nodes)}
    awaited = Counter(parent for node in keys for parent in node.parents)
    ready = sorted(key for node, key in keys.items() if not awaited[node])
    order = []
    while ready:
        order.append(heappop(ready)[2])
        for parent in order[-1].parents:
            awaited[parent] -= 1
            if parent in keys and not awaited[parent]:
                heappush(ready, keys[parent])
    return order


def run_before(stop: Node, nodes: Iterable[Node]) -> list[Node]:
    """The nodes that a backward got through before it came to `stop`."""
    order = in_engine_order([*nodes, stop])
    return order[: order.index(stop)]
