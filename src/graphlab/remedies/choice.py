"""Choosing the remedies for a graph that was freed or written to."""

from __future__ import annotations

from graphlab.remedies import carried, in_place, stepped
from graphlab.remedies.phrases import Advice, quoted, where
from graphlab.remedies.routes import beside, places_of
from graphlab.remedies.situation import Situation
from graphlab.trace.edits import Recompute, Remove, Retain, StopRetaining
from graphlab.trace.events import Use
from graphlab.trace.graph import ancestry
from graphlab.trace.places import Place
from graphlab.trace.remedies import Remedy

NO_RETAIN = "retain_graph=True cannot help."
_CLEAR_BETWEEN = "Clear the gradients in between, or the first loss leaks into the second update."


def advice_for_write(group: list[Use], situation: Situation) -> Advice:
    """For the saved tensors that one observed line has spoiled."""
    write, event = situation.write, situation.event
    assert write and write.place and event.place
    is_weight = in_place.is_weight(group[0], event) and write.action != "embedding"
    if situation.is_update(write) or (is_weight and situation.is_loop):
        return advice_for(situation, event.place)
    if is_weight:
        return Advice(in_place.for_weight(group, write, event))
    return Advice(in_place.for_tensor(group, write, write.place, event))


def advice_for(situation: Situation, at: Place) -> Advice:
    """`at` is the backward that went wrong."""
    links = carried.Links(situation)
    if situation.event.retain_graph:
        in_loop = "Then drop retain_graph=True: it only keeps the outdated graph alive."
    else:
        in_loop = "retain_graph=True would only keep every old graph alive, until a step spoils it."
    if remedies := carried.for_carried(situation, links, at):
        return Advice(remedies, in_loop)
    if networks := stepped.two_networks(situation):
        caution = f"{stepped.LEAK} {NO_RETAIN}" if situation.write else stepped.LEAK
        return Advice(stepped.for_two_networks(situation, *networks, at), caution)
    is_updated = bool(situation.write or not situation.leaves.isdisjoint(situation.stepped))
    if situation.is_loop and links.main:
        remedies = carried.for_computed_once(situation, links, links.main)
        # Steps that come later would leave a retained graph on the first weights for good.
        if situation.updates or any(map(situation.is_held, ancestry([links.main]))):
            return Advice(remedies, in_loop)
        return Advice([*remedies, _retained_in_loop(at)])
    if situation.is_loop:
        again = _forward_in_loop(situation, at)
        return Advice([again], in_loop) if is_updated else Advice([_retained_in_loop(at), again])
    if is_updated:
        is_cleared = any(each.is_cleared for each in situation.event.optimizers)
        leak = [] if is_cleared or not situation.earlier else [_CLEAR_BETWEEN]
        return Advice(stepped.for_one_network(situation, at), " ".join((NO_RETAIN, *leak)))
    if _is_repeated(situation):
        call = quoted(at, "the second call")
        advice = f"This loss has had its backward, and its gradient is still there. Remove {call}."
        edits = (Remove(at, "backward"),)
        remedy = Remedy("Remove the second backward", advice, edits, ("dropped", "other"))
        return Advice([remedy], "retain_graph=True would double the gradient.")
    shared = (links.main and links.main.name) or "the shared tensor"
    return Advice(
        [_retained(situation)], f"If this loss should treat {shared} as a constant, detach it."
    )


def _is_repeated(situation: Situation) -> bool:
    """Whether the same number is run backward twice, into gradients that nobody cleared."""
    event, call = situation.event, situation.earlier_call
    if not (call and call.roots == event.roots and call.action == event.action == "backward"):
        return False
    is_whole = situation.leaves.issubset(call.fed) and all(root.shape == () for root in call.roots)
    reached = [each for each in event.optimizers if not situation.leaves.isdisjoint(each.leaves)]
    return is_whole and bool(reached) and not any(each.is_cleared for each in reached)


def _forward_in_loop(situation: Situation, at: Place) -> Remedy:
    forward = quoted(beside(situation.fault.place, at), "the forward")
    tidy = [StopRetaining(at)] if situation.event.retain_graph else []
    return Remedy(
        "Run the forward for each backward",
        f"A graph serves one backward and one set of weights, so run {forward} again each time.",
        (Recompute(at, lines=places_of(situation.nodes)), *tidy),
        ("newer-weights", "other"),
        is_fallback=not situation.updates,
    )


def _retained_in_loop(at: Place) -> Remedy:
    return Remedy(
        "Keep the graph for the next backward",
        "If the calls are meant to share one forward, with no step between them, pass"
        " retain_graph=True.",
        (Retain(at),),
    )


def _retained(situation: Situation) -> Remedy:
    earlier = situation.earlier
    place = earlier.place if earlier else None
    if earlier and earlier.action == "grad":
        advice = (
            f"If this loss needs that graph, keep it at {where(place)}: retain_graph=True, or"
            " create_graph=True if you also differentiate the gradient."
        )
    else:
        advice = (
            "If both losses should train the shared part, add them and call backward once, or pass"
            f" retain_graph=True at {where(place)} and step only after both."
        )
    edits = (Retain(place),) if place else ()
    return Remedy("Keep the graph for the second backward", advice, edits)
