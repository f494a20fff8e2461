"""``%graphlab fix`` and ``%%graphlab --diff``, which both work by replaying cells."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from IPython.display import display

from graphlab.gradients.diffing import Baseline
from graphlab.notebook.fixing.history import Cell
from graphlab.notebook.fixing.markup import fixes_html
from graphlab.notebook.fixing.replay import Replay
from graphlab.notebook.fixing.search import find_fixes
from graphlab.notebook.magics.failures import Listing, RanCell
from graphlab.patches.report import as_text
from graphlab.recorder.compiled.progress import task

__all__ = ["show_diff", "show_fixes"]

_PATIENCE = 300  # seconds; an edit may have added a slow compile


def show_fixes(shell: Any, failed: RanCell, name: str | None, confined: bool) -> Listing:
    """Display the patches."""
    if not (failed.kinds or failed.error):
        print(f"graphlab saw no fault and no warning in {name}, so there is nothing to fix.")
        return Listing(failed)
    news = [""]
    with task(lambda: f"In[{failed.number}] runs several times. {news[-1]}"):
        fixes = find_fixes(shell, failed, name, news.append, confined)
    labels = {cell.file: cell.label for cell in fixes.cells}
    html = {"text/html": fixes_html(fixes)} if fixes.outcome.patches else {}
    display({"text/plain": as_text(fixes.outcome, labels.__getitem__), **html}, raw=True)
    new_cells = tuple(map(fixes.new_cell, fixes.outcome.patches))
    return Listing(failed, new_cells, tuple(cell.number for cell in fixes.cells[:-1]))


def show_diff(shell: Any, name: str, before: RanCell, after: RanCell, confined: bool) -> None:
    """Print what `graphlab diff` would say if the two cells were scripts."""
    replays = (
        Replay.of(shell.user_ns, [Cell.of(shell, cell.number, cell.typed)], confined)
        for cell in (before, after)
    )
    with task(lambda: f"{name} and this cell run several times"), ExitStack() as on_exit:
        old, new = map(on_exit.enter_context, replays)
        diff = Baseline(old, patience=_PATIENCE).diff(new)
    print(f"BEFORE is {name}, and AFTER is this cell.\n\n{diff}\n")
