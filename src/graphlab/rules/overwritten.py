"""Rules for a saved tensor that was written to: noticed by torch, or not."""

from __future__ import annotations

from collections.abc import Iterable

from graphlab.rules import overwritten_advice as advice
from graphlab.rules.phrases import named, operation, subject, where
from graphlab.trace.events import Backward, Failure, Op, Use
from graphlab.trace.findings import Beat, Finding, NamedTensor
from graphlab.trace.graph import Module, Saved, in_engine_order
from graphlab.trace.messages import staleness
from graphlab.trace.places import Place

_NAMES_LISTED = 4


def stale(event: Op | Backward, failure: Failure) -> list[Finding]:
    if not (isinstance(event, Backward) and failure.node and failure.saved):
        return [_unlocated(event, failure)]
    others = [
        Use(node, saved)
        for node in in_engine_order(event.nodes)
        for saved in node.saved
        if saved.change and not saved.change.silent and saved is not failure.saved
        if node.freed is None
    ]
    groups = _by_write([Use(failure.node, failure.saved), *others])
    findings = [_stale(group, event, failure.place) for group in groups]
    for finding in findings[1:]:
        finding.raised = False
    return findings


def silent(event: Backward) -> list[Finding]:
    return [_silent(group, event) for group in _by_write(event.silent_reads)]


def _by_write(uses: Iterable[Use]) -> list[list[Use]]:
    groups: dict[object, list[Use]] = {}
    for use in uses:
        write = use.saved.change and use.saved.change.write
        groups.setdefault(write and write.place and write.place.key, []).append(use)
    return list(groups.values())


def _tensor(use: Use) -> NamedTensor | None:
    saved = use.saved
    if saved.name:
        return named(saved.name, saved.owner_shape)
    if saved.buffer and saved.buffer.name:
        return named(saved.buffer.name, saved.buffer.shape)
    is_output = saved.slot.startswith(("result", "output"))
    return named(use.node.name if is_output else None, saved.shape)


def _saved_at(use: Use) -> Place | None:
    # Inside a compiled region the call stands for the line; a checkpoint saves at its own.
    return use.node.place if use.node.region else use.saved.origin or use.node.place


def _saved_beat(use: Use) -> Beat:
    node, saved = use.node, use.saved
    keeper = "a checkpoint" if saved.origin and not node.region else node.kind
    keeper += _inside(node.module, saved)
    return Beat(
        "saved", _saved_at(use), node.time or None, f"version {saved.version}, kept by {keeper}"
    )


def _inside(module: Module | None, saved: Saved) -> str:
    """Two layers of one Sequential share a line. A parameter's name says its layer already."""
    is_registered = saved.buffer is not None and saved.buffer.role is not None
    return f" in {module.path}" if module and module.path and not is_registered else ""


def _notes(group: list[Use], tensor: NamedTensor | None) -> list[str]:
    notes = []
    write = group[0].saved.change and group[0].saved.change.write
    if write and write.name and tensor and tensor.name not in (None, write.name):
        notes.append(f"{write.name} shares its memory, as a view or a detach() of it does.")
    labels = dict.fromkeys(use.saved.label for use in group)
    others = [label for label in labels if label and label != (tensor and tensor.name)]
    if others and write:
        more = len(others) - _NAMES_LISTED
        listed = ", ".join(others[:_NAMES_LISTED]) + (f" and {more} more" if more > 0 else "")
        notes.append(f"The same line also changed {listed}.")
    return notes


def _stale(group: list[Use], event: Backward, failed: Place | None) -> Finding:
    use = group[0]
    change, tensor = use.saved.change, _tensor(use)
    assert change is not None
    write = change.write
    notes = ["Autograd keeps a reference, not a copy."]
    shape = list(use.saved.shape or ())
    if tensor and tensor.shape is not None and tensor.shape != shape:
        form = "its transpose" if tensor.shape == shape[::-1] else "a view of it"
        notes.append(f"Torch's message shows {form}, {shape}.")
    versions = f"version {use.saved.version} → {change.version}"
    story = (
        _saved_beat(use),
        Beat(
            "changed",
            write.place,
            write.time,
            f"{versions}, by {operation(write.action)}{_inside(write.module, use.saved)}",
        )
        if write
        else Beat("changed", None, None, f"{versions}, by a write that was not observed"),
        Beat("needed", failed, event.time, f"expected version {use.saved.version}"),
    )
    return Finding(
        "modified-in-place",
        tensor,
        _saved_at(use),
        write.place if write else None,
        failed,
        f"{subject(tensor, 'A saved tensor')} was changed while backward still needed it.",
        (*notes, *_notes(group, tensor)),
        story,
        advice.for_stale(use, event),
        node=use.node,
        uses=tuple(group),
    )


def _silent(group: list[Use], event: Backward) -> Finding:
    use = group[0]
    change, tensor = use.saved.change, _tensor(use)
    assert change is not None
    write = change.write
    notes = ["Torch raised no error, and the gradient may be wrong.", *_notes(group, tensor)]
    if write:
        how = "no version bump"
        if use.saved.packed:
            hider = "the checkpoint" if use.saved.origin else "hooks"
            how = f"{hider} hid it from the version check"
        by = "the compiled backward" if write.via == "kernel" else operation(write.action)
        changed = Beat("changed", write.place, write.time, f"{how}, by {by}")
    else:
        changed = Beat("changed", None, None, "no version bump; the write was not observed")
        notes.append(f"The write lies between {where(_saved_at(use))} and {where(event.place)}.")
    unnamed = f"The compiled buffer {use.saved.slot}" if use.node.region else "A saved tensor"
    return Finding(
        "silent-overwrite",
        tensor,
        _saved_at(use),
        write.place if write else None,
        None,
        f"{subject(tensor, unnamed)} was overwritten, and backward then used the new values.",
        tuple(notes),
        (_saved_beat(use), changed, Beat("needed", event.place, event.time, "read the new values")),
        advice.for_silent(use),
        raised=False,
        node=use.node,
        uses=tuple(group),
    )


def _unlocated(event: Op | Backward, failure: Failure) -> Finding:
    described = staleness(failure.message)
    tensor = named(None, described.shape) if described else None
    return Finding(
        "modified-in-place",
        tensor,
        None,
        None,
        failure.place,
        f"{subject(tensor, 'A saved tensor')} was changed while backward still needed it.",
        ("Torch does not show the node that kept it, so its lines are unknown.",),
        (Beat("needed", failure.place, event.time, "torch raised here"),),
        (advice.UNKNOWN_WRITE,),
    )
