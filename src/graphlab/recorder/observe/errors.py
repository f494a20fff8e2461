"""Gathering the evidence for an autograd error, while the graph that caused it is still there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

from torch import Tensor

from graphlab.recorder.compiled import regions
from graphlab.recorder.cuts.missing_path import find_cuts
from graphlab.recorder.intercept.sorting import Arguments, Keywords
from graphlab.recorder.scene import Scene
from graphlab.recorder.source import frames
from graphlab.recorder.source.variables import Found
from graphlab.recorder.state.nodes import live_nodes, start_of
from graphlab.recorder.state.saved_tensors import HIDDEN, mark_stale, reread
from graphlab.recorder.state.storages import memory_of, tick
from graphlab.recorder.state.tensors import (
    base_of,
    is_refused_view,
    shape_of,
    tensors_in,
    version_of,
)
from graphlab.recorder.torch_internals import autograd, compiler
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
        _find_view(scene, failure, inputs, found)
    elif inputs:
        subject = base_of(inputs[0]) if kind == "leaf-in-place" else inputs[0]
        scene.names.name_subject(failure, subject, found)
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
    if kind == "view-in-place":
        _find_view(scene, failure, tensors_in(outputs), found)
        return failure
    if kind == "no-grad-path":
        find_cuts(scene, failure, outputs, inputs, found)
        return failure
    live = live_nodes(scene.graph, map(start_of, outputs))
    order = [node for node in in_engine_order(event.nodes) if node in live]
    for tensor in (item for item in found if isinstance(item.value, Tensor)):
        name_node(scene, tensor)

    # A Python backward that raised has its own node among the frames.
    running = (frames.variables(frame).get("self") for frame in stack if _is_apply(frame))
    tag = next((scene.graph.tag_of(fn) for fn in running if autograd.is_custom(fn)), None)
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
            function = compiler.function_of(live[failure.node])
            regions.compiled_graph(function, scene.sites).update(function)
    return failure


def _find_view(scene: Scene, failure: Failure, tensors: list[Tensor], found: list[Found]) -> None:
    """The view that torch refused to use, and the first write since it was made."""
    view = next(filter(is_refused_view, tensors), None)
    if view is None:
        return
    scene.names.name_subject(failure, view, found)
    memory = memory_of(view)
    if memory and memory.split_at:
        later = [write for write in memory.writes or () if write.time > memory.split_at]
        if later:
            failure.write = memory.write_from(later[0].before or 0, version_of(view) or 0)


def _latest_writes(scene: Scene, event: Backward) -> Iterator[Write]:
    for node in event.nodes:
        leaf = scene.leaves.by_node.get(node)
        tensor = leaf.ref() if leaf else None
        if tensor is not None and (memory := memory_of(tensor)) and memory.writes:
            yield memory.writes[-1]


def _is_apply(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "torch.autograd.function"


def name_node(scene: Scene, item: Found) -> None:
    tensor = item.value
    if item.name and tensor._base is None and tensor.grad_fn is not None:
        tag = scene.graph.tag_of(tensor.grad_fn)
        if tag is not None and tag.node.name is None:
            tag.node.name = item.name


def recheck(scene: Scene, nodes: list[Node], live: dict[Node, Any]) -> None:
    """Find the saved tensors that an unobserved write has made stale."""
    for node in nodes:
        for watch in scene.graph.watches_of(node):
            saved = watch.saved
            if saved.packed or saved.version is None:
                continue
            if saved.change and not saved.change.silent:
                if (tensor := watch.ref()) is not None and version_of(tensor) == saved.version:
                    saved.change = None  # the counter was put back, as sharded training does
                continue
            tensor = reread(live[node], watch)
            if tensor is not None:
                version = version_of(tensor)
            elif watch.attribute is not None:
                error = autograd.unpack_error(autograd.unwrapped(live[node]), *watch.attribute[:2])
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
        watches = scene.graph.watches_of(node)
        hidden = [watch.saved for watch in watches if watch.saved.slot == HIDDEN]
        # The message has today's shape, which `resize_` or `t_` may have changed.
        shapes = {w.saved: shape_of(t) for w in watches if (t := w.ref()) is not None}
        for saved in (*node.saved, *hidden):
            fits = (
                stale.shape in (saved.shape, shapes.get(saved)) and saved.version == stale.expected
            )
            if fits and saved.change and not saved.change.silent:
                failure.node, failure.saved = node, saved
                if saved not in node.saved:
                    node.saved += (saved,)
                return
