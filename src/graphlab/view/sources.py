"""The table of places that a scene refers to, and only as much source as they need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphlab.trace.excerpts import excerpt
from graphlab.trace.places import Line, Place
from graphlab.view.payload import FileEntry, PlaceEntry


class Places:
    """Numbers each distinct place, so that a scene names it once."""

    def __init__(self) -> None:
        self.table: list[PlaceEntry] = []
        self._numbers: dict[tuple[object, ...], int] = {}
        self._files: dict[str, int] = {}
        self._lines: list[list[Line]] = []

    def number(self, place: Line | None) -> int | None:
        if place is None:
            return None
        callers = place.callers if isinstance(place, Place) else ()
        library = place.library if isinstance(place, Place) else None
        key = (place.key, library and library.key, *(caller.key for caller in callers))
        if key not in self._numbers:
            entry: PlaceEntry = {
                "file": self._file_number(place),
                "line": place.line,
                "label": str(place),
                "callers": [self.number(caller) for caller in callers],
            }
            if library:
                entry["library"] = str(library)
            self._numbers[key] = len(self.table)
            self.table.append(entry)
        return self._numbers[key]

    def files(self, sources: Mapping[str, Sequence[str]]) -> list[FileEntry]:
        """For each file, its short name and its lines by number. Full paths stay out."""
        return [
            {"label": used[0].label, "lines": _excerpt(sources.get(file, ()), used)}
            for file, used in zip(self._files, self._lines, strict=True)
        ]

    def _file_number(self, line: Line) -> int:
        if line.file not in self._files:
            self._files[line.file] = len(self._lines)
            self._lines.append([])
        self._lines[self._files[line.file]].append(line)
        return self._files[line.file]


def _excerpt(source: Sequence[str], used: list[Line]) -> dict[str, str]:
    lines = {line.line: line.text for line in used}
    lines |= excerpt(source, lines)
    return {str(number): lines[number].rstrip() for number in sorted(lines)}
