"""Nesting a sheet's nodes into boxes that fold: by module, and in stretches where it is long.

A box always holds nodes that were made one after another, so folding one never makes a cycle.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from graphlab.trace.graph import Module, Node
from graphlab.view.thinning import near_anchors

MAX_NODES = 4000
NODES_WHEN_SUMMARISED = 400
MAX_CHILDREN = 20
STRETCH = 12
SMALL_BOX = 2  # a Linear: its transpose and its product


@dataclass(slots=True, eq=False)
class Summary:
    """A run of nodes that is counted, not drawn."""

    nodes: list[Node]


@dataclass(slots=True, eq=False)
class Box:
    """A call of a module or, with no name, a stretch of a long sequence."""

    name: str | None = None
    kind: str | None = None
    children: list[Entry] = field(default_factory=list)
    anchored: bool = False  # a node at fault is somewhere inside


Entry = Node | Summary | Box


def outline(nodes: Sequence[Node], anchors: Collection[Node]) -> Box:
    """Nest `nodes`, which are in the order made, keeping `anchors` easy to reach."""
    root = Box()
    boxes = [root]
    stack: list[tuple[object, Box]] = []
    for entry in _summarised(nodes, anchors):
        levels = _levels(entry) if isinstance(entry, Node) else []
        shared = 0
        while shared < min(len(stack), len(levels)) and stack[shared][0] == levels[shared][0]:
            shared += 1
        del stack[shared:]
        for key, name in levels[shared:]:
            box = Box(name)
            (stack[-1][1] if stack else root).children.append(box)
            stack.append((key, box))
            boxes.append(box)
        (stack[-1][1] if stack else root).children.append(entry)
        if isinstance(entry, Node) and entry.module and entry.module.path:
            stack[-1][1].kind = entry.module.kind
    for box in reversed(boxes):
        children = [inner for child in box.children for inner in _unwrapped(child)]
        box.anchored = any(_is_anchored(child, anchors) for child in children)
        box.children = _in_stretches(children, anchors)
    return root


def _summarised(nodes: Sequence[Node], anchors: Collection[Node]) -> Sequence[Node | Summary]:
    if len(nodes) <= MAX_NODES:
        return nodes
    positions = [index for index, node in enumerate(nodes) if node in anchors]
    kept = near_anchors(len(nodes), positions, NODES_WHEN_SUMMARISED)
    entries: list[Node | Summary] = []
    for index, node in enumerate(nodes):
        if index in kept:
            entries.append(node)
        elif isinstance(entries[-1], Summary):
            entries[-1].nodes.append(node)
        else:
            entries.append(Summary([node]))
    return entries


def _levels(node: Node) -> list[tuple[object, str]]:
    """A key and a name for each box around `node`, from the outside in."""
    module: Module | None = node.module
    if module is None:
        return []
    site = _call_site(node)
    if not module.path:
        return [((module, site), module.kind)]
    parts = module.path.split(".")
    paths = [".".join(parts[: depth + 1]) for depth in range(len(parts))]
    return [((path, site), path) for path in paths]


def _call_site(node: Node) -> tuple[tuple[str, int], ...]:
    """The lines outside every `forward`. They tell `critic(real)` from `critic(fake)`."""
    site = []
    for line in reversed((node.place, *node.place.callers) if node.place else ()):
        if line.function == "forward":
            break
        site.append(line.key)
    return tuple(site)


def _unwrapped(entry: Entry) -> list[Entry]:
    """A box around one thing only adds a frame, and a tiny one at fault would never be folded."""
    if not isinstance(entry, Box):
        return [entry]
    flat = all(isinstance(child, Node) for child in entry.children)
    if len(entry.children) == 1 or (entry.anchored and flat and len(entry.children) <= SMALL_BOX):
        return entry.children
    return [entry]


def _is_anchored(entry: Entry, anchors: Collection[Node]) -> bool:
    return entry.anchored if isinstance(entry, Box) else entry in anchors


def _in_stretches(children: list[Entry], anchors: Collection[Node]) -> list[Entry]:
    """Fold a long sequence, leaving loose its end, its summaries and what is next to a fault."""
    if len(children) <= MAX_CHILDREN:
        return children
    loose = {len(children) - 2, len(children) - 1}
    for index, child in enumerate(children):
        if isinstance(child, Summary):
            loose.add(index)
        elif _is_anchored(child, anchors):
            loose.update((index - 1, index, index + 1))
    folded: list[Entry] = []
    run: list[Entry] = []
    for index, child in enumerate(children):
        if index in loose:
            folded += [*_stretch(run), child]
            run = []
        else:
            run.append(child)
    return folded


def _stretch(run: list[Entry]) -> list[Entry]:
    """One box for `run`, nested so that no level of it is long."""
    if len(run) <= SMALL_BOX:
        return run
    while len(run) > STRETCH:
        parts = [run[start : start + STRETCH] for start in range(0, len(run), STRETCH)]
        run = [Box(children=part) if len(part) > 1 else part[0] for part in parts]
    return [Box(children=run)]
