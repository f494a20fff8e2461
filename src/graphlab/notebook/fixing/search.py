"""Finding the patches for a cell, after checking that a replay fails as the cell did."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from graphlab.errors import GraphlabError
from graphlab.notebook.fixing.history import Cell, as_one_cell, cells_behind
from graphlab.notebook.fixing.replay import CannotReplay, Replay
from graphlab.notebook.magics.failures import FailedCell
from graphlab.patches.search import Outcome, Patch, find_patches


@dataclass
class Fixes:
    """The outcome of a search, with nothing of the user's objects."""

    cells: list[Cell]  # those that were replayed; the last is the one that failed
    outcome: Outcome

    def new_cell(self, patch: Patch) -> str:
        """The very code that was measured."""
        return as_one_cell([patch.sources.get(cell.file, cell.source) for cell in self.cells])


def find_fixes(shell: Any, failed: FailedCell, progress: Callable[[str], None]) -> Fixes:
    cell = Cell.of(shell, failed.number, failed.typed)
    if not failed.kinds:
        raise GraphlabError(f"{cell.label} raised {failed.error}, which is no error of autograd.")
    alone = _search(shell, [cell], progress)
    run, fault = alone.outcome.run, alone.outcome.fault
    seen = {each.kind for each in run.timeline.faults} if run.timeline else set()
    if fault is None or seen.isdisjoint(failed.kinds):
        now = f"raises {run.error.splitlines()[0].rstrip('.')}" if run.error else "runs"
        raise CannotReplay(
            cell,
            f"It showed {failed.kinds[0]}, but from the notebook's present state it {now}."
            " Run the cells that set it up again, and then %graphlab fix.",
        )
    if alone.outcome.patches or not (earlier := cells_behind(shell, cell, fault)):
        return alone
    wider = _search(shell, [*earlier, cell], progress)
    return wider if wider.outcome.patches else alone


def _search(shell: Any, cells: list[Cell], progress: Callable[[str], None]) -> Fixes:
    replay = Replay.of(shell.user_ns, cells)
    return Fixes(cells, find_patches(replay, replay.read, progress))
