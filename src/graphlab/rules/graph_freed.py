"""A backward runs through a graph that an earlier one freed."""

from __future__ import annotations

from graphlab.rules.shared import carried
from graphlab.rules.shared.phrases import (
    beat,
    named,
    place_of,
    same_line,
    where,
)
from graphlab.rules.shared.rule import Rule
from graphlab.trace.events import Backward, Failure, Op, Use
from graphlab.trace.findings import Beat, Finding
from graphlab.trace.graph import Node

_UNKNOWN_CAUSE = (
    "If a tensor is carried from one iteration to the next (a hidden state, a running loss),"
    " detach it or reset it. If two losses share one forward, add them and call backward once.",
    "retain_graph=True is right only for a shared forward with no optimizer step between the two"
    " backward calls.",
)


class GraphFreed(Rule):
    kind = "graph-freed"
    sign = '"backward through the graph a second time"'
    blames = "The earlier `backward` or `grad`"

    def explain(self, event: Op | Backward, failure: Failure) -> list[Finding]:
        node = failure.node
        earlier = node.freed if node else None
        link = carried.link_to(node, event) if node and isinstance(event, Backward) else None
        tensor = named(link.name, link.shape) if link and link.name else None
        whose = f"The graph behind {tensor.name}" if tensor else "Part of this graph"
        story = [Beat("needed", failure.place, event.time, "reached the freed part")]
        if node:
            by = f"by an earlier {earlier.action}" if earlier and earlier.action else "not observed"
            story[:0] = [
                beat("saved", node, f"kept by {node.kind}"),
                beat("freed", earlier, by),
            ]
        finding = Finding(
            self.kind,
            tensor,
            place_of(node),
            place_of(earlier),
            failure.place,
            f"{whose} was freed by an earlier backward, and this one needs it again.",
            ("A backward frees the tensors that each node saved, as soon as it has used them.",),
            tuple(story),
            _advice(node, link, event),
            node=node,
            uses=tuple(Use(node, saved) for saved in node.saved) if node else (),
        )
        return [finding]


def _advice(node: Node | None, link: Node | None, event: Op | Backward) -> tuple[str, ...]:
    earlier = node.freed if node else None
    if not (node and earlier and earlier.place and isinstance(event, Backward)):
        return _UNKNOWN_CAUSE
    if same_line(earlier.place, event.place):
        if link:
            return (
                carried.advice_for_loop(link, earlier, event),
                "retain_graph=True would only keep every old graph alive, until a step spoils it.",
            )
        return (
            f"Each backward needs a forward of its own, so run {where(node.place)} again each time."
            " If the calls are meant to share one forward, with no step between them, pass"
            " retain_graph=True to all but the last.",
        )
    first = where(earlier.place)
    shared = (link and link.name) or "the shared tensor"
    if earlier.action == "grad":
        keep = (
            f"If this loss needs that graph, keep it at {first}: retain_graph=True, or"
            " create_graph=True if you also differentiate the gradient."
        )
    else:
        keep = (
            "If both losses should train the shared part, add them and call backward once, or pass"
            f" retain_graph=True at {first} and step only after both."
        )
    return keep, f"If this loss should treat {shared} as a constant, detach it."
