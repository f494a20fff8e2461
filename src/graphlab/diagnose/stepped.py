"""What to do about a weight that was stepped while a graph still needed it."""

from __future__ import annotations

from graphlab.diagnose import carried
from graphlab.diagnose.phrases import quoted, same_line
from graphlab.trace.events import Backward
from graphlab.trace.graph import LEAF, Node, Write, ancestry
from graphlab.trace.places import Line, Place

NO_RETAIN = "retain_graph=True cannot help."
_LEAK = "Just moving both steps to the end lets each loss leak into the other network's gradient."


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
        boundary = _boundary(fault, others, event) or "its output"
        fix = f"give the other network a detached {boundary} (everywhere that it is used)"
        shared = (
            node for node in event.nodes if node.first_run and node.first_run.time < event.time
        )
        if any(not others.isdisjoint(node.parents) for node in shared):
            # The earlier loss needs that same forward to reach the stepped network.
            fix = (
                f"run the other network a second time for it, on a detached {boundary}, and zero"
                " that network's gradients just before this backward"
            )
        return (
            "This backward runs on past the other network, into the one that was stepped. If this"
            f" loss should not train that one, {fix}; or give each backward its own inputs=….",
            "If it should train both, add the losses, call backward once, and step afterwards."
            f" {NO_RETAIN}",
        )
    return (
        f"Run {forward} again after {step} (alternating updates), or take both gradients"
        " before either step with backward(inputs=…) (simultaneous updates).",
        f"{_LEAK} {NO_RETAIN}",
    )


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
