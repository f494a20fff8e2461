"""A cell's patches in the toggles of the lessons."""

from __future__ import annotations

import ipywidgets as widgets

from graphlab.notebook.fixing import markup
from graphlab.notebook.fixing.new_cell import NewCellButton
from graphlab.notebook.fixing.search import Fixes
from graphlab.notebook.toggles.column import Column
from graphlab.notebook.toggles.controls import Task, choosers, frame, row
from graphlab.notebook.toggles.progress import Progress

_AS_WRITTEN = "0"


class FixPanel:
    """Everything has been measured already, so no control runs any of the user's code."""

    def __init__(self, fixes: Fixes) -> None:
        self._fixes = fixes
        self._patches = {str(n): patch for n, patch in enumerate(fixes.outcome.patches, 1)}
        options = [(f"{number}. {patch.title}", number) for number, patch in self._patches.items()]
        self.choosing = Task("show this patch", self._show_chosen)
        self.choice, self.beside = choosers(
            [*options, ("As written", _AS_WRITTEN)], self.choosing.start
        )
        self.columns = Column(), Column()
        self.new_cell = NewCellButton()
        self.widget = frame(
            widgets.HTML(markup.heading(fixes)),
            self.choice,
            row(self.beside, self.choosing.progress.widget),
            self.choosing.fault,
            row(*(column.outcome for column in self.columns)),
            self.new_cell,
            row(*(column.explorer for column in self.columns)),
            widgets.HTML(markup.rejected(fixes)),
        )
        self.choosing.start()

    def _show_chosen(self, _: Progress) -> None:
        chosen = self._patches.get(self.choice.value)
        self.new_cell.layout.display = None if chosen else "none"
        self.new_cell.code = self._fixes.new_cell(chosen) if chosen else ""
        self.new_cell.number = self.choice.value
        for column, number in zip(
            self.columns, (self.choice.value, self.beside.value), strict=True
        ):
            if not number:
                column.clear()
            elif number == _AS_WRITTEN and column.shown != number:
                timeline = self._fixes.outcome.run.timeline
                column.show(number, markup.as_written(self._fixes), "The run as written.", timeline)
            elif column.shown != number:
                patch = self._patches[number]
                html, caption = markup.outcome(self._fixes, patch), f"The run of patch {number}."
                column.show(number, html, caption, patch.diff.run.timeline)
