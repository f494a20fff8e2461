"""Noticing the operations that cut a graph."""

from __future__ import annotations

from collections.abc import Iterable
from types import FrameType

import torch
from torch import Tensor

from graphlab.record import private
from graphlab.record.cuts import Trail
from graphlab.record.memory import memory_of, tick
from graphlab.record.scene import Scene, Switch
from graphlab.record.tensors import graph_holder
from graphlab.trace.events import Cut
from graphlab.trace.graph import Node
from graphlab.trace.places import Place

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
    place = scene.sites.here(frame)[0].place
    cut = Cut(tick(), place, action, how)
    if how == "no_grad" and (switch := scene.thread.switch):
        cut.place, cut.switch = _line_in_scope(place, switch), switch.place
    return scene.cuts.start(cut, _nodes(scene, inputs))


def _nodes(scene: Scene, tensors: Iterable[Tensor]) -> set[Node]:
    """Logging a routine round's loss is no reason to copy its graph after all."""
    holders = (each for each in map(graph_holder, tensors) if not scene.graph.was_skipped(each))
    return {node for node in map(scene.graph.node_of, holders) if node is not None}


def note_switch(scene: Scene, enabled: bool, frame: FrameType) -> None:
    """Called just before gradients are turned on or off."""
    thread = scene.thread
    entering = frame.f_code.co_name == "__enter__"
    if enabled:
        thread.switch = None
    elif torch.is_grad_enabled():
        thread.switch = Switch(scene.sites.here(frame)[0].place, "call")
    else:
        # `with set_grad_enabled(False)` switches once when built and once when entered.
        switch = thread.switch
        if not (entering and switch and switch.place is not None and switch.form == "call"):
            return
        here = scene.sites.here(frame)[0].place
        if here is None or here.key != switch.place.key:
            return
    if thread.switch is not None:
        caller: FrameType | None = frame
        while caller and caller.f_globals.get("__name__", "").startswith("torch."):
            if caller.f_globals["__name__"] == private.DECORATORS:
                thread.switch.form = "decorator"
                break
            if caller.f_code.co_name == "__enter__":
                thread.switch.form = "with"
            caller = caller.f_back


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
            trail.sources |= _nodes(scene, attached)
            return trails
    carried = scene.cuts.trails(attached) if trails else ()
    others = tuple(trail for trail in trails if trail not in carried)
    return (*others, start(scene, action, how, attached, frame))


def _line_in_scope(place: Place | None, switch: Switch) -> Place | None:
    """The line to move out of the block, rather than one deep inside the model that it calls."""
    if switch.form == "call" and switch.place is not None:
        return switch.place
    if place is None or switch.place is None:
        return place
    chain = (place, *place.callers)
    depth = len(switch.place.callers) + 1 + (switch.form == "decorator")
    if depth >= len(chain):
        return place
    line, *callers = chain[-depth:]
    return Place(line.file, line.line, line.function, line.label, line.text, tuple(callers))
