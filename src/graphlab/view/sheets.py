"""Splitting a run into sheets: the graphs that are drawn together, one iteration as a rule."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from graphlab.trace.events import Backward, Event, Look, Op
from graphlab.trace.findings import Finding
from graphlab.trace.graph import LEAF, Node, ancestry
from graphlab.trace.timeline import Timeline

SHEETS_SHOWN = 4
NODES_SHOWN = 3000  # past this, only the sheets of a finding's own story are added


@dataclass(slots=True, eq=False)
class Sheet:
    """Nodes whose lives overlap. Stepping inside one sheet moves nothing on screen."""

    start: float
    end: float
    nodes: list[Node] = field(default_factory=list)  # each after its parents
    events: list[Event] = field(default_factory=list)
    lone_leaves: list[Node] = field(default_factory=list)  # looked at, with no operation on them


def split_into_sheets(timeline: Timeline) -> list[Sheet]:
    """Give every kept event, and every node that one leads to, a sheet."""
    events = timeline.events
    wholes = [(event.time, _graph_of(event)) for event in events if type(event) in (Backward, Look)]
    wholes += [(finding.time, _nodes_of(finding)) for finding in timeline.faults]
    sheets = _merged_spans(wholes)
    sheets.append(Sheet(sheets[-1].end if sheets else 0, float("inf")))
    ends = [sheet.end for sheet in sheets]

    home = {node: bisect_left(ends, time) for time, nodes in wholes for node in nodes}
    recorded = {node: None for event in events if type(event) is Op for node in event.nodes}
    ordered = _in_order_made([*home, *recorded])
    for node in reversed(ordered):
        if node in home:
            for parent in _inner_parents(node):
                home.setdefault(parent, home[node])
    complete = not timeline.dropped
    for node in ordered:
        if node not in home and (complete or node in recorded):
            home[node] = _home_of_stray(node, home, sheets, bisect_left(ends, node.time))
        if node in home:
            sheets[home[node]].nodes.append(node)

    current = 0
    for event in events:
        if isinstance(event, Backward | Look):
            current = bisect_left(ends, event.time)
            sheets[current].lone_leaves += [root for root in event.roots if root.kind == LEAF]
        elif isinstance(event, Op) and event.nodes:
            current = home.get(event.nodes[-1], current)
        sheets[current].events.append(event)
    return [sheet for sheet in sheets if sheet.nodes or sheet.events]


def choose_sheets(sheets: Sequence[Sheet], findings: Sequence[Finding]) -> list[Sheet]:
    """The sheets in which the findings' stories happen, then their neighbours, or the latest."""
    if not sheets:
        return []
    events = sorted(
        (event.time, index) for index, sheet in enumerate(sheets) for event in sheet.events
    )
    ends = [sheet.end for sheet in sheets]
    chosen = set()
    for finding in findings:
        chosen.add(min(bisect_left(ends, finding.time), len(sheets) - 1))
        for time in (finding.time, *(beat.time for beat in finding.story)):
            if time is not None and (at := bisect_left(events, (time, 0))) < len(events):
                chosen.add(events[at][1])
    chosen = chosen or {len(sheets) - 1}
    size = sum(len(sheets[index].nodes) for index in chosen)
    distance = {index: min(abs(index - near) for near in chosen) for index in range(len(sheets))}
    for index in sorted(distance.keys() - chosen, key=lambda index: (distance[index], index)):
        size += len(sheets[index].nodes)
        if len(chosen) >= SHEETS_SHOWN or size > NODES_SHOWN:
            break
        chosen.add(index)
    return [sheets[index] for index in sorted(chosen)]


def _graph_of(event: Event) -> list[Node]:
    assert isinstance(event, Backward | Look)
    nodes = (*event.nodes, *event.roots) if isinstance(event, Backward) else ancestry(event.roots)
    return [node for node in nodes if node.kind != LEAF]


def _nodes_of(finding: Finding) -> list[Node]:
    nodes = (finding.node, *(use.node for use in finding.uses))
    return [node for node in nodes if node is not None and node.kind != LEAF]


def _merged_spans(wholes: list[tuple[int, list[Node]]]) -> list[Sheet]:
    spans = sorted((min([end, *(node.time for node in nodes)]), end) for end, nodes in wholes)
    sheets: list[Sheet] = []
    for start, end in spans:
        # A failure that involves no node belongs with the graph before it.
        if sheets and (start <= sheets[-1].end or start == end):
            sheets[-1].end = max(sheets[-1].end, end)
        else:
            sheets.append(Sheet(start, end))
    return sheets


def _inner_parents(node: Node) -> list[Node]:
    return [parent for parent in node.parents if parent is not None and parent.kind != LEAF]


def _in_order_made(roots: Iterable[Node]) -> list[Node]:
    """All that `roots` lead to, without leaves: in the order made, and each after its parents."""
    nodes = [node for node in ancestry(roots) if node.kind != LEAF]
    # Sequence numbers are counted per thread, so a parent may carry a higher one than its child.
    rank: dict[Node, int] = {}
    for node in nodes:
        rank[node] = max([node.sequence, *(rank[parent] for parent in _inner_parents(node))])
    return sorted(nodes, key=rank.__getitem__)


def _home_of_stray(node: Node, home: dict[Node, int], sheets: list[Sheet], by_time: int) -> int:
    """A node that no backward reaches, such as `total += loss`, stays with what it came from."""
    if sheets[by_time].start <= node.time <= sheets[by_time].end < float("inf"):
        return by_time
    return max((home[parent] for parent in _inner_parents(node) if parent in home), default=by_time)
