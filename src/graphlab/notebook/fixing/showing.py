"""What ``%graphlab fix`` and ``%%graphlab --diff`` show."""

from __future__ import annotations

import textwrap
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from IPython.display import display

from graphlab.errors import GraphlabError
from graphlab.gradients.diffing import Baseline
from graphlab.gradients.runs import DEFAULTS
from graphlab.notebook.fixing.before import Before, Change, Path
from graphlab.notebook.fixing.history import Cell
from graphlab.notebook.fixing.markup import fixes_html
from graphlab.notebook.fixing.origins import made_otherwise
from graphlab.notebook.fixing.replay import Replay
from graphlab.notebook.fixing.search import find_fixes
from graphlab.notebook.magics.failures import Listing, RanCell
from graphlab.patches.report import as_text
from graphlab.recorder.compiled.progress import task
from graphlab.wording import listed

_PATIENCE = 300  # seconds; an edit may have added a slow compile
_MOST_NAMES = 6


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
    first, second = (Cell.of(shell, cell.number, cell.typed) for cell in (before, after))

    def refusal(reason: str) -> GraphlabError:
        return GraphlabError(
            f"{name} cannot be replayed as it ran in {first.label}, so there is no verdict, and"
            f" this cell was not run. {reason}"
        )

    def loss_of(lost: str) -> GraphlabError:
        return refusal(
            f"It used {lost}, which has since been changed or made in another way, and"
            " graphlab keeps no copy of models and data. To measure such an edit, make"
            f" {lost} in each of the two cells. To take the notebook as it is now for BEFORE,"
            f" run the cell named {name} again."
        )

    if (used := before.used) is None or before.watch is None:
        raise refusal("graphlab could not note what it used, as when a cell awaits.")
    if "reload" in first.code.co_names and (files := used.edited_files()):
        raise refusal(f"It reloads {files[0]}, which has changed. Reload it in an earlier cell.")
    with task(lambda: f"{name} and this cell run several times"), ExitStack() as on_exit:
        edits, state = _edits_and_state(shell, first, used, confined)
        if lost := [each.name for each in edits if not each.can_be_undone]:
            raise loss_of(lost[0])
        old = on_exit.enter_context(Replay.of(shell.user_ns, [first], confined, edits))
        new = on_exit.enter_context(Replay.of(shell.user_ns, [second], confined))
        diff = Baseline(old, patience=_PATIENCE).diff(new)
    remade = made_otherwise(shell, before.number, before.watch, used.with_data, state)
    if remade and diff:
        raise loss_of(remade[0])
    opening = f"BEFORE is {name}, and AFTER is this cell."
    if edits:
        opening += (
            f" These have changed since {first.label}, and BEFORE has them as they were then:"
            f" {listed((each.name for each in edits), _MOST_NAMES)}."
        )
    if remade:
        opening += (
            f" Other values may since have been given to {listed(remade, _MOST_NAMES)}. That is"
            " not measured, as both start from the present ones."
        )
    print(f"{textwrap.fill(opening, 100)}\n\n{diff}\n")


def _edits_and_state(
    shell: Any, cell: Cell, used: Before, confined: bool
) -> tuple[list[Change], set[str]]:
    """What must be undone for a cell to be the program that it was, and what it changes itself."""
    changes = used.changes()
    state = _state_of(shell, cell, used, changes, confined)
    edits = [
        change
        for change in changes
        if change.is_code
        or not any(path[: len(change.path)] == change.path[: len(path)] for path in state)
    ]
    return edits, {each.path[0] for each in changes if each not in edits}


def _state_of(
    shell: Any, cell: Cell, used: Before, changes: list[Change], confined: bool
) -> list[Path]:
    """What the cell itself changes, as a count of steps. Both programs take that as it is now."""
    if all(each.is_code for each in changes):
        return []
    state: list[Path] = []
    code = [each for each in changes if each.is_code and each.can_be_undone]

    def watched(execute: Any) -> None:
        start = Before(shell.user_ns, used.variables, imports=used.imports)
        try:
            execute()
        finally:
            state.extend(each.path for each in start.changes())

    with Replay.of(shell.user_ns, [cell], confined, code) as replay:
        replay.run(replace(DEFAULTS, forgive=True), watched)
    return state
