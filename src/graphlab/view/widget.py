"""The explorer as a widget."""

from __future__ import annotations

from functools import cache
from typing import Any

from graphlab.trace.timeline import Timeline
from graphlab.view.bundle import explorer_script
from graphlab.view.scene import build_scene, scene_json

_RENDER = """
export default { render: ({ model, el }) => mountExplorer(el, JSON.parse(model.get("scene"))) };
"""


def explorer(timeline: Timeline) -> Any:
    """The explorer as an anywidget, to go inside an ipywidgets box."""
    # The explorer takes its layout from its width, so in a box it must be given one.
    layout = {"width": "100%", "min_width": "0"}
    return _widget_class()(scene=scene_json(build_scene(timeline)), layout=layout)


def view_of(widget: Any) -> dict[str, Any]:
    """The MIME bundle that shows a widget. ipywidgets 7 displays one, but does not hand it out."""
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    return {"text/plain": type(widget).__name__, "application/vnd.jupyter.widget-view+json": view}


@cache
def _widget_class() -> type:
    import anywidget
    import traitlets

    class Explorer(anywidget.AnyWidget):
        _esm = explorer_script() + _RENDER
        scene = traitlets.Unicode().tag(sync=True)

    return Explorer
