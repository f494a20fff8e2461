"""The course as it is installed. The table in its README.md is the one list of the chapters."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from graphlab.errors import GraphlabError
from graphlab.teaching.home.cells import read_cells

INDEX = "README.md"
_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel carries the course inside the package; an editable install leaves it in the checkout.
_COURSE_FOLDERS = (_PACKAGE / "course", _PACKAGE.parent.parent / "notebooks")
_ROW = re.compile(r"^\| \[(\d+)\. (.+)\]\((\S+)\) \| (\d+) \|(.*)\|$", re.MULTILINE)
_CORE = "**core**"


@dataclass(frozen=True)
class Chapter:
    number: int
    title: str
    file: str
    minutes: int
    is_core: bool
    note: str

    @property
    def exercises(self) -> list[str]:
        cells = read_cells(installed_course() / self.file)
        return list(dict.fromkeys(name for cell in cells for name in cell.exercises))


def installed_course() -> Path:
    for folder in _COURSE_FOLDERS:
        if (folder / INDEX).is_file():
            return folder
    raise GraphlabError("This installation has no notebooks; install graphlab again.")


def chapters() -> list[Chapter]:
    rows = _ROW.findall((installed_course() / INDEX).read_text(encoding="utf-8"))
    return [
        Chapter(
            int(number), title, file, int(minutes), _CORE in note, note.replace(_CORE, "").strip()
        )
        for number, title, file, minutes, note in rows
    ]


def is_course_folder(folder: Path) -> bool:
    """One chapter that was copied to some other work does not make a course of it."""
    return sum(os.path.isfile(folder / chapter.file) for chapter in chapters()) > 1


def earlier_copies(folder: Path) -> list[Chapter]:
    """The chapters that `folder` has in the first edition, which tagged no set-up cell."""

    def is_untagged(notebook: Path) -> bool:
        cells = read_cells(notebook)
        return bool(cells) and not any(cell.is_tagged_setup for cell in cells)

    return [
        chapter
        for chapter in chapters()
        if is_untagged(folder / chapter.file) and not is_untagged(installed_course() / chapter.file)
    ]
