"""One chosen variant: its code, its verdict and its explorer."""

from __future__ import annotations

import ipywidgets as widgets

from graphlab.api.recording import Recording
from graphlab.lessons import Lesson, Measurement
from graphlab.notebook.toggles import markup
from graphlab.view.widget import explorer


class Column:
    def __init__(self, lesson: Lesson) -> None:
        self._lesson = lesson
        self.measurement: Measurement | None = None
        self.outcome = widgets.HTML(layout=_share_of_row("22em"))
        self.explorer = widgets.VBox(layout=_share_of_row("40em"))
        self.clear()

    @property
    def variant(self) -> str | None:
        return None if self.measurement is None else self.measurement.variant

    def run(self, variant: str) -> None:
        """Measure the variant, and show the trace of that very run."""
        recording = Recording(values=True)
        measurement = self._lesson.measure(variant, within=recording)
        self.outcome.value = markup.outcome(self._lesson, measurement)
        self.outcome.layout.display = self.explorer.layout.display = None
        if measurement.comparison is None:
            self._replace_explorer()
        else:
            title = f"The run of “{self._lesson[variant].title}”."
            if measurement.verdict == "wrong-gradient" and not recording.timeline.faults:
                title += " It breaks no rule of autograd: only the measurement shows it is wrong."
            caption = widgets.HTML(markup.paragraphs(title))
            self._replace_explorer(caption, explorer(recording.timeline))
        self.measurement = measurement

    def clear(self) -> None:
        self.measurement = None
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
