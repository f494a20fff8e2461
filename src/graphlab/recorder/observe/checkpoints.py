"""Watching what a checkpoint will read again when it recomputes its segment.

Torch checks the version of a segment's inputs, but keeps no reference to its weights. Only those
weights are followed that the gradient is all but sure to depend on, so not a bias or an embedding.
"""

from __future__ import annotations

from types import FrameType
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from graphlab.recorder.observe.writes import Target
from graphlab.recorder.scene import Scene
from graphlab.recorder.source import frames
from graphlab.recorder.state.nodes import Origin, Tag
from graphlab.recorder.state.tensors import base_of, tensors_in, version_of
from graphlab.trace.graph import Node
from graphlab.trace.places import Place


def watch_call(
    scene: Scene,
    origin: Origin,
    fn: Any,
    inputs: list[Tensor],
    targets: list[Target],
    call: FrameType,
) -> None:
    """After an operation inside `call`, the frame of a non-reentrant checkpoint."""
    tag = scene.graph.tag_of(fn)
    if tag is None:
        return
    place = scene.sites.here(call)[0].place
    kept = {id(tensor) for tensor in tensors_in(frames.variables(call).get("args", ()))}
    earlier = {id(tensor): version for tensor, version in targets}
    for tensor in inputs:
        if id(tensor) in kept:
            version = earlier.get(id(tensor), version_of(tensor))
            watch = scene.graph.saves.presume(tag.node, tensor, version)
            watch.saved.origin = place
            scene.graph.hold(tag, [watch])

    # A weight is saved for the gradient of what it multiplies.
    weights = [each for each in inputs if _is_weight(each) and id(base_of(each)) not in kept]
    is_multiplied = any(each.requires_grad and not _is_weight(each) for each in inputs)
    if weights and is_multiplied and any(node.saved for node in origin.made):
        _watch_weights(scene, tag, [base_of(max(weights, key=Tensor.numel))], place)


def weights_behind(scene: Scene, outputs: list[Tensor], frame: FrameType) -> list[Tensor]:
    """The matrices that a reentrant checkpoint used. It ran without gradients, so it cut them."""
    call = scene.sites.here(frame)[0].place
    trails = (trail for trail in scene.cuts.trails(outputs) if call and trail.cut.switch is call)
    nodes = sorted({node for trail in trails for node in trail.sources}, key=lambda node: node.time)
    leaves = (scene.leaves.by_node.get(node) for node in nodes if not _is_embedding(node))
    tensors = (leaf.ref() for leaf in leaves if leaf is not None)
    return [each for each in tensors if each is not None and _is_weight(each) and each.dim() > 1]


def watch_segment(scene: Scene, outputs: list[Tensor], weights: list[Tensor]) -> None:
    """After a reentrant checkpoint, whose one node stands for the whole segment."""
    fn = next((output.grad_fn for output in outputs if output.grad_fn is not None), None)
    if fn is not None and (tag := scene.graph.tag_of(fn)):
        _watch_weights(scene, tag, weights, tag.node.place)


def _watch_weights(scene: Scene, tag: Tag, weights: list[Tensor], place: Place | None) -> None:
    watches = [scene.graph.saves.expect_reread(tag.node, weight, place) for weight in weights]
    if watches:
        scene.graph.hold(tag, watches)


def _is_weight(tensor: Tensor) -> bool:
    return isinstance(base_of(tensor), Parameter)


def _is_embedding(leaf: Node) -> bool:
    return leaf.module is not None and "Embedding" in leaf.module.kind
