"""Noticing the operations that cut a graph."""

from __future__ import annotations

from collections.abc import Iterable
from types import FrameType

import torch
from torch import Tensor

from graphlab.recorder.cuts.grad_mode import line_in_scope
from graphlab.recorder.cuts.trails import Trail
from graphlab.recorder.scene import Scene
from graphlab.recorder.source.sites import Site
from graphlab.recorder.state.nodes import start_of, was_skipped
from graphlab.recorder.state.storages import memory_of, tick
from graphlab.recorder.state.tensors import graph_holder
from graphlab.trace.events import Cut

ESCAPES = {"item", "tolist", "numpy", "__array__", "__float__"}
_DETACHES = {"detach", "data", "detach_copy"}
_COPIES = {"tensor", "new_tensor", "as_tensor", "asarray"}
_CONSTANTS = {"zeros", "ones", "full", "new_zeros", "new_ones", "new_full"}
_NEW_FROM_SHAPE = {"new", "new_zeros", "new_ones", "new_full", "new_empty"}
_FIRST_ONLY = {"type_as", "expand_as", "view_as", "reshape_as", "to", "__deepcopy__"}


def follow(
    scene: Scene,
    action: str,
    args: tuple[object, ...],
    inputs: list[Tensor],
    outputs: list[Tensor],
    frame: FrameType,
) -> None:
    """Pass trails on to `outputs`, which have no graph, and start one if an input had."""
    if action in _NEW_FROM_SHAPE or action.endswith("_like"):
        inputs = []
    elif action in _FIRST_ONLY:
        inputs = inputs[:1]
    elif action == "new_tensor":
        inputs, args = inputs[1:], args[1:]
    attached = [tensor for tensor in inputs if tensor.requires_grad]
    trails = scene.cuts.trails(inputs) if scene.cuts.by_tensor.entries else ()
    first = outputs[0]
    if attached:
        if how := _how(action, outputs):
            trails = _cut(scene, action, how, attached, trails, frame)
    elif not inputs and first.is_floating_point():
        is_literal = bool(args) and any(args[0] is each for each in frame.f_code.co_consts)
        if action in _COPIES and not is_literal and scene.cuts.open_escapes():
            trails = (start(scene, action, "rebuilt", (), frame),)
        elif (action in _COPIES or action in _CONSTANTS) and first.numel() == 1:
            trails = (start(scene, action, "constant", (), frame),)
            trails[0].result = id(first)
    if trails:
        for output in outputs:
            scene.cuts.mark(output, trails)


def escape(scene: Scene, action: str, tensor: Tensor, frame: FrameType) -> None:
    """Note values leaving torch, from where no trail can follow them."""
    if tensor.requires_grad:
        scene.cuts.escapes.append(start(scene, action, "escape", [tensor], frame))
    else:
        scene.cuts.escapes.extend(scene.cuts.trails([tensor]))


def start(scene: Scene, action: str, how: str, inputs: Iterable[Tensor], frame: FrameType) -> Trail:
    site = scene.sites.here(frame)[0]
    cut = Cut(tick(), site.place, action, how)
    if how == "no_grad" and (switch := scene.thread.switch):
        cut.place, cut.switch = line_in_scope(site.place, switch), switch.place
    trail = scene.cuts.start(cut, ())
    _add_sources(scene, trail, inputs, site)
    return trail


def _add_sources(scene: Scene, trail: Trail, tensors: Iterable[Tensor], site: Site) -> None:
    """Logging a routine round's loss is no reason to copy its graph after all."""
    routine = scene.routine
    for tensor in map(graph_holder, tensors):
        fn = start_of(tensor)
        if fn is not None and scene.graph.tag_of(fn) is None:
            if routine.defers_cut(site, fn, trail.sources):
                continue
            if routine.engaged and not was_skipped(fn):
                scene.catch_up()
        if node := scene.graph.node_of(tensor):
            trail.sources.add(node)
            if fn is not None:
                routine.stand_ins.models[site] = node


def note_restricted_views(views: Iterable[Tensor]) -> None:
    """Torch refuses to follow a write to these, so remember which writes came after them."""
    for view in views:
        if view._base is not None and (memory := memory_of(view)):
            memory.split_at = tick()
            return


def _how(action: str, outputs: list[Tensor]) -> str | None:
    if action in _DETACHES:
        return "detach"
    if action in _COPIES:
        return "copy"
    if not any(each.is_floating_point() or each.is_complex() for each in outputs):
        return "discrete"
    return None if torch.is_grad_enabled() else "no_grad"


def _cut(
    scene: Scene,
    action: str,
    how: str,
    attached: list[Tensor],
    trails: tuple[Trail, ...],
    frame: FrameType,
) -> tuple[Trail, ...]:
    switch = scene.thread.switch
    for trail in trails if how == "no_grad" else ():
        # Each layer that runs under one no_grad belongs to the same cut.
        same_scope = trail.cut.switch is (switch and switch.place)
        if trail.cut.how == how and same_scope and trail.sources and not trail.discrete:
            _add_sources(scene, trail, attached, scene.sites.here(frame)[0])
            return trails
    carried = scene.cuts.trails(attached) if trails else ()
    others = tuple(trail for trail in trails if trail not in carried)
    return (*others, start(scene, action, how, attached, frame))
