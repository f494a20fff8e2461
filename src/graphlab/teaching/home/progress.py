"""The progress file: the names of the exercises passed, one on each line, the latest last.

It is only ever appended to, so two kernels need no lock, and a damaged line costs only itself.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from graphlab.errors import GraphlabError
from graphlab.teaching.home.chapters import is_course_folder

PROGRESS = "graphlab-progress.txt"


def passed_in(folder: Path) -> list[str]:
    """Every word of the file. Those that name no exercise mean nothing."""
    with suppress(OSError):
        return (folder / PROGRESS).read_text(encoding="utf-8-sig", errors="replace").split()
    return []


def add_pass(folder: Path, exercise: str) -> None:
    if exercise not in passed_in(folder):
        with (folder / PROGRESS).open("a", encoding="utf-8") as file:
            # An editor may have saved the file with no line break at its end.
            file.write(f"\n{exercise}\n")


def record_pass(exercise: str) -> None:
    """Note a pass, if a student is running this cell in a course folder."""
    folder = _folder_of_attended_notebook()
    with suppress(GraphlabError):  # the course is not installed
        if folder and is_course_folder(folder):
            try:
                add_pass(folder, exercise)
            except OSError as error:
                print(f"This pass gets no tick, as {PROGRESS} cannot be written: {error.strerror}.")


def _folder_of_attended_notebook() -> Path | None:
    """A front end offers the kernel a keyboard. nbclient, which tests and graders use, does not."""
    ipython: Any = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    request = shell.get_parent() if hasattr(shell, "get_parent") else {}
    return Path(shell.starting_dir) if request.get("content", {}).get("allow_stdin") else None
