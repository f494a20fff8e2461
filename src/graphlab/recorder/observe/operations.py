"""Observing one torch call: the nodes that it made and the memory that it wrote."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from graphlab.recorder.cuts import cutting
from graphlab.recorder.intercept.sorting import (
    Arguments,
    Call,
    Keywords,
    Kind,
    declared_targets,
    is_mere_lookup,
)
from graphlab.recorder.observe import checkpoints, writes
from graphlab.recorder.observe.writes import Target
from graphlab.recorder.scene import Scene
from graphlab.recorder.source import frames
from graphlab.recorder.source.names import outermost_first
from graphlab.recorder.source.sites import Site
from graphlab.recorder.state import opaque_nodes
from graphlab.recorder.state.nodes import Origin, describe_result, start_of
from graphlab.recorder.state.storages import memory_of, tick
from graphlab.recorder.state.tensors import base_of, graph_holder, tensors_in, version_of
from graphlab.recorder.torch_internals import autograd
from graphlab.recorder.torch_internals.autograd import next_sequence
from graphlab.trace.events import Op
from graphlab.trace.graph import Module, Node

# The targets of a call, by which route it writes, and whether it says so or only may.
Expected = tuple[list[Target], str, bool]
_HOOKS_ARE_OPAQUE = (
    f"torch {torch.__version__} does not show what saved-tensor hooks keep, so a write to such a"
    " tensor goes unnoticed. Torch 2.10 and later show it."
)
_ZEROING = {"zero_", "_foreach_zero_", "zeros_"}
_SCALING = {"fill_", "mul_", "__imul__", "_foreach_mul_"}


def before(
    scene: Scene, function: Callable[..., Any], call: Call, args: Arguments, kwargs: Keywords
) -> Expected | None:
    """Get ready for a call that may write. None if it turns out to write nothing that matters."""
    if autograd.in_transform() or is_mere_lookup(call, kwargs):
        return None
    targets, via = declared_targets(function, call, args, kwargs)
    if via == "collective" and scene.passes:
        return None  # sharded training gathers its weights again, into memory that it had emptied
    if via == "statistics":
        # Only a call in eval mode can mind, and such a call is never left to the routine.
        targets = [tensor for tensor in targets if _is_needed(tensor)]
        if not targets:
            return None
    elif len(targets) == 1 and via != "collective" and _is_sure_to_count(call, targets[0]):
        return [(targets[0], version_of(targets[0]))], via, True
    inputs = tensors_in((*args, *kwargs.values()))
    # After a round's backward, as when gradients are clipped, there is nothing to catch up on.
    if scene.routine.calls or (torch.is_grad_enabled() and any(t.requires_grad for t in inputs)):
        scene.catch_up()
    if targets:
        return [writes.announce(scene, tensor) for tensor in targets], via, True
    if call.kind is Kind.COMPOSITE:
        return [(tensor, version_of(tensor)) for tensor in inputs], via, False
    return None


def _is_sure_to_count(call: Call, target: Tensor) -> bool:
    """Whether a write will move the counter of every tensor that may have saved its memory."""
    if not autograd.SHOWS_RAW_SAVED:
        return False  # a stale tensor could not be identified afterwards
    memory = memory_of(target)
    if memory is None or memory.watches or memory.aliased or memory.exposed:
        return False
    return target._base is None and (call.action[0] != "_" or call.action[1] == "_")


def _is_needed(tensor: Tensor) -> bool:
    memory = memory_of(tensor)
    return memory is not None and any(watch.attribute for watch in memory.watches)


def after(
    scene: Scene,
    action: str,
    args: Arguments,
    kwargs: Keywords | None,
    result: Any,
    low: int,
    expected: Expected | None,
    frame: FrameType,
    located: tuple[Site, Module | None] | None = None,
) -> None:
    """`low` is the sequence number that the first node made by the call would have taken."""
    high = next_sequence()
    if autograd.in_transform():
        if high != low:
            site, module = scene.locate(frame)
            scene.graph.spans.append(Origin(low, high, tick(), site.place, module))
        return
    if type(result) is Tensor:
        outputs = [result]
    else:
        outputs = tensors_in(result.values() if type(result) is dict else (result,))
    targets: list[Target] = []
    if expected is not None:
        targets, via, is_declared = expected
        if not is_declared:
            targets = [each for each in targets if version_of(each[0]) != each[1]]
    values = (*args, *kwargs.values()) if kwargs else args

    if high != low or targets:
        site, module = located or scene.locate(frame)
        op = Op(tick(), site.place, action, module)
        if targets:
            record_writes(scene, op, targets, via, args, site, frame)
        if high != low:
            intact = not (targets and _reads_own_target(values, targets))
            origin = Origin(low, high, op.time, site.place, module, intact)
            _record_nodes(scene, origin, site, action, values, outputs, targets, frame)
            op.nodes = tuple(origin.made)
        if op.nodes or op.writes:
            scene.emit(op, None)
        if high != low and (type(result) is Tensor or result is None):
            return
    follow_cuts(scene, action, values, outputs, targets, frame)


def _reads_own_target(values: Arguments, targets: list[Target]) -> bool:
    """As in `x.mul_(x)`, which may spoil what it has just saved."""
    if all(version_of(tensor) == before for tensor, before in targets):
        return False
    written = {memory_of(tensor) for tensor, _ in targets}
    return sum(memory_of(tensor) in written for tensor in tensors_in(values)) > len(targets)


def record_writes(
    scene: Scene,
    op: Op,
    targets: list[Target],
    via: str,
    args: Arguments,
    site: Site,
    frame: FrameType,
) -> None:
    step = scene.thread.step
    is_zero = len(args) == 2 and type(args[1]) in (int, float) and args[1] == 0
    zeroes = op.action in _ZEROING or (op.action in _SCALING and is_zero)
    for target in targets:
        by_optimizer = step is not None and step.updates(target[0])
        write = writes.settle(scene, target, op, "optimizer" if by_optimizer else via, site, frame)
        if write is not None:
            write.module = op.module
            op.writes += (write,)
        if zeroes and (memory := memory_of(target[0])):
            scene.leaves.zeroed_at = memory.zeroed_at = op.time


def _record_nodes(
    scene: Scene,
    origin: Origin,
    site: Site,
    action: str,
    values: Arguments,
    outputs: list[Tensor],
    targets: list[Target],
    frame: FrameType,
) -> None:
    graph = scene.graph
    origin.packed = autograd.saved_hooks_active()
    origin.outputs = outputs = outputs + [graph_holder(tensor) for tensor, _ in targets]
    if is_following_cuts := bool(scene.cuts.by_tensor.entries):
        origin.cuts = scene.cuts.trails(tensors_in(values))
    last = None
    for output in outputs:
        fn = start_of(output)
        if fn is None:
            continue
        known = len(origin.made)
        node = graph.capture(fn, origin)
        if len(origin.made) > known:
            describe_result(node, output)
            last = last or (fn, node)
        if is_following_cuts:
            scene.cuts.by_tensor.discard(output)
    if last is None:
        return
    fn, node = last
    if len(outputs) == 1 or targets:
        scene.name_result(node, site)
    elif len(outputs) > 1:
        cutting.note_restricted_views(outputs)
    for inner in origin.made:
        inner.device = node.device
        if inner.opaque:
            scene.routine.calls.clear()  # what it hides cannot be read later
            opaque_nodes.presume_saved(scene, inner, fn, action, values, outputs, targets)
    if origin.packed:
        if call := next(filter(autograd.is_checkpoint_call, frames.outwards(frame)), None):
            checkpoints.watch_call(scene, origin, fn, tensors_in(values), targets, call)
        elif not autograd.SHOWS_RAW_SAVED and autograd.running_node() is None:
            scene.notices[_HOOKS_ARE_OPAQUE] = None
    if scene.leaves.unnamed:
        scene.leaves.unnamed = False
        scene.names.search_from(frame, site)
    if origin.joined:
        _name_carried(scene, origin.joined, tensors_in(values), site, frame)


def _name_carried(
    scene: Scene, old: tuple[Node, ...], inputs: list[Tensor], site: Site, frame: FrameType
) -> None:
    """Name the tensors that link this call to an old graph, before their variables move on."""
    carriers = {
        id(tensor): tag.node
        for tensor in inputs
        if (fn := start_of(tensor)) and (tag := scene.graph.tag_of(fn)) and tag.node in old
    }
    if not carriers:
        return
    found = [item for item in scene.names.search_from(frame, site) if id(item.value) in carriers]
    for item in sorted(found, key=outermost_first, reverse=True):
        # An LSTM's state is `hidden`, not `hidden[0]`.
        carriers[id(item.value)].name = item.name.removesuffix("[0]").removesuffix("[1]")


def follow_cuts(
    scene: Scene,
    action: str,
    values: Arguments,
    outputs: list[Tensor],
    targets: list[Target],
    frame: FrameType,
) -> None:
    if not outputs and not targets:
        if action in cutting.ESCAPES:
            cutting.escape(scene, action, values[0], frame)
        return
    if action == "data":
        scene.cuts.aliases.put(outputs[0], True)
        if memory := memory_of(outputs[0]):
            memory.aliased = True
    inputs = tensors_in(values)
    if targets:
        outputs = [base_of(tensor) for tensor, _ in targets]
        computed = [each for each in inputs if each.requires_grad and not base_of(each).is_leaf]
        if computed and outputs[0].requires_grad and outputs[0].is_leaf:
            # Copying into a parameter takes the values and leaves their history behind.
            cutting.follow(scene, action, values, computed, outputs, frame)
    elif not torch.is_grad_enabled():
        cutting.note_restricted_views(each for each in outputs if each.requires_grad)
    loose = [
        output
        for output in outputs
        if not output.requires_grad and (targets or all(output is not each for each in inputs))
    ]
    if loose:
        cutting.follow(scene, action, values, inputs, loose, frame)
