"""What each magic does in one shell."""

from __future__ import annotations

from typing import Any

from IPython.display import SVG, display

from graphlab.api.recording import Recording, explain_unrecorded
from graphlab.api.traces import Trace, show
from graphlab.errors import GraphlabError
from graphlab.notebook.magics import arguments, output
from graphlab.notebook.magics.cell import compile_cell, run_cell
from graphlab.recorder.source.tracebacks import hide_recorder

_COMMANDS = "on, off, show or lesson"


class Commands:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._ambient: Recording | None = None  # between `on` and `off`
        self._findings_shown = 0
        self._under_traceback: Trace | None = None

    def cell(self, line: str, body: str) -> None:
        name, expected = arguments.cell_options(line)
        recording = Recording()
        parts = compile_cell(self._shell, line, body)
        recording.start()
        try:
            try:
                run_cell(self._shell, parts)
            except BaseException as error:
                finding = recording.finding_for(error)
                raise
            finally:
                recording.stop()
                self._bind(name, recording.trace)
        except BaseException as error:
            hide_recorder(error)
            traceback = output.cell_traceback(self._shell, error)
            if finding is None or not _has(recording.trace, expected):
                output.render_as(error, traceback)
                self._under_traceback = recording.trace if recording.trace.findings else None
                raise
            display({"text/plain": "\n".join(traceback)}, raw=True)
        finally:
            self._findings_shown = self._ambient_findings()
        output.show_explorer(recording.trace)
        if expected and not _has(recording.trace, expected):
            found = ", ".join(_kinds(recording.trace))
            raise GraphlabError(
                f"This cell should show {expected}, but showed {found or 'no fault'}."
            )

    def line(self, line: str) -> None:
        command, rest = (*line.split(maxsplit=1), "", "")[:2]
        if command == "on":
            self._on(arguments.trace_name(rest, "%graphlab on [NAME]"))
        elif command == "off":
            self._off(rest)
        elif command == "show":
            self._show(rest)
        elif command == "lesson":
            from graphlab.notebook.toggles import show_lesson

            show_lesson(rest.partition("#")[0].strip())
        else:
            given = f", not {command!r}" if command else ""
            raise GraphlabError(f"%graphlab takes {_COMMANDS}{given}; %%graphlab records one cell.")

    def after_cell(self, result: Any) -> None:
        """Put the explanation under the traceback."""
        error = result.error_in_exec if result else None
        trace, self._under_traceback = self._under_traceback, None
        ambient = self._ambient
        explained = ambient is not None and ambient.finding_for(error) is not None
        if ambient and (explained or self._ambient_findings() > self._findings_shown):
            trace = trace or ambient.trace
        self._findings_shown = self._ambient_findings()
        if trace is not None:
            output.show_explorer(trace)
        elif error is not None and not _has_explanation(error):
            unrecorded = explain_unrecorded(error)
            if unrecorded.findings:
                unrecorded.notice("To see the lines, run the cell again with %%graphlab on top.")
                output.show_explanation(unrecorded)

    def close(self) -> Recording | None:
        ambient, self._ambient = self._ambient, None
        if ambient is not None:
            ambient.stop()
        return ambient

    def _on(self, name: str | None) -> None:
        if self._ambient is not None:
            raise GraphlabError("graphlab is already on; %graphlab off ends that recording.")
        recording = Recording()
        recording.start()
        self._ambient, self._findings_shown = recording, 0
        self._bind(name, recording.trace)

    def _off(self, rest: str) -> None:
        if rest.partition("#")[0].strip():
            raise GraphlabError("%graphlab off takes nothing more; name the trace at %graphlab on.")
        ambient = self.close()
        if ambient is None:
            raise GraphlabError("graphlab is not on; %graphlab on starts a recording.")
        output.show_explorer(ambient.trace)

    def _show(self, rest: str) -> None:
        words = rest.split()
        expression = rest.replace("--torchviz", "").strip()
        if not expression or expression.startswith("--"):
            problem = (
                f"There is no option {expression.split()[0]}" if expression else "Name a tensor"
            )
            raise GraphlabError(f"{problem}; the form is %graphlab show [--torchviz] EXPR.")
        try:
            tensor = self._shell.ev(expression)
        except (NameError, SyntaxError) as error:
            raise GraphlabError(f"Cannot show {expression}: {error.args[0]}.") from None
        label = expression.partition("#")[0].strip()
        if "--torchviz" in words:
            from graphlab.notebook.magics.classic import torchviz_svg

            display(SVG(data=torchviz_svg(tensor, label, self._shell.user_ns)))
        else:
            output.show_explorer(show(tensor, label))

    def _bind(self, name: str | None, trace: Trace) -> None:
        if name is not None:
            self._shell.user_ns[name] = trace

    def _ambient_findings(self) -> int:
        return len(self._ambient.trace.findings) if self._ambient else 0


def _has(trace: Trace, kind: str | None) -> bool:
    return kind in _kinds(trace)


def _kinds(trace: Trace) -> list[str]:
    return list(dict.fromkeys(each.kind for each in (*trace.findings, *trace.warnings)))


def _has_explanation(error: BaseException) -> bool:
    """Whether `graphlab.record()` has added its note."""
    return any(note.startswith("\ngraphlab: ") for note in getattr(error, "__notes__", ()))
