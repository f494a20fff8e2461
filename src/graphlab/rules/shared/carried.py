"""How a new graph came to lead into one that an earlier backward had already run."""

from __future__ import annotations

from graphlab.rules.shared.phrases import where
from graphlab.trace.events import Backward
from graphlab.trace.graph import Node, ancestry
from graphlab.trace.places import Moment


def link_to(fault: Node, event: Backward) -> Node | None:
    """The old node by which the new graph reaches `fault`; None if nothing in it is new."""
    earlier = fault.first_run
    reaching = {fault}
    links = []
    for node in ancestry(event.roots):
        parents = [parent for parent in node.parents if parent in reaching]
        if parents:
            reaching.add(node)
            if earlier is not None and node.time > earlier.time:
                links += [parent for parent in parents if parent and parent.time < earlier.time]
    return max(links, key=lambda node: (node.name is not None, node.sequence), default=None)


def advice_for_loop(link: Node, earlier: Moment, event: Backward) -> str:
    """What to do when each iteration's backward runs on into the last iteration's graph."""
    name = link.name or f"the result of {where(link.place)}"
    redone = [
        node
        for node in event.nodes
        if node.time > earlier.time and node.place and link.place
        if node.place.key == link.place.key
    ]
    if not redone:
        return (
            f"{name} is computed once, at {where(link.place)}, but used in every iteration."
            " Compute it inside the loop, or detach it if it is meant to be a constant."
        )
    if link.kind.startswith("Add") and link.shape in ((), (1,)):
        return (
            f"{name} still holds the terms of the earlier backward. Reset it after each backward;"
            " to keep a running total for logging, add loss.item()."
        )
    return (
        f"{name} carries the last iteration's graph into this one. Detach it between iterations"
        " (each of its tensors, if it is a tuple), so that backward stops there."
    )
