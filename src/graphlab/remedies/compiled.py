"""The remedies for a backward that asks more of compiled code than it was built to give."""

from __future__ import annotations

from graphlab.remedies.routes import calls_of, places_of
from graphlab.trace.edits import (
    FreeGraph,
    LastLayerOutside,
    MergeBackwards,
    RepeatForward,
    RunUncompiled,
    SwitchDonationOff,
)
from graphlab.trace.events import Backward, Event
from graphlab.trace.graph import LEAF, Node
from graphlab.trace.remedies import Remedy


def for_retained(node: Node, event: Backward, events: list[Event]) -> list[Remedy]:
    """`event` retains the graph of the compiled call `node`, whose backward donates."""
    at = event.place
    if not (at and node.place):
        return []
    # A compiled graph takes its parameters in the order in which it uses them.
    layers = [each.module for each in node.parents if each and each.kind == LEAF and each.module]
    wanted = {each.module for each in event.nodes if each.kind == LEAF}
    remedies = [
        Remedy("Drop the needless retain_graph", "", (FreeGraph(at, node.place),)),
        Remedy("Merge the backward calls", "", (MergeBackwards(at, node.place),)),
    ]
    if len(set(layers)) > 1 and wanted == {layers[-1]} and layers[-1].path:
        inside = tuple(saved.origin for saved in node.saved if saved.origin)
        edit = LastLayerOutside(node.place, layers[-1], inside)
        title = "Keep the last layer outside the compiled part"
        remedies.append(Remedy(title, "", (edit,), may_go_on=False))
    title = "Run the forward again for the next backward"
    remedies.append(Remedy(title, "", (RepeatForward(at, node.place),), is_fallback=True))
    return [*remedies, *donation_off(node, event, events)]


def donation_off(node: Node, event: Backward, events: list[Event]) -> list[Remedy]:
    calls = [each for op in events for each in getattr(op, "nodes", ()) if each.region]
    places = places_of([*calls, node])
    if not places:
        return []
    # On a GPU, a backward inside a backward runs on the engine's thread, which sees no assignment.
    is_threaded = bool(event.nested) or any(flag.thread != "MainThread" for flag in event.flags)
    edit = SwitchDonationOff(places[0], is_threaded, any(flag.has_tag for flag in event.flags))
    return [Remedy("Switch donation off before anything is compiled", "", (edit,))]


def for_second_derivative(events: list[Event]) -> list[Remedy]:
    """Every compiled call that one of `events` ran backward with `create_graph`."""
    pairs = {
        (calls_of(node.place), calls_of(event.place)): (node.place, event.place)
        for event in events
        if isinstance(event, Backward) and event.create_graph and event.place
        for node in event.nodes
        if node.region and node.place
    }
    calls, backwards = (tuple(pair[side] for pair in pairs.values()) for side in (0, 1))
    edits = (RunUncompiled(calls[0], calls, backwards),) if calls else ()
    return [Remedy("Run the forward that is differentiated twice uncompiled", "", edits)]
