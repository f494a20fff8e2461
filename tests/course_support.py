"""Running the course's notebooks, for the tests and the benchmark."""

from __future__ import annotations

import copy
import os
from pathlib import Path
from typing import Any

COURSE = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = sorted(COURSE.glob("*.ipynb"))


def code_cells(path: Path) -> list[Any]:
    import nbformat

    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


def run_passes(path: Path, folder: Path, passes: int, **environment: str) -> list[list[Any]]:
    """Run a notebook several times in one kernel, in `folder`. Returns each pass's cells."""
    import nbformat

    cells = nbformat.read(path, as_version=4).cells
    return run_in_one_kernel([cells] * passes, folder, **environment)


def run_in_one_kernel(parts: list[list[Any]], folder: Path, **environment: str) -> list[list[Any]]:
    """Run each list of cells in turn, and return copies that hold the outputs."""
    import nbformat
    from nbclient import NotebookClient

    parts = [copy.deepcopy(cells) for cells in parts]
    notebook = nbformat.v4.new_notebook()
    notebook.cells = [cell for cells in parts for cell in cells]
    client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": str(folder)}})
    client.execute(env=os.environ | environment)
    return parts
