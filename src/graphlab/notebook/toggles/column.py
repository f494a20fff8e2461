"""One chosen version of the code: its edit, its verdict and its explorer."""

from __future__ import annotations

import ipywidgets as widgets

from graphlab.notebook.toggles import markup
from graphlab.trace.timeline import Timeline
from graphlab.view.widget import explorer


class Column:
    def __init__(self) -> None:
        self.outcome = widgets.HTML(layout=_share_of_row("22em"))
        self.explorer = widgets.VBox(layout=_share_of_row("40em"))
        self.clear()

    def show(self, name: str, html: str, caption: str, timeline: Timeline | None) -> None:
        self.outcome.value = html
        self.outcome.layout.display = self.explorer.layout.display = None
        if timeline is None:
            self._replace_explorer()
        else:
            self._replace_explorer(widgets.HTML(markup.paragraphs(caption)), explorer(timeline))
        self.shown: str | None = name

    def clear(self) -> None:
        self.shown = None
        self.outcome.value = ""
        self.outcome.layout.display = self.explorer.layout.display = "none"
        self._replace_explorer()

    def _replace_explorer(self, *children: widgets.DOMWidget) -> None:
        previous, self.explorer.children = self.explorer.children, children
        # ipywidgets keeps every widget, in the kernel and in the browser, until it is closed.
        for child in previous:
            for part in (child, child.layout, getattr(child, "style", None)):
                if part is not None:
                    part.close()


def _share_of_row(narrowest: str) -> dict[str, str]:
    return {"flex": f"1 1 {narrowest}", "min_width": "0"}
