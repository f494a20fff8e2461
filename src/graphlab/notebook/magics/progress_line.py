"""A line under the running cell that says what a long wait is for, and goes when the wait ends."""

from __future__ import annotations

import uuid
from contextlib import ExitStack
from typing import Any

from graphlab.notebook.magics.cell import running_cell
from graphlab.recorder.compiled.progress import Progress, reporting

_PATIENCE = 1.0  # seconds for which a cell may run with no word


class ProgressLine:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._running: ExitStack | None = None

    def before_cell(self, _info: object = None) -> None:
        if self._running is None and _is_watched(self._shell):
            # The publisher is taken now, as the cell may capture its own output.
            line, self._running = _Line(self._shell.display_pub), ExitStack()
            self._running.callback(line.show, "")
            self._running.enter_context(reporting(line.report))

    def after_cell(self, _result: object) -> None:
        if running_cell() is None:  # or else this cell ran inside another
            self.close()

    def close(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running.close()


class _Line:
    """Jupyter cannot take one output back, so a line that has been shown is emptied."""

    def __init__(self, publisher: Any) -> None:
        self._publisher, self._id = publisher, uuid.uuid4().hex
        self._text: str | None = None  # until it is first shown

    def report(self, progress: Progress) -> None:
        self.show(str(progress) if progress.doing and progress.seconds > _PATIENCE else "")

    def show(self, text: str) -> None:
        if text != (self._text or ""):
            self._publisher.publish(
                {"text/plain": text},
                {"graphlab": {"live": True}},
                transient={"display_id": self._id},
                update=self._text is not None,
            )
            self._text = text


def _is_watched(shell: Any) -> bool:
    """Whether a person waits for the cell. Tools that run a whole notebook allow no `input()`."""
    request = shell.get_parent() if hasattr(shell, "kernel") else {}
    return bool(request.get("content", {}).get("allow_stdin"))
