"""Describing a saved tensor that was written to, whether torch noticed or not."""

from __future__ import annotations

from collections.abc import Iterable

from graphlab.remedies.phrases import saved_place
from graphlab.rules.shared.phrases import named
from graphlab.trace.events import Use
from graphlab.trace.findings import Beat, NamedTensor
from graphlab.trace.graph import Module, Saved
from graphlab.wording import listed

WITHOUT_THE_FLAG = (
    "Give each compiled forward one backward: merge the backward calls, or run the forward again"
    " for each. If you only need the last layer's gradient, keep that layer outside the compiled"
    " region, or replay it on detached features."
)


def by_write(uses: Iterable[Use]) -> list[list[Use]]:
    groups: dict[object, list[Use]] = {}
    for use in uses:
        write = use.saved.change and use.saved.change.write
        groups.setdefault(write and write.place and write.place.key, []).append(use)
    return list(groups.values())


def tensor_of(use: Use) -> NamedTensor | None:
    saved = use.saved
    if saved.name:
        return named(saved.name, saved.owner_shape)
    if saved.buffer and saved.buffer.name:
        return named(saved.buffer.name, saved.buffer.shape)
    is_output = saved.slot.startswith(("result", "output"))
    return named(use.node.name if is_output else None, saved.shape)


def saved_beat(use: Use) -> Beat:
    node, saved = use.node, use.saved
    keeper = "a checkpoint" if saved.origin and not node.region else node.kind
    keeper += inside(node.module, saved)
    return Beat(
        "saved", saved_place(use), node.time or None, f"version {saved.version}, kept by {keeper}"
    )


def inside(module: Module | None, saved: Saved) -> str:
    """Two layers of one Sequential share a line. A parameter's name says its layer already."""
    is_registered = saved.buffer is not None and saved.buffer.role is not None
    return f" in {module.path}" if module and module.path and not is_registered else ""


def spoiled_with(group: list[Use], tensor: NamedTensor | None) -> list[str]:
    notes = []
    write = group[0].saved.change and group[0].saved.change.write
    if write and write.name and tensor and tensor.name not in (None, write.name):
        notes.append(f"{write.name} shares its memory, as a view or a detach() of it does.")
    labels = dict.fromkeys(use.saved.label for use in group)
    others = [label for label in labels if label and label != (tensor and tensor.name)]
    if others and write:
        notes.append(f"The same line also changed {listed(others)}.")
    return notes
