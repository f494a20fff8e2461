"""The controls that the panels of a lesson and of a cell's patches share."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable

import ipywidgets as widgets

from graphlab.notebook.toggles import markup
from graphlab.notebook.toggles.cell_thread import CellThread
from graphlab.notebook.toggles.progress import Progress


class Task:
    """Work that a control starts, with a progress bar, and a place for its error.

    An error in a widget's callback would otherwise go to a log that nobody has open.
    """

    def __init__(self, what: str, work: Callable[[Progress], None]) -> None:
        self._what, self._work = what, work
        self._cell_thread = CellThread()
        self.progress = Progress()
        self.fault = widgets.HTML()

    def start(self, _event: object = None) -> None:
        self.progress.report("Waiting for the running cell", 0)
        self._cell_thread.run(self._run)

    def _run(self) -> None:
        self.fault.value = ""
        try:
            self._work(self.progress)
        except KeyboardInterrupt:
            self.fault.value = markup.paragraphs("Interrupted.")
        except Exception:
            self.fault.value = markup.fault(self._what, traceback.format_exc())
        finally:
            self.progress.hide()


def has_widgets(shell: object) -> bool:
    return os.environ.get("GRAPHLAB_STATIC") != "1" and hasattr(shell, "kernel")


def choosers(
    options: list[tuple[str, str]], on_change: Callable[[object], None]
) -> tuple[widgets.ToggleButtons, widgets.Dropdown]:
    """The toggles, and the menu that puts a second option beside the chosen one."""
    choice = widgets.ToggleButtons(options=options, style={"button_width": "auto"})
    beside = widgets.Dropdown(
        options=[("nothing", ""), *options],
        description="Beside it",
        style={"description_width": "auto"},
        layout={"width": "auto", "max_width": "100%"},
    )
    for control in (choice, beside):
        control.observe(on_change, "value")
    return choice, beside


def frame(*children: widgets.DOMWidget) -> widgets.VBox:
    box = widgets.VBox(children, layout={"width": "100%"})
    box.add_class("graphlab-lesson")
    return box


def row(*children: widgets.DOMWidget) -> widgets.HBox:
    return widgets.HBox(children, layout={"flex_flow": "row wrap", "grid_gap": "0 1em"})
