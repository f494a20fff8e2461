"""The things that the graph pane draws, as plain dictionaries: nodes, leaves, boxes, summaries."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Collection

from graphlab.trace.graph import LEAF, Node, Region, Saved
from graphlab.trace.loops import Call
from graphlab.trace.state import history
from graphlab.view.lanes import Tensors
from graphlab.view.outline import Box, Entry, Summary, outline
from graphlab.view.payload import Item, RegionEntry, SavedEntry, SheetEntry, without_none
from graphlab.view.sheets import Sheet
from graphlab.view.sources import Places
from graphlab.view.steps import Steps
from graphlab.view.values import ValueTable
from graphlab.wording import counted, listed, shape_text

OPEN_BUDGET = 12  # with no fault to show the way to, boxes open while no more than this is in view
TOO_FEW = 3  # but so few things say nothing, and open regardless
LOOSE_LEAVES = 3  # a node with more, such as a compiled call, has its leaves in a box


class Items:
    """Every item of a scene. An item's number is its position in `table`."""

    def __init__(
        self,
        steps: Steps,
        places: Places,
        tensors: Tensors,
        values: ValueTable | None,
        wanted: Collection[Saved] | None,
    ) -> None:
        """`wanted` are the saved tensors at fault, or None if a backward may yet want any."""
        self._wanted = wanted
        self.table: list[Item] = []
        self.item_of: dict[Node, int] = {}  # a summarised node has its summary's number
        self.copies_of: dict[Node, list[int]] = defaultdict(list)  # a leaf has one in each box
        self._steps = steps
        self._places = places
        self._tensors = tensors
        self._values = values

    def add_sheet(self, sheet: Sheet, anchors: Collection[Node]) -> SheetEntry:
        """Add a sheet's items. Returns its outermost box, what starts open and where to look."""
        tree = outline(sheet.nodes, anchors, self._steps.calls)
        root = self._add(self._box(tree), None)
        opened = []
        pending = deque([(tree, root)])
        homes: list[tuple[Node, int]] = []
        while pending:
            box, number = pending.popleft()
            if box.anchored:
                opened.append(number)
            for entry in box.children:
                child = self._add(self._item(entry), number)
                if isinstance(entry, Box):
                    pending.append((entry, child))
                else:
                    for node in entry.nodes if isinstance(entry, Summary) else [entry]:
                        self.item_of[node] = child
                        homes.append((node, number))
        self._connect(homes, root)
        for leaf in dict.fromkeys(sheet.lone_leaves):
            self._add_leaf(leaf, root, 0)
        notable = [node for node in sheet.nodes if node in anchors]
        notable = notable or [node for node in sheet.nodes if node.region]
        opened = opened or self._open_within_budget(root)
        return {
            "root": root,
            "open": opened,
            "focus": self.item_of[notable[-1]] if notable else None,
        }

    def _add(self, item: Item, parent: int | None) -> int:
        number = len(self.table)
        item["parent"] = parent
        self.table.append(without_none(item))
        if parent is not None:
            self.table[parent]["children"].append(number)
        return number

    def _connect(self, homes: list[tuple[Node, int]], root: int) -> None:
        """Give each item its inputs. A leaf is drawn in each box that uses it, to spare lines."""
        leaves: dict[tuple[Node, int], int] = {}
        inputs: dict[int, dict[int, None]] = defaultdict(dict)
        for node, box in homes:
            number = self.item_of[node]
            item = self.table[number]
            used = {parent for parent in node.parents if parent and parent.kind == LEAF}
            if len(used) > LOOSE_LEAVES and item["type"] == "node":
                box = self._add(
                    {"type": "box", "label": f"{len(used):,} leaves", "children": []}, box
                )
            for parent in filter(None, node.parents):
                if parent.kind != LEAF:
                    source = self.item_of.get(parent, -1)
                    if source < root:
                        item["earlier"] = True  # it has an input on another sheet
                    elif source != number:
                        inputs[number][source] = None
                elif item["type"] == "node":
                    if (parent, box) not in leaves:
                        leaves[parent, box] = self._add_leaf(parent, box, item["born"])
                    inputs[number][leaves[parent, box]] = None
        for number, sources in inputs.items():
            self.table[number]["inputs"] = list(sources)

    def _add_leaf(self, leaf: Node, box: int, born: int) -> int:
        buffer = leaf.buffer
        item: Item = {
            **self._output(leaf),
            "type": "leaf",
            "label": leaf.name or (buffer and buffer.name) or "unnamed leaf",
            "born": born,
            "tensor": self._tensors.number(buffer),
        }
        number = self._add(item, box)
        self.copies_of[leaf].append(number)
        return number

    def _open_within_budget(self, root: int) -> list[int]:
        """Open whole levels of boxes for as long as the picture stays small."""
        opened: list[int] = []
        level, in_view = [root], 1
        while level:
            children = [child for box in level for child in self.table[box]["children"]]
            once_open = in_view + len(children) - len(level)
            if once_open > OPEN_BUDGET and in_view > TOO_FEW:
                break
            opened += level
            in_view = once_open
            level = [child for child in children if self._holds_nodes(self.table[child])]
        return opened

    def _holds_nodes(self, item: Item) -> bool:
        return any(self.table[child]["type"] != "leaf" for child in item.get("children", ()))

    def _item(self, entry: Entry) -> Item:
        if isinstance(entry, Box):
            return self._box(entry)
        return self._summary(entry.nodes) if isinstance(entry, Summary) else self._node(entry)

    def _box(self, box: Box) -> Item:
        return {"type": "box", "label": box.name or _span(box), "kind": box.kind, "children": []}

    def _summary(self, nodes: list[Node]) -> Item:
        kinds = Counter(node.kind for node in nodes).most_common()
        histories = Counter(
            tuple(self._states(node, saved)) for node in nodes for saved in node.saved
        )
        return {
            "type": "summary",
            "label": f"{counted(len(nodes), 'node')} left out",
            "count": len(nodes),
            "about": listed(f"{count:,} × {kind}" for kind, count in kinds),
            "born": self._steps.within(nodes[0].time),
            "saved": [{"states": [*states], "count": count} for states, count in histories.items()],
        }

    def _node(self, node: Node) -> Item:
        module = node.module
        return {
            **self._output(node),
            "type": "node",
            "label": node.kind,
            "name": node.name,
            "module": (module.path or module.kind) if module else None,
            "kind": module.kind if module and module.path else None,
            "born": self._steps.within(node.time),
            "place": self._places.number(node.place),
            "saved": [self._saved(node, saved) for saved in node.saved] or None,
            "region": self._region(node.region) if node.region else None,
            "opaque": node.opaque or None,
        }

    def _output(self, node: Node) -> Item:
        return {"output": (shape_text(node.shape), node.dtype, node.device)}

    def _saved(self, node: Node, saved: Saved) -> SavedEntry:
        owner = saved.owner_shape or (
            saved.buffer.shape if saved.buffer and not saved.name else None
        )
        entry: SavedEntry = {
            "slot": "an input" if saved.is_compiled_input else saved.slot,
            "name": saved.label,
            "shape": shape_text(saved.shape),
            "owner": shape_text(owner) if saved.view else None,
            "dtype": None if saved.buffer and saved.buffer.dtype == saved.dtype else saved.dtype,
            "version": saved.version,
            "tensor": self._tensors.number(saved.buffer),
            "states": self._states(node, saved),
            "origin": self._places.number(saved.origin),
            "view": saved.view or None,
            "packed": saved.packed or None,
            "donatable": saved.donatable or None,
            "harmless": self._is_harmless(node, saved) or None,
        }
        return without_none(entry | self._values.of_saved(node, saved) if self._values else entry)

    def _is_harmless(self, node: Node, saved: Saved) -> bool:
        """Changed only after a backward had used it, and never wanted again."""
        if self._wanted is None or saved in self._wanted or not (saved.change and node.first_run):
            return False
        return node.first_run.time < saved.change.time

    def _states(self, node: Node, saved: Saved) -> list[tuple[int, str]]:
        born = self._steps.within(node.time)
        later = [(self._steps.at(time), state) for time, state in history(node, saved)]
        if node.freed and "overwritten" in (name for _, name in later):
            # The backward that read it also freed it. Its step shows what that backward found.
            later[-1] = (later[-1][0] + 1, later[-1][1])
        return [(born, "live"), *((max(born, at), name) for at, name in later if name != "live")]

    def _region(self, region: Region) -> RegionEntry:
        compiled = region.compiled
        return {
            "step": self._steps.at(compiled.time) if compiled else None,
            "place": self._places.number(compiled.place) if compiled else None,
            "why": region.why,
            "donates": region.donates,
            "unavailable": region.unavailable,
        }


def _span(stretch: Box) -> str:
    """A name for a stretch, from the first and the last thing in it."""
    ends = [_end_of(stretch, end) for end in (0, -1)]
    calls = [end.part for end in ends if isinstance(end, Box) and isinstance(end.part, Call)]
    if len(calls) == 2:
        return Call.until(*calls)
    first, last = map(_name_of, ends)
    return first if first == last and isinstance(ends[0], Node) else f"{first} … {last}"


def _end_of(stretch: Box, end: int) -> Entry:
    entry: Entry = stretch
    while isinstance(entry, Box) and entry.name is None and entry.children:
        entry = entry.children[end]
    return entry


def _name_of(entry: Entry) -> str:
    if isinstance(entry, Node):
        return str(entry.place) if entry.place else entry.kind
    return (entry.name if isinstance(entry, Box) else None) or "graph"
