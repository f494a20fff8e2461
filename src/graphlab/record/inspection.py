"""Reading a live graph after the fact: behind a tensor, or behind an error."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from graphlab.record import failures, frames, private, private_compile, regions
from graphlab.record.backward import Pass, engine_request
from graphlab.record.graph import live_nodes
from graphlab.record.memory import tick
from graphlab.record.scene import Listener, Scene
from graphlab.record.tensors import graph_holder, is_refused_view
from graphlab.record.watcher import current_scene
from graphlab.trace.events import Look
from graphlab.trace.graph import Node, ancestry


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
    event.retain_raises, event.forecast = _forecast(scene, ancestry(roots), live)
    return event


def _forecast(scene: Scene, nodes: list[Node], live: dict[Node, object]) -> tuple[bool | None, str]:
    """What `backward(retain_graph=True)` would do from this thread."""
    raises = "backward(retain_graph=True) will raise: "
    if not nodes:
        return True, raises + "this tensor has no graph."
    unknown = None
    for node in reversed(nodes):
        for saved in node.saved:
            if node.freed:
                return True, raises + "an earlier backward has freed this graph."
            if saved.change and not saved.change.silent:
                return True, raises + f"{saved.label or 'a saved tensor'} was changed in place."
        if node.opaque:
            unknown = f"torch does not show what {node.kind} saved"
        function = (
            private_compile.function_of(live[node]) if private.is_custom(live.get(node)) else None
        )
        if function and private_compile.is_compiled_backward(function):
            return True, raises + "a compiled backward cannot be differentiated again."
        if function and node.region:
            regions.compiled_graph(function, scene.sites).update(function)
            if (
                node.region.compiled
                and node.region.refuses_retain
                and private_compile.donation_flag()
            ):
                how = "with donated buffers" if node.region.donates else "while the flag was off"
                return True, raises + f"a compiled region's backward was compiled {how}."
            if node.region.refuses_retain is None and node.region.unavailable:
                unknown = f"this torch does not show {node.region.unavailable[0]}"
    if unknown:
        return None, f"Nothing seen makes backward(retain_graph=True) raise, but {unknown}."
    compiled = [node.region for node in nodes if node.region]
    if not compiled:
        return False, f"The graph behind {nodes[-1].name or 'this tensor'} is ready for backward."
    sentence = "backward(retain_graph=True) will not raise."
    if any(region.donates for region in compiled):
        sentence += (
            " But the flag is off over a backward compiled with donation:"
            " under Inductor a second backward can be silently wrong."
        )
    elif any(region.compiled is None for region in compiled):
        sentence += (
            " The compiled backward does not exist yet; retaining builds it with no donation."
        )
    return False, sentence
