"""The cells of a saved notebook, as far as the course needs to know them."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

_CHECKED_EXERCISE = re.compile(r"""^[^#\n]*\bexercises\.check\(\s*["'](\w+)""", re.MULTILINE)
_HEADING = re.compile(r"^#{2,} (.+)", re.MULTILINE)


@dataclass(frozen=True)
class Cell:
    id: str
    source: str
    is_code: bool
    is_tagged_setup: bool
    has_run: bool  # when the notebook was saved

    @property
    def exercises(self) -> list[str]:
        return _CHECKED_EXERCISE.findall(self.source) if self.is_code else []

    @property
    def fragment(self) -> str:
        """The end of a link that makes JupyterLab scroll to this cell."""
        return f"#cell-id={quote(self.id)}" if self.id else ""


def read_cells(notebook: Path) -> Sequence[Cell]:
    """A notebook that is missing or damaged has no cells."""
    try:
        status = notebook.stat()
        return _parse(notebook, status.st_mtime_ns, status.st_size)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return ()


@lru_cache(maxsize=64)  # saved outputs make a notebook megabytes long
def _parse(notebook: Path, modified: int, size: int) -> Sequence[Cell]:
    return tuple(
        Cell(
            id=str(cell.get("id", "")),
            source="".join(cell["source"]),
            is_code=cell["cell_type"] == "code",
            is_tagged_setup="setup" in cell["metadata"].get("tags", ()),
            has_run=cell.get("execution_count") is not None,
        )
        for cell in json.loads(notebook.read_bytes())["cells"]
    )


def section_of(cells: Sequence[Cell], index: int) -> str | None:
    """The heading that a cell stands under. The notebook's title does not count."""
    prose = "\n".join(cell.source for cell in cells[: index + 1] if not cell.is_code)
    headings = _HEADING.findall(prose)
    return headings[-1].replace("`", "").strip() if headings else None
