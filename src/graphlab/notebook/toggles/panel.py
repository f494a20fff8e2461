"""A lesson's controls, and what each of them does."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from functools import partial

import ipywidgets as widgets

from graphlab.lessons import Lesson, Training
from graphlab.notebook.toggles import markup
from graphlab.notebook.toggles.cell_thread import CellThread
from graphlab.notebook.toggles.column import Column
from graphlab.notebook.toggles.progress import Progress
from graphlab.notebook.toggles.verdicts import Verdicts
from graphlab.view import plots

_INDUCTOR_WAIT = "Inductor builds native code, which can take half a minute"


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


class LessonPanel:
    def __init__(self, lesson: Lesson, verdicts: Verdicts) -> None:
        self._lesson, self._verdicts = lesson, verdicts
        options = [(variant.title, name) for name, variant in lesson.variants.items()]
        self.choice = widgets.ToggleButtons(options=options, style={"button_width": "auto"})
        self.beside = widgets.Dropdown(
            options=[("nothing", ""), *options],
            description="Beside it",
            style={"description_width": "auto"},
            layout={"width": "auto", "max_width": "100%"},
        )
        self.train = _button("Train", "Train the chosen variants on a toy task")
        self.memory = _button("Peak memory", "Measure memory with and without donated buffers")
        self.columns = Column(lesson), Column(lesson)
        self.errors, self.curves, self.peaks, self.table = (widgets.HTML() for _ in range(4))

        self.choosing = Task("run this variant", self._run_chosen)
        self.training = Task("train", self._train)
        self.weighing = Task("measure memory", self._measure_memory)
        self.choice.observe(self.choosing.start, "value")
        self.beside.observe(self.choosing.start, "value")
        self.train.on_click(self.training.start)
        self.memory.on_click(self.weighing.start)
        self.widget = self._lay_out()
        self.choosing.start()

    def _lay_out(self) -> widgets.VBox:
        memory = [_row(self.memory, self.weighing.progress.widget), self.weighing.fault, self.peaks]
        box = widgets.VBox(
            [
                widgets.HTML(markup.heading(self._lesson)),
                self.choice,
                _row(self.beside, self.choosing.progress.widget),
                self.choosing.fault,
                _row(*(column.outcome for column in self.columns)),
                self.errors,
                _row(self.train, self.training.progress.widget),
                self.training.fault,
                self.curves,
                *(memory if self._lesson.compiles else []),
                _row(*(column.explorer for column in self.columns)),
                self.table,
            ],
            layout={"width": "100%"},
        )
        box.add_class("graphlab-lesson")
        return box

    def _run_chosen(self, progress: Progress) -> None:
        wanted = self.choice.value, self.beside.value or None
        for column, name in zip(self.columns, wanted, strict=True):
            if name == column.variant:
                continue
            self.errors.value = self.curves.value = ""
            if name is None:
                column.clear()
                continue
            progress.report(self._about_to_run(name), 0.1)
            try:
                column.run(name)
            except BaseException:
                column.clear()  # The last variant's verdict must not stand under this one's button.
                raise
        self._show_measurements()

    def _about_to_run(self, name: str) -> str:
        if self._lesson[name].needs_inductor:
            return f"Compiling: {_INDUCTOR_WAIT}"
        return "Compiling and running" if self._lesson.compiles else "Running"

    def _show_measurements(self) -> None:
        measurements = (column.measurement for column in self.columns)
        shown = {each.variant: each for each in measurements if each is not None}
        errors = {
            self._lesson[name].title: measurement.gradient_error
            for name, measurement in shown.items()
            if measurement.gradient_error
        }
        self.errors.value = plots.gradient_errors(errors)._repr_html_() if errors else ""
        self._verdicts.measurements.update(shown)
        self.table.value = markup.folded("All verdicts", self._verdicts._repr_html_())

    def _train(self, progress: Progress) -> None:
        self.curves.value = ""
        runs = {}
        for name in dict.fromkeys(filter(None, (self.choice.value, self.beside.value))):
            title = self._lesson[name].title
            progress.report(self._about_to_run(name), 0)
            runs[title] = self._lesson.train(name, progress=partial(_report_step, progress, title))
        curves = {title: run.curves for title, run in runs.items() if run.curves}
        remarks = [
            f"“{title}” stopped after {run.done} steps. {run.error}"
            for title, run in runs.items()
            if run.error
        ]
        plot = plots.learning_curves(curves)._repr_html_() if curves else ""
        note = [self._lesson.training_note] if curves else []
        self.curves.value = plot + markup.paragraphs(*remarks, *note)

    def _measure_memory(self, progress: Progress) -> None:
        progress.report(f"Compiling twice: {_INDUCTOR_WAIT}", 0.1)
        peak = self._lesson.peak_memory()
        if peak.with_donation is None or peak.without_donation is None:
            self.peaks.value = markup.paragraphs(f"Skipped. {peak.skipped}")
            return
        peaks = {"with donation": peak.with_donation, "without donation": peak.without_donation}
        source = markup.paragraphs(f"Counted on {peak.device} by {peak.source}.")
        self.peaks.value = plots.peak_memory(peaks)._repr_html_() + source


def _report_step(progress: Progress, title: str, training: Training) -> None:
    # Each report is a message to the browser, and Jupyter drops messages that come too fast.
    if training.done % max(1, training.steps // 20) == 0:
        text = f"{title}: step {training.done} of {training.steps}"
        progress.report(text, training.done / training.steps)


def _button(label: str, tooltip: str) -> widgets.Button:
    return widgets.Button(description=label, tooltip=tooltip, layout={"flex": "none"})


def _row(*children: widgets.DOMWidget) -> widgets.HBox:
    return widgets.HBox(children, layout={"flex_flow": "row wrap", "grid_gap": "0 1em"})
