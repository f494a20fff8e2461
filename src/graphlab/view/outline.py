"""Nesting a sheet's nodes into boxes that fold: by module, by call of a loop, and in stretches.

A box always holds nodes that were made one after another, so folding one never makes a cycle.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from graphlab.trace.graph import Module, Node
from graphlab.trace.loops import Call, Loop
from graphlab.view.thinning import near_anchors

MAX_NODES = 4000
NODES_WHEN_SUMMARISED = 400
MAX_CHILDREN = 20
MAX_CALLS = 5
STRETCH = 12
SMALL_BOX = 2  # a Linear: its transpose and its product


@dataclass(slots=True, eq=False)
class Summary:
    """A run of nodes that is counted, not drawn."""

    nodes: list[Node]


@dataclass(slots=True, eq=False)
class Box:
    """A call of a module, a loop, one call of a loop or, with no name, a stretch of a sequence."""

    name: str | None = None
    kind: str | None = None
    children: list[Entry] = field(default_factory=list)
    part: Loop | Call | None = None
    anchored: bool = False  # a node at fault is somewhere inside


Entry = Node | Summary | Box


_Level = tuple[object, str]  # what a box is of, and its name


def outline(nodes: Sequence[Node], anchors: Collection[Node], calls: Mapping[int, Call]) -> Box:
    """Nest `nodes`, which are in the order made, keeping `anchors` easy to reach."""
    root = Box()
    boxes = [root]
    stack: list[tuple[object, Box]] = []
    entries = _summarised(nodes, anchors)
    for entry, levels in zip(entries, _all_levels(entries, calls), strict=True):
        shared = 0
        while shared < min(len(stack), len(levels)) and stack[shared][0] == levels[shared][0]:
            shared += 1
        del stack[shared:]
        for key, name in levels[shared:]:
            box = Box(name, part=key if isinstance(key, Loop | Call) else None)
            (stack[-1][1] if stack else root).children.append(box)
            stack.append((key, box))
            boxes.append(box)
        (stack[-1][1] if stack else root).children.append(entry)
        if isinstance(entry, Node) and entry.module and entry.module.path:
            next(box for _, box in reversed(stack) if not box.part).kind = entry.module.kind
    for box in reversed(boxes):
        children = [inner for child in box.children for inner in _unwrapped(child)]
        box.anchored = any(_is_anchored(child, anchors) for child in children)
        box.children = _in_stretches(children, anchors, isinstance(box.part, Loop))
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


def _all_levels(entries: Sequence[Node | Summary], calls: Mapping[int, Call]) -> list[list[_Level]]:
    """The boxes around each entry, outermost first. A loop lies in the modules that it fills."""
    modules = {entry: _levels(entry) for entry in entries if isinstance(entry, Node)}
    around: dict[Loop, list[_Level]] = {}
    for node, levels in modules.items():
        if call := calls.get(node.time):
            shared = around.setdefault(call.loop, list(levels))
            while shared != levels[: len(shared)]:
                shared.pop()
    result = []
    for entry in entries:
        ends = (entry, entry) if isinstance(entry, Node) else (entry.nodes[0], entry.nodes[-1])
        call, last = (calls.get(node.time) for node in ends)
        levels = modules[entry] if isinstance(entry, Node) else []
        if call and last and call.loop is last.loop and call.loop in around:
            outer, loop = around[call.loop], (call.loop, f"loop of {call.loop.calls:,} calls")
            inner = [(call, str(call)), *levels[len(outer) :]] if isinstance(entry, Node) else []
            levels = [*outer, loop, *inner]
        result.append(levels)
    return result


def _levels(node: Node) -> list[_Level]:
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
    if not isinstance(entry, Box) or entry.part:
        return [entry]
    only, *others = entry.children
    if not others and isinstance(only, Box) and isinstance(only.part, Loop):
        only.name, only.kind = f"{entry.name}: {only.name}", entry.kind
    flat = all(isinstance(child, Node) for child in entry.children)
    if len(entry.children) == 1 or (entry.anchored and flat and len(entry.children) <= SMALL_BOX):
        return entry.children
    return [entry]


def _is_anchored(entry: Entry, anchors: Collection[Node]) -> bool:
    return entry.anchored if isinstance(entry, Box) else entry in anchors


def _in_stretches(children: list[Entry], anchors: Collection[Node], is_loop: bool) -> list[Entry]:
    """Fold a long sequence, leaving loose its end, its summaries and what is next to a fault."""
    if len(children) <= (MAX_CALLS if is_loop else MAX_CHILDREN):
        return children
    loose = {len(children) - 1} if is_loop else {len(children) - 2, len(children) - 1}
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
    if len(run) <= 1 or (len(run) <= SMALL_BOX and not _is_call(run[0])):
        return run
    while len(run) > STRETCH:
        parts = [run[start : start + STRETCH] for start in range(0, len(run), STRETCH)]
        run = [Box(children=part) if len(part) > 1 else part[0] for part in parts]
    return [Box(children=run)]


def _is_call(entry: Entry) -> bool:
    return isinstance(entry, Box) and isinstance(entry.part, Call)
