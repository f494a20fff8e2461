"""Reading a live graph after the fact: behind a tensor, or behind an error."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from graphlab.record import failures, frames, private
from graphlab.record.backward import Pass, engine_request
from graphlab.record.forecast import forecast
from graphlab.record.graph import live_nodes
from graphlab.record.memory import tick
from graphlab.record.scene import Listener, Scene
from graphlab.record.tensors import graph_holder, is_refused_view
from graphlab.record.watcher import current_scene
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
    if not failures.is_news(scene, error):
        return
    positions = frames.positions_of(error)
    for start, (frame, _) in enumerate(positions):
        if frame.f_code.co_name == private.ENGINE_ENTRY:
            outputs, args, kwargs = private.engine_call(frame)
            inputs, event = engine_request(args, kwargs)
            running = Pass(scene, outputs, inputs, event, None)
            event.place = scene.sites.at(positions[start:]).place
            running.finish(None, error)
            return
    failures.in_call(scene, error, None, (), None)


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
            failures.name_node(scene, item)
    if root and name:
        root.name = name
    live = live_nodes(scene.graph, [shown.grad_fn])
    failures.recheck(scene, list(live), live)
    event = Look(tick(), scene.sites.here(frame)[0].place, "show", roots)
    event.retain_raises, event.forecast = forecast(scene, ancestry(roots), live)
    return event
