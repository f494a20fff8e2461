"""What to do about a weight that was stepped while a graph still needed it."""

from __future__ import annotations

from graphlab.rules.shared import carried
from graphlab.rules.shared.phrases import quoted, same_line
from graphlab.trace.events import Backward
from graphlab.trace.graph import LEAF, Node, Write, ancestry
from graphlab.trace.places import Line, Place

NO_RETAIN = "retain_graph=True cannot help."
LEAK = "Just moving both steps to the end lets each loss leak into the other network's gradient."


def advice(fault: Node, write: Write, event: Backward) -> tuple[str, ...]:
    earlier = fault.first_run
    if earlier and same_line(earlier.place, event.place):
        link = carried.link_to(fault, event)
        if link is None:
            fix = "This graph was built before the last update. Run the forward in every iteration."
        else:
            fix = carried.advice_for_loop(link, earlier, event)
        return fix, "Then drop retain_graph=True: it only keeps the outdated graph alive."

    forward = quoted(_beside(fault.place, write.place), "the forward")
    step = quoted(write.place, "the update")
    others = _other_network(write, event)
    if not others:
        return (
            f"Move {step} after {quoted(event.place, 'the backward')}; several losses can be added"
            f" for one backward. If this loss should see the new weights, run {forward} again.",
            NO_RETAIN,
        )
    if others.isdisjoint(ancestry([fault])):
        return _for_earlier_network(fault, write, others, event)
    return (
        f"Run {forward} again after {step} (alternating updates), or take both gradients"
        " before either step with backward(inputs=…) (simultaneous updates).",
        f"{LEAK} {NO_RETAIN}",
    )


def _for_earlier_network(
    fault: Node, write: Write, others: set[Node], event: Backward
) -> tuple[str, ...]:
    """The stepped network comes before the one that this loss is there to train."""
    stepped = _network([write.buffer.name], "the stepped network")
    trained = _network([node.name for node in others], "the later network")
    if stepped == trained:  # two parts of one model
        stepped, trained = "the stepped part", "the later part"
    boundary = _boundary(fault, others, event)
    detached = f"`{boundary}.detach()`" if boundary else f"the detached output of {stepped}"
    fix = f"use {detached} on every route to this loss, inputs and targets alike"
    shared = (node for node in event.nodes if node.first_run and node.first_run.time < event.time)
    if any(not others.isdisjoint(node.parents) for node in shared):
        # The earlier loss needs that same forward to reach the stepped network.
        fix = (
            f"run {trained} a second time for it, on {detached},"
            f" and zero the gradients of {trained} just before this backward"
        )
    return (
        f"This backward runs on past {trained} into {stepped}, which has been stepped."
        f" If this loss should not train {stepped}, {fix}."
        " Or aim each backward at its own network with backward(inputs=…).",
        "If it should train both, add the losses, call backward once, and step afterwards."
        f" {NO_RETAIN}",
    )


def _network(parameters: list[str | None], otherwise: str) -> str:
    """`critic` for `critic.0.weight` and `critic.2.bias`."""
    roots = {name.partition(".")[0] if name and "." in name else otherwise for name in parameters}
    return roots.pop() if len(roots) == 1 else otherwise


def _other_network(write: Write, event: Backward) -> set[Node]:
    """The parameters that this backward leads to, but which the step did not write."""
    updates = event.failure.updates if event.failure else ()
    stepped = {each.buffer for each in updates if same_line(each.place, write.place)}
    stepped.add(write.buffer)
    return {
        node
        for node in event.nodes
        if node.kind == LEAF and node.buffer and node.buffer not in stepped
        if node.buffer.role == write.buffer.role
    }


def _boundary(fault: Node, others: set[Node], event: Backward) -> str | None:
    """The last named tensor that comes from `fault` and owes nothing to `others`."""
    from_fault, from_others = {fault}, set(others)
    names = []
    for node in ancestry(event.roots):
        for descendants in (from_fault, from_others):
            if not descendants.isdisjoint(node.parents):
                descendants.add(node)
        if node in from_fault and node not in from_others and node.name:
            names.append((node.sequence, node.name))
    return max(names)[1] if names else None


def _beside(saved: Place | None, step: Place | None) -> Line | None:
    """The call that one can repeat: the one in the step's function, not one inside `forward`."""
    if saved is None or step is None:
        return saved
    functions = {(line.file, line.function) for line in (step, *step.callers)}
    chain = (saved, *saved.callers)
    return next((line for line in chain if (line.file, line.function) in functions), chain[-1])
