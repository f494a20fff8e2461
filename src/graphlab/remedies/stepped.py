"""Remedies for a graph that a backward still needs after an update."""

from __future__ import annotations

from dataclasses import replace

from graphlab.remedies.networks import Group
from graphlab.remedies.phrases import in_its_call, place_of, quoted, same_line, where
from graphlab.remedies.routes import beside, calls_of, descendants, places_of, shared_depth
from graphlab.remedies.situation import Situation
from graphlab.trace.edits import (
    DetachResult,
    DetachUses,
    Edit,
    MoveAfter,
    Recompute,
    Retain,
    StopRetaining,
    ZeroBefore,
)
from graphlab.trace.graph import Node, ancestry
from graphlab.trace.places import Place
from graphlab.trace.remedies import ANY_CHANGE, Remedy

LEAK = "Just moving both steps to the end lets each loss leak into the other network's gradient."
# Mending a leak drops a loss from a step.
_LEAK_MENDED = ("dropped",)
# A forward that is run again may draw random numbers again, as dropout does.
_NEWER = ("newer-weights", "dropped", "random")
# Which input is the weight, for a layer that is no module.
_WEIGHT_SLOTS = {"ConvolutionBackward0": slice(1, 2), "AddmmBackward0": slice(2, 3)}


def two_networks(situation: Situation) -> tuple[Group, Group] | None:
    """The network that has been stepped, and another one that this backward is there to train."""
    updates = situation.earlier_updates() or situation.updates
    stepped = {leaf for update in updates for leaf in update.leaves}
    trained = {leaf for optimizer in situation.waiting() for leaf in optimizer.leaves}
    if not (trained or situation.is_loop):
        # No optimizer is known for it, as when it is updated by hand.
        has_module = {leaf.module is not None for leaf in stepped}
        trained = {
            leaf
            for leaf in situation.leaves - situation.stepped
            if not situation.is_held(leaf) and (leaf.module is not None) in has_module
        }
    return (situation.group(stepped), situation.group(trained)) if stepped and trained else None


def for_one_network(situation: Situation, at: Place) -> list[Remedy]:
    updates = situation.earlier_updates() or situation.updates
    update = updates[0].place if updates else place_of(situation.write)
    step = in_its_call(update, at, "the step")
    forward = quoted(beside(situation.fault.place, update), "the forward")
    if situation.earlier is None and update:
        advice = f"Move {step} after {in_its_call(at, update, 'the backward')}."
        networks = situation.group(situation.stepped).networks
        edits = (MoveAfter(update, at, networks),)
        return [Remedy("Step after the backward", advice, edits, ANY_CHANGE)]
    outdated = descendants(situation.stepped, situation.nodes)
    return [
        Remedy(
            "Run the forward again after the step",
            f"If this loss should see the new weights, run {forward} again after {step}.",
            (_again(situation, outdated, at), *_no_retain(situation)),
            _NEWER if all(each.is_step for each in updates) else (*_NEWER, "other"),
        ),
        Remedy(
            "Take one step for both losses",
            "If one step should apply both losses, add them, call backward once and step after it.",
        ),
    ]


def _again(situation: Situation, outdated: set[Node], at: Place) -> Recompute:
    steps = tuple(update.place for update in situation.updates if update.place)
    return Recompute(at, lines=places_of(outdated), steps=steps)


def for_two_networks(
    situation: Situation, stepped: Group, trained: Group, at: Place
) -> list[Remedy]:
    from_stepped = descendants(stepped.leaves, situation.nodes)
    from_trained = descendants(trained.leaves - stepped.leaves, situation.nodes)
    if situation.write is None and not any(
        node.parents and node.freed and situation.has_run(node) for node in from_stepped
    ):
        remedies = _first_loss_ran_on(situation, stepped, trained)
    elif (situation.fault in from_trained and situation.write) or _is_outdated(
        situation, stepped, trained
    ):
        remedies = _stepped_too_early(situation, stepped, trained, at)
    else:
        remedies = _this_loss_runs_on(situation, stepped, trained, at)
    # The two may share a part on purpose, which both of these losses are meant to train.
    fallback = for_one_network(situation, at)[0]
    fallback.is_fallback, fallback.advice, fallback.allows = True, "", ("newer-weights",)
    optimizers = (each.name for each in situation.waiting() if each.name)
    trains = (*trained.networks, *trained.tensors, *optimizers)
    return [replace(each, trains=trains) for each in (*remedies, fallback)]


def _is_outdated(situation: Situation, stepped: Group, trained: Group) -> bool:
    """Whether the way to the trained network leads through weights from before the step."""
    from_trained = descendants(trained.leaves, situation.nodes)
    step_time = max(update.time for update in situation.updates)
    weights = stepped.leaves | {
        node for node in situation.nodes if node.parents and stepped.leaves.issuperset(node.parents)
    }
    only_stepped = descendants(stepped.leaves, situation.nodes) - from_trained
    # A layer may compute its weight first, as spectral and weight normalisation do.
    users = (node for node in only_stepped if not stepped.leaves.isdisjoint(node.parents))
    layers = set(map(_layer, (*users, *stepped.leaves))) - {None}

    def applies_weights(node: Node) -> bool:
        slot = _WEIGHT_SLOTS.get(node.kind, slice(0))
        computed = node.parents if _layer(node) in layers else node.parents[slot]
        return not (weights.isdisjoint(node.parents) and only_stepped.isdisjoint(computed))

    return any(node.time < step_time and applies_weights(node) for node in from_trained)


def _layer(node: Node) -> object:
    path = node.module and node.module.path
    return path.partition(".parametrizations.")[0] if path else node.module


def _stepped_too_early(
    situation: Situation, stepped: Group, trained: Group, at: Place
) -> list[Remedy]:
    """This loss passes through the stepped network, as a generator's passes through its critic."""
    updates = situation.earlier_updates() or situation.updates
    steps = [update.place for update in updates if update.place]
    update = steps[0] if steps else None
    step = in_its_call(update, at, "the step")
    forward = quoted(beside(situation.fault.place, update), "the forward")
    goal = f"after {in_its_call(at, update, 'this backward')}"
    if situation.is_loop:
        goal = "into a loop of its own, after the last backward"
    first = _aim_earlier(situation, stepped)
    moves = [MoveAfter(each, at, stepped.networks, tuple(steps)) for each in steps]
    outdated = descendants(stepped.leaves, situation.nodes)
    again = _again(situation, outdated, at)
    own = trained.label("the other network")
    # One `.grad` cannot hold a gradient for each of two optimizers.
    both = (*first, *_retain(situation), trained.aim(at), *moves)
    return [
        Remedy(
            "Take both gradients before either step (simultaneous updates)",
            "Take both gradients before either step (simultaneous updates): aim each loss at its"
            f" own network with backward(inputs=…), this one at {own}, and move {step} {goal}.",
            both if stepped.leaves.isdisjoint(trained.leaves) else (),
            _LEAK_MENDED,
        ),
        Remedy(
            "Run the stepped network again after its step (alternating updates)",
            f"Or let this loss see the new weights (alternating updates). Run {forward} again after"
            f" {step}, compute this loss from the result, and aim each backward in the same way.",
            (*first, *_no_retain(situation), trained.aim(at), again),
            _NEWER,
        ),
    ]


def _this_loss_runs_on(
    situation: Situation, stepped: Group, trained: Group, at: Place
) -> list[Remedy]:
    """The stepped network comes before the one that this loss is there to train."""
    first, second = stepped.label("the stepped network"), trained.label("the later network")
    from_trained = descendants(trained.leaves - stepped.leaves, situation.nodes)
    shared = [node for node in from_trained if node.parents and situation.has_run(node)]
    waiting = situation.waiting()
    is_cleared = bool(waiting) and all(optimizer.is_cleared for optimizer in waiting)
    leaks = [] if is_cleared or not shared else _aim_earlier(situation, stepped)
    keep = _retain(situation) if shared else _no_retain(situation)
    done = "stepped" if any(update.is_step for update in situation.updates) else "updated"
    also = f", and aim the earlier backward at {first}" if leaks else ""
    aim = Remedy(
        "Aim each backward at its own network",
        f"This backward runs on past {second} into {first}, which has been {done}. Aim it at"
        f" {second} with backward(inputs=…){also}.",
        (*leaks, *keep, trained.aim(at)),
        _LEAK_MENDED,
    )
    crossing = _crossing(situation.nodes, stepped, trained)
    if crossing is None:
        return [aim]
    boundary, uses = crossing
    edits: list[Edit] = [*uses]
    detached = " and ".join(f"`{node.name}.detach()`" for node in boundary)
    detached = detached or f"the detached output of {first}"
    how = f"use {detached} on every route to this loss, inputs and targets alike"
    if shared:
        # The earlier loss needs that same forward to reach the stepped network.
        how = f"run {second} a second time for it, on {detached}"
        both = from_trained & descendants(stepped.leaves, situation.nodes)
        edits = [Recompute(at, uses[0].tensors, uses[0].networks, places_of(both))]
        if not is_cleared:
            how += f", and zero the gradients of {second} just before this backward"
            names = tuple(each.name for each in waiting if each.name) or trained.networks
            edits.append(ZeroBefore(at, networks=names))
    elif boundary and all(node.place and not situation.has_run(node) for node in boundary):
        edits = [DetachResult(n.place, n.name) for n in boundary if n.place and n.name]
    detach = Remedy(
        "Detach every route into the stepped network",
        f"Or, as this loss should not train {first}, {how}.",
        (*edits, *_no_retain(situation)),
        _LEAK_MENDED,
    )
    return [aim, detach]


def _first_loss_ran_on(situation: Situation, stepped: Group, trained: Group) -> list[Remedy]:
    """A critic's loss on fakes that were not detached frees the generator's graph."""
    earlier, call = situation.earlier, situation.earlier_call
    if not (earlier and earlier.place):
        return []
    first, second = stepped.label("the stepped network"), trained.label("the other network")
    call_line = beside(earlier.place, situation.event.place)
    within = "" if call_line is earlier.place else f", called at {call_line},"
    cause = f"The backward at {where(earlier.place)}{within} ran on past {first} into {second}."
    aim = Remedy(
        "Aim the first backward at its own network",
        f"{cause} Aim it at {first} with backward(inputs=…).",
        (stepped.aim(earlier.place),),
        _LEAK_MENDED,
    )
    crossing = _crossing(ancestry(call.nodes), trained, stepped) if call else None
    if not (crossing and crossing[0]):
        return [aim]
    detached = " and ".join(f"`{node.name}.detach()`" for node in crossing[0])
    advice = f"{cause} Compute its loss from {detached}."
    aim.advice, aim.is_fallback = f"Or aim it at {first} with backward(inputs=…).", True
    return [Remedy("Detach the first loss's input", advice, tuple(crossing[1]), _LEAK_MENDED), aim]


def _crossing(
    nodes: list[Node], earlier: Group, later: Group
) -> tuple[list[Node], list[DetachUses]] | None:
    """The variables by which `earlier`'s results reach `later`'s lines, and how to detach them.

    Lines are those of the function that calls both networks. None if no function tells them apart.
    """
    from_later = descendants(later.leaves - earlier.leaves, nodes)
    only_earlier = descendants(earlier.leaves, nodes) - from_later
    origins = places_of(
        node for node in only_earlier if not earlier.leaves.isdisjoint(node.parents)
    )
    meetings = places_of(node for node in from_later if not only_earlier.isdisjoint(node.parents))
    if not (origins and meetings):
        return None
    depth = shared_depth(origins[-1], meetings[0])
    if depth is None:
        return None

    def line(node: Node) -> object:
        return calls_of(node.place)[: depth + 1]

    later_lines = {line(node) for node in from_later if node.place}
    uses = [
        (node, parent)
        for node in nodes
        if line(node) in later_lines
        for parent in node.parents
        if parent and parent in only_earlier and line(parent) not in later_lines
    ]
    boundary = sorted({parent for _, parent in uses if parent.parents}, key=lambda each: each.time)
    if not all(node.name for node in boundary):
        return None
    names = tuple(str(node.name) for node in boundary)
    # In `critic(generator(z))` no variable stands between the two.
    networks = earlier.networks if any(not parent.parents for _, parent in uses) else ()
    users = {line(node): node.place for node, _ in uses if node.place}
    return boundary, [DetachUses(place, names, networks) for place in users.values()]


def _aim_earlier(situation: Situation, stepped: Group) -> list[Edit]:
    """Keep the earlier loss out of the other network, if it reached that."""
    earlier, call = situation.earlier, situation.earlier_call
    if not (earlier and earlier.place) or earlier.action == "grad":
        return []
    is_aimed = call is not None and stepped.leaves.issuperset(call.fed)
    is_same = same_line(earlier.place, situation.event.place)
    return [] if is_aimed or is_same else [stepped.aim(earlier.place)]


def _retain(situation: Situation) -> list[Edit]:
    freer = situation.fault.freed if situation.write is None else None
    return [Retain(freer.place)] if freer and freer.place else []


def _no_retain(situation: Situation) -> list[Edit]:
    call = situation.earlier_call
    is_retained = call is not None and call.retain_graph and not call.create_graph
    return [StopRetaining(call.place)] if call and call.place and is_retained else []
