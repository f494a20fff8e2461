"""Running the course's notebooks, for the tests and the benchmark."""

from __future__ import annotations

import copy
import os
from pathlib import Path
from typing import Any

COURSE = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = sorted(COURSE.glob("*.ipynb"))


def run_passes(path: Path, folder: Path, passes: int, **environment: str) -> list[list[Any]]:
    """Run a notebook several times in one kernel, in `folder`. Returns each pass's cells."""
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(path, as_version=4)
    length = len(notebook.cells)
    notebook.cells = [copy.deepcopy(cell) for _ in range(passes) for cell in notebook.cells]
    client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": str(folder)}})
    client.execute(env=os.environ | environment)
    return [notebook.cells[start : start + length] for start in range(0, passes * length, length)]
