"""A progress bar with a line of text, hidden while nothing runs."""

from __future__ import annotations

from html import escape

import ipywidgets as widgets


class Progress:
    def __init__(self) -> None:
        self.bar = widgets.FloatProgress(max=1.0, layout={"width": "12em", "flex": "none"})
        self.text = widgets.HTML()
        # Hidden, not removed, so that the controls do not jump under the pointer.
        self.widget = widgets.HBox([self.bar, self.text], layout={"visibility": "hidden"})

    def report(self, text: str, fraction: float) -> None:
        self.text.value = f'<span role="status">{escape(text)}</span>'
        self.bar.value = fraction
        self.widget.layout.visibility = "visible"

    def advance(self, text: str) -> None:
        """For work of unknown length: each call fills a quarter of what is left of the bar."""
        self.report(text, self.bar.value + (1 - self.bar.value) / 4)

    def hide(self) -> None:
        self.widget.layout.visibility = "hidden"
        self.text.value = ""
