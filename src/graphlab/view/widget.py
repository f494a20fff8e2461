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


@cache
def _widget_class() -> type:
    import anywidget
    import traitlets

    class Explorer(anywidget.AnyWidget):
        _esm = explorer_script() + _RENDER
        scene = traitlets.Unicode().tag(sync=True)

    return Explorer
