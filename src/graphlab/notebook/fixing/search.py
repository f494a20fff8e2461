"""Finding the patches for a cell, after checking that a replay fails as the cell did."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from graphlab.errors import GraphlabError
from graphlab.gradients.runs import explained
from graphlab.notebook.fixing.definitions import definitions_behind, outdated_class
from graphlab.notebook.fixing.history import Cell, as_one_cell
from graphlab.notebook.fixing.replay import CannotReplay, Replay
from graphlab.notebook.magics.failures import RanCell
from graphlab.patches.search import Outcome, Patch, find_patches


@dataclass
class Fixes:
    """The outcome of a search, with nothing of the user's objects."""

    cells: list[Cell]  # those that were replayed; the last is the one that failed
    outcome: Outcome
    name: str | None = None  # by which the failed cell was asked for

    def new_cell(self, patch: Patch) -> str:
        """The very code that was measured. It leaves the failed cell its name."""
        *definitions, failed = self.cells
        edited = [patch.sources[cell.file] for cell in definitions if cell.file in patch.sources]
        code = as_one_cell([*edited, patch.sources.get(failed.file, failed.source)])
        if self.name is None:
            return code
        header = re.search(rf"(?m)^%%graphlab(?: [^#\n]*)? {self.name}(?!\S).*", code)
        if header is None:
            return code
        others = re.sub(r" --diff \S+", "", header[0])  # It was measured against the failed cell.
        line = re.sub(rf" {self.name}(?!\S)", f" --diff {self.name}", others, count=1)
        return code.replace(header[0], line, 1)


def find_fixes(
    shell: Any, failed: RanCell, name: str | None, progress: Callable[[str], None], confined: bool
) -> Fixes:
    cell = Cell.of(shell, failed.number, failed.typed)
    if not failed.kinds:
        raise GraphlabError(f"{cell.label} raised {failed.error}, which is no error of autograd.")
    alone = replace(_search(shell, [cell], progress, confined), name=name)
    run, fault = alone.outcome.run, alone.outcome.fault
    seen = {each.kind for each in run.timeline.faults} if run.timeline else set()
    if fault is None or seen.isdisjoint(failed.kinds):
        if run.refusals:
            raise CannotReplay(cell, " ".join(explained(run.refusals)))
        now = f"raises {run.error.splitlines()[0].rstrip('.')}" if run.error else "runs"
        raise CannotReplay(
            cell,
            f"It showed {failed.kinds[0]}, but from the notebook's present state it {now}."
            " Run the cells that set it up again, and then %graphlab fix.",
        )
    found, outdated = alone, None
    for definitions in () if alone.outcome.patches else definitions_behind(shell, cell, fault):
        wider = replace(_search(shell, [*definitions, cell], progress, confined), name=name)
        if wider.outcome.fault and wider.outcome.fault.kind == fault.kind:
            found = wider  # Even with no patch, it knows better why none holds.
        if found.outcome.patches:
            return found
        outdated = outdated or outdated_class(shell, definitions)
    if outdated:
        raise GraphlabError(
            f"The fault is in an object of the old {outdated}, whose cell has run again since the"
            " object was made, so no patch can reach it. Run the cell that makes it again, and"
            f" then {cell.label}."
        )
    return found


def _search(
    shell: Any, cells: list[Cell], progress: Callable[[str], None], confined: bool
) -> Fixes:
    with Replay.of(shell.user_ns, cells, confined) as replay:
        return Fixes(cells, find_patches(replay, replay.read, progress, in_kernel=True))
