"""A lesson's controls, and what each of them does."""

from __future__ import annotations

from functools import partial

import ipywidgets as widgets

from graphlab.api.recording import Recording
from graphlab.lessons import Lesson, Training
from graphlab.notebook.toggles import markup
from graphlab.notebook.toggles.column import Column
from graphlab.notebook.toggles.controls import Task, choosers, frame, row
from graphlab.notebook.toggles.progress import Progress
from graphlab.notebook.toggles.verdicts import Verdicts
from graphlab.view import plots

_INDUCTOR_WAIT = "Inductor builds native code, which can take half a minute"


class LessonPanel:
    def __init__(self, lesson: Lesson, verdicts: Verdicts) -> None:
        self._lesson, self._verdicts = lesson, verdicts
        options = [(variant.title, name) for name, variant in lesson.variants.items()]
        self.choosing = Task("run this variant", self._run_chosen)
        self.choice, self.beside = choosers(options, self.choosing.start)
        self.train = _button("Train", "Train the chosen variants on a toy task")
        self.memory = _button("Peak memory", "Measure memory with and without donated buffers")
        self.columns = Column(), Column()
        self.errors, self.curves, self.peaks, self.table = (widgets.HTML() for _ in range(4))

        self.training = Task("train", self._train)
        self.weighing = Task("measure memory", self._measure_memory)
        self.train.on_click(self.training.start)
        self.memory.on_click(self.weighing.start)
        self.widget = self._lay_out()
        self.choosing.start()

    def _lay_out(self) -> widgets.VBox:
        memory = [row(self.memory, self.weighing.progress.widget), self.weighing.fault, self.peaks]
        return frame(
            widgets.HTML(markup.heading(self._lesson)),
            self.choice,
            row(self.beside, self.choosing.progress.widget),
            self.choosing.fault,
            row(*(column.outcome for column in self.columns)),
            self.errors,
            row(self.train, self.training.progress.widget),
            self.training.fault,
            self.curves,
            *(memory if self._lesson.compiles else []),
            row(*(column.explorer for column in self.columns)),
            self.table,
        )

    def _run_chosen(self, progress: Progress) -> None:
        wanted = self.choice.value, self.beside.value or None
        for column, name in zip(self.columns, wanted, strict=True):
            if name == column.shown:
                continue
            self.errors.value = self.curves.value = ""
            if name is None:
                column.clear()
                continue
            progress.report(self._about_to_run(name), 0.1)
            try:
                self._run(name, column)
            except BaseException:
                column.clear()  # The last variant's verdict must not stand under this one's button.
                raise
        self._show_measurements()

    def _run(self, name: str, column: Column) -> None:
        """Measure the variant, and show the trace of that very run."""
        recording = Recording(values=True)
        measurement = self._lesson.measure(name, within=recording)
        caption = f"The run of “{self._lesson[name].title}”."
        if measurement.verdict == "wrong-gradient" and not recording.timeline.faults:
            caption += " It breaks no rule of autograd: only the measurement shows it is wrong."
        timeline = None if measurement.comparison is None else recording.timeline
        column.show(name, markup.outcome(self._lesson, measurement), caption, timeline)
        self._verdicts.measurements[name] = measurement

    def _about_to_run(self, name: str) -> str:
        if self._lesson[name].needs_inductor:
            return f"Compiling: {_INDUCTOR_WAIT}"
        return "Compiling and running" if self._lesson.compiles else "Running"

    def _show_measurements(self) -> None:
        names = filter(None, (column.shown for column in self.columns))
        shown = {name: self._verdicts.measurements[name] for name in names}
        errors = {
            self._lesson[name].title: measurement.gradient_error
            for name, measurement in shown.items()
            if measurement.gradient_error
        }
        self.errors.value = plots.gradient_errors(errors)._repr_html_() if errors else ""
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
