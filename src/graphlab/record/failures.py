"""Gathering the evidence for an autograd error, while the graph that caused it is still there."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from graphlab.record import frames, private, private_compile, regions
from graphlab.record.calls import Arguments, Keywords
from graphlab.record.graph import live_nodes, start_of
from graphlab.record.memory import memory_of, tick
from graphlab.record.names import outermost_first
from graphlab.record.saves import HIDDEN, mark_stale, reread
from graphlab.record.scene import Scene
from graphlab.record.survey import Found
from graphlab.record.tensors import base_of, graph_holder, shape_of, tensors_in, version_of
from graphlab.trace import messages
from graphlab.trace.events import Backward, Failure, Op
from graphlab.trace.graph import Node, Write, in_engine_order
from graphlab.trace.places import UNOBSERVED

_IN_PLACE_KINDS = ("leaf-in-place", "view-in-place")


def is_news(scene: Scene, error: BaseException) -> bool:
    """Whether `error` is autograd's, and was not already met further in on its way out."""
    if not isinstance(error, RuntimeError) or error.args is scene.last_error:
        return False
    return messages.kind_of(str(error)) is not None


def _begin(scene: Scene, error: BaseException) -> tuple[Failure, list[Found], list[FrameType]]:
    scene.last_error = error.args  # the error itself would keep its frames' tensors alive
    positions = frames.positions_of(error)
    stack = [frame for frame, _ in positions]
    return Failure(str(error), scene.sites.at(positions).place), scene.names.search(stack), stack


def in_call(
    scene: Scene, error: BaseException, action: str | None, args: Arguments, kwargs: Keywords | None
) -> None:
    """An operation raised. With no `action` it was not observed, and nor were its arguments."""
    if not is_news(scene, error):
        return
    kind = messages.kind_of(str(error))
    if kind not in _IN_PLACE_KINDS and action is not None:
        return
    failure, found, _ = _begin(scene, error)
    inputs = tensors_in((*args, *(kwargs or {}).values()))
    if messages.blames_earlier_write(failure.message):
        inputs = [tensor for tensor in inputs if is_refused_view(tensor)]
        if inputs and (memory := memory_of(inputs[0])) and memory.split_at:
            later = [write for write in memory.writes or () if write.time > memory.split_at]
            chain = later and memory.write_from(later[0].before or 0, version_of(inputs[0]) or 0)
            failure.write = chain or None
    if inputs:
        subject = base_of(inputs[0]) if kind == "leaf-in-place" else inputs[0]
        _name_subject(scene, failure, subject, found)
    scene.emit(Op(tick(), failure.place, action, failure=failure), error)


def in_backward(
    scene: Scene,
    error: BaseException,
    event: Backward,
    outputs: Sequence[Any],
    inputs: Sequence[Any],
) -> Failure:
    """A backward raised. `event.nodes` are the nodes that it set out to run."""
    failure, found, stack = _begin(scene, error)
    kind = messages.kind_of(failure.message)
    if kind == "no-grad-path":
        _find_cuts(scene, failure, outputs, inputs, found)
        return failure
    starts = [_safe_start(output) for output in outputs]
    live = live_nodes(scene.graph, starts)
    order = [node for node in in_engine_order(event.nodes) if node in live]
    for tensor in (item for item in found if isinstance(item.value, Tensor)):
        name_node(scene, tensor)

    # A Python backward that raised has its own node among the frames.
    running = (frames.variables(frame).get("self") for frame in stack if _is_apply(frame))
    tag = next((scene.graph.tag_of(fn) for fn in running if private.is_custom(fn)), None)
    custom = [tag.node] if tag is not None and tag.node in live else []
    if kind == "modified-in-place":
        recheck(scene, order, live)
        _find_stale(scene, failure, custom + order)
        failure.updates = tuple(_latest_writes(scene, event))
    elif kind == "graph-freed":
        freed = (node for node in order if node.freed and (node.saved or node.opaque))
        failure.node = next(iter(custom), None) or next(freed, None)
        if failure.node and failure.node.freed is UNOBSERVED and not custom and not scene.recording:
            failure.node = None  # this very backward may have freed it
    elif custom:
        failure.node = custom[0]
        if failure.node.region and kind == "donated-buffer":
            function = private_compile.function_of(live[failure.node])
            regions.compiled_graph(function, scene.sites).update(function)
    return failure


def _latest_writes(scene: Scene, event: Backward) -> Iterator[Write]:
    for node in event.nodes:
        leaf = scene.leaves.by_node.get(node)
        tensor = leaf.ref() if leaf else None
        if tensor is not None and (memory := memory_of(tensor)) and memory.writes:
            yield memory.writes[-1]


def _is_apply(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "torch.autograd.function"


def _safe_start(output: Any) -> Any:
    return None if isinstance(output, Tensor) and is_refused_view(output) else start_of(output)


def is_refused_view(tensor: Tensor) -> bool:
    try:
        _ = tensor.grad_fn
    except RuntimeError:
        return True
    return False


def name_node(scene: Scene, item: Found) -> None:
    tensor = item.value
    if item.name and tensor._base is None and tensor.grad_fn is not None:
        tag = scene.graph.tag_of(tensor.grad_fn)
        if tag is not None and tag.node.name is None:
            tag.node.name = item.name


def _name_subject(scene: Scene, failure: Failure, tensor: Tensor, found: list[Found]) -> None:
    failure.shape = shape_of(tensor)
    leaf = scene.leaves.known(tensor)
    names = sorted((item for item in found if item.value is tensor), key=outermost_first)
    failure.name = (leaf and leaf.node.name) or next((item.name for item in names), None)


def recheck(scene: Scene, nodes: list[Node], live: dict[Node, Any]) -> None:
    """Find the saved tensors that an unobserved write has made stale."""
    for node in nodes:
        for watch in scene.graph.watches_of(node):
            saved = watch.saved
            if (saved.change and not saved.change.silent) or saved.packed or saved.version is None:
                continue
            tensor = reread(live[node], watch)
            if tensor is not None:
                version = version_of(tensor)
            elif watch.attribute is not None:
                error = private.unpack_error(private.unwrapped(live[node]), *watch.attribute[:2])
                stale = messages.staleness(error or "")
                version = stale.version if stale and stale.shape == saved.shape else None
            else:
                continue
            if version is not None and version != saved.version:
                mark_stale(watch, messages.Staleness(saved.shape or (), version, saved.version))


def _find_stale(scene: Scene, failure: Failure, order: list[Node]) -> None:
    """The first saved tensor, in the engine's order, that torch's message describes."""
    stale = messages.staleness(failure.message)
    if stale is None:
        return
    for node in order:
        hidden = [w.saved for w in scene.graph.watches_of(node) if w.saved.slot == HIDDEN]
        for saved in (*node.saved, *hidden):
            fits = saved.shape == stale.shape and saved.version == stale.expected
            if fits and saved.change and not saved.change.silent:
                failure.node, failure.saved = node, saved
                if saved not in node.saved:
                    node.saved += (saved,)
                return


def _find_cuts(
    scene: Scene,
    failure: Failure,
    outputs: Sequence[Any],
    inputs: Sequence[Any],
    found: list[Found],
) -> None:
    cuts, graph = scene.cuts, scene.graph
    if messages.blames_output(failure.message):
        loss = next((each for each in tensors_in(outputs) if not each.requires_grad), None)
        if loss is not None:
            _name_subject(scene, failure, loss, found)
            failure.cuts = cuts.behind_loss(loss, _trained_leaves(scene, found))
        return
    tensors = tensors_in(inputs)
    if frozen := [tensor for tensor in tensors if not tensor.requires_grad]:
        _name_subject(scene, failure, frozen[0], found)
        failure.cuts = cuts.behind_loss(frozen[0], set()) if cuts.trails(frozen[:1]) else ()
        return

    live = live_nodes(graph, map(start_of, outputs))
    reached = {*live, *(parent for node in live for parent in node.parents)}
    unused = [tensor for tensor in tensors if graph.node_of(tensor) not in reached]
    if index := re.search(r"at index (\d+)", failure.message):
        unused = tensors_in(inputs[int(index[1]) :][:1])
    if unused:
        _name_subject(scene, failure, unused[0], found)
        tags = filter(None, map(graph.tag_of, live.values()))
        trails = [*(trail for tag in tags for trail in tag.cuts), *cuts.trails(tensors_in(outputs))]
        wanted = {graph.node_of(unused[0])}
        if unused[0]._base is not None and not unused[0].is_leaf:
            # A cut knows a view only by its base.
            wanted.add(graph.node_of(graph_holder(unused[0])))
        failure.cuts = cuts.before_input(trails, {node for node in wanted if node is not None})


def _trained_leaves(scene: Scene, found: list[Found]) -> set[Node]:
    optimizers = (item.value for item in found if isinstance(item.value, torch.optim.Optimizer))
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    leaves = (scene.leaves.known(tensor) for group in groups for tensor in group["params"])
    return {leaf.node for leaf in leaves if leaf is not None}
