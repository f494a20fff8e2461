"""The explorer as a notebook output."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from graphlab.trace.timeline import Timeline
from graphlab.view.bundle import explorer_script
from graphlab.view.page import fragment_html, static_html
from graphlab.view.scene import Scene, build_scene, scene_json
from graphlab.view.text import explain

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_RENDER = """
export default { render: ({ model, el }) => mountExplorer(el, JSON.parse(model.get("scene"))) };
"""


def explorer(timeline: Timeline) -> Any:
    """The explorer as an anywidget, which can also go inside an ipywidgets box."""
    return _widget(build_scene(timeline))


def mimebundle(timeline: Timeline) -> dict[str, Any]:
    """The explorer, with a static picture and plain text for viewers that cannot show it."""
    if os.environ.get("GRAPHLAB_STATIC") == "1":
        return standalone_bundle(timeline)
    text = explain(timeline)
    scene = build_scene(timeline)
    with ThreadPoolExecutor(1) as pool:  # Graphviz can work while the widget is being sent
        picture = pool.submit(static_html, timeline, scene)
        view = {"version_major": 2, "version_minor": 1, "model_id": _widget(scene).model_id}
    return {WIDGET_VIEW: view, "text/html": picture.result(), "text/plain": text}


def standalone_bundle(timeline: Timeline) -> dict[str, Any]:
    """The explorer inside the output itself, so that it outlives the kernel. No widget is made."""
    return {"text/html": fragment_html(timeline), "text/plain": explain(timeline)}


def _widget(scene: Scene) -> Any:
    # The explorer takes its layout from its width, so in a box it must be given one.
    return _widget_class()(scene=scene_json(scene), layout={"width": "100%", "min_width": "0"})


@cache
def _widget_class() -> type:
    import anywidget
    import traitlets

    class Explorer(anywidget.AnyWidget):
        _esm = explorer_script() + _RENDER
        scene = traitlets.Unicode().tag(sync=True)

    return Explorer
