"""``%graphlab lesson NAME``: choose a fix, run it for real, and see whether it is right."""

from __future__ import annotations

from IPython import get_ipython
from IPython.display import display

from graphlab import lessons
from graphlab.errors import GraphlabError
from graphlab.notebook.toggles.controls import has_widgets
from graphlab.notebook.toggles.panel import LessonPanel
from graphlab.notebook.toggles.progress import Progress
from graphlab.notebook.toggles.verdicts import measure_all
from graphlab.view.widget import view_of

__all__ = ["show_lesson"]


def show_lesson(name: str, predict: bool = False, step: str | None = None) -> None:
    """Display a lesson's toggles. Where widgets cannot work, the output is a table of verdicts."""
    if not name:
        raise GraphlabError(f"Name a lesson; choose from {', '.join(lessons.NAMES)}.")
    lesson = lessons.get(name)
    if not has_widgets(get_ipython()):
        display(measure_all(lesson, with_inductor=True))
        return
    progress = Progress()
    output = display(view_of(progress.widget), raw=True, display_id=True)
    try:
        # A saved notebook keeps this table when the widgets are gone. Inductor waits for a click.
        verdicts = measure_all(lesson, with_inductor=False, report=progress.report)
        panel = LessonPanel(lesson, verdicts)
    finally:
        progress.hide()
    fallbacks = {"text/html": verdicts._repr_html_(), "text/plain": repr(verdicts)}
    output.update(view_of(panel.widget) | fallbacks, raw=True)
