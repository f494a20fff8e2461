"""Watching tensors that torch may have saved where Python cannot see them."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from graphlab.recorder.intercept.sorting import Arguments
from graphlab.recorder.observe.writes import Target
from graphlab.recorder.scene import Scene
from graphlab.recorder.state.tensors import base_of, tensors_in, version_of
from graphlab.trace.graph import Node


def presume_saved(
    scene: Scene,
    node: Node,
    top: Any,
    action: str,
    values: Arguments,
    outputs: list[Tensor],
    targets: list[Target],
) -> None:
    """A node that hides what it saved may hold the call's inputs or its result."""
    written = {id(tensor) for tensor, _ in targets}
    inputs = tensors_in(values[1:2] if action == "__setitem__" else values)
    candidates = [(each, version_of(each)) for each in inputs if id(each) not in written]
    for tensor, version in targets:
        # An input that is another view of the target was saved before the write.
        same = base_of(tensor)
        candidates = [(t, version if base_of(t) is same else v) for t, v in candidates]
    if action != "__setitem__":
        candidates += [(output, version_of(output)) for output in outputs[:1]]
    fns = [top, *(parent for parent, _ in top.next_functions if parent is not None)]
    for tag in map(scene.graph.tag_of, fns):
        if tag is not None and tag.node is node:
            presume = scene.graph.saves.presume
            scene.graph.hold(tag, [presume(node, *candidate) for candidate in candidates])
