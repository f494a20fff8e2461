"""Reading a live graph after the fact: behind a tensor, or behind an error."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from graphlab.recorder.forecast import forecast
from graphlab.recorder.lifecycle import current_scene
from graphlab.recorder.observe import errors
from graphlab.recorder.observe.backward import Pass, engine_request
from graphlab.recorder.scene import Listener, Scene
from graphlab.recorder.source import frames
from graphlab.recorder.state.nodes import live_nodes
from graphlab.recorder.state.storages import tick
from graphlab.recorder.state.tensors import graph_holder, is_refused_view
from graphlab.recorder.torch_internals import autograd
from graphlab.trace.events import Look
from graphlab.trace.graph import ancestry


@contextmanager
def _passing_scene(*listeners: Listener) -> Iterator[Scene]:
    scene = Scene(list(listeners), recording=False)
    try:
        yield scene
    finally:
        scene.close()


def inspect_error(error: BaseException, listener: Listener) -> None:
    """Send `listener` what an unrecorded error's traceback and graph still show."""
    with _passing_scene(listener) as scene:
        scene.observe(_inspect_error, scene, error)


def _inspect_error(scene: Scene, error: BaseException) -> None:
    if not errors.is_news(scene, error):
        return
    positions = frames.positions_of(error)
    for start, (frame, _) in enumerate(positions):
        if frame.f_code.co_name == autograd.ENGINE_ENTRY:
            outputs, args, kwargs = autograd.engine_call(frame)
            inputs, event = engine_request(args, kwargs)
            running = Pass(scene, outputs, inputs, event, None)
            event.place = scene.sites.at(positions[start:]).place
            running.finish(None, error)
            return
    errors.in_call(scene, error, None, (), None)


def look(tensor: Tensor, name: str | None) -> Look | None:
    """The graph behind `tensor` as it stands. None if graphlab failed, and has said so."""
    if scene := current_scene():
        return scene.observe(_look, scene, tensor, name)
    with _passing_scene() as scene:
        return scene.observe(_look, scene, tensor, name)


def _look(scene: Scene, tensor: Tensor, name: str | None) -> Look:
    frame = sys._getframe()
    # Torch may refuse a view's own node; its base's graph is then all that there is.
    shown = graph_holder(tensor) if is_refused_view(tensor) else tensor
    root = scene.graph.node_of(shown)
    roots = (root,) if root else ()
    for item in scene.names.search(frames.outwards(frame)):
        if isinstance(item.value, Tensor):
            errors.name_node(scene, item)
    if root and name:
        root.name = name
    live = live_nodes(scene.graph, [shown.grad_fn])
    errors.recheck(scene, list(live), live)
    event = Look(tick(), scene.sites.here(frame)[0].place, "show", roots)
    event.retain_raises, event.forecast = forecast(scene, ancestry(roots), live)
    return event
