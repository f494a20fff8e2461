"""``%graphlab fix``: patches for the cell that just failed, each run and measured."""

from __future__ import annotations

from typing import Any

from IPython.display import display

from graphlab.notebook.fixing import markup
from graphlab.notebook.fixing.panel import FixPanel
from graphlab.notebook.fixing.search import Fixes, find_fixes
from graphlab.notebook.magics.failures import FailedCell
from graphlab.notebook.toggles.controls import has_widgets
from graphlab.notebook.toggles.progress import Progress
from graphlab.patches.report import as_text
from graphlab.view.widget import view_of

__all__ = ["show_fixes"]


def show_fixes(shell: Any, failed: FailedCell) -> list[str]:
    """Display the patches, and return the new cell that each of them gives."""
    opening = f"In[{failed.number}] runs several times"
    if not has_widgets(shell):
        print(f"graphlab: {opening}.")
        fixes = find_fixes(shell, failed, lambda _: None)
        display(_without_widgets(fixes), raw=True)
        return list(map(fixes.new_cell, fixes.outcome.patches))
    progress = Progress()
    output = display(view_of(progress.widget), raw=True, display_id=True)
    try:
        fixes = find_fixes(shell, failed, lambda text: progress.advance(f"{opening}. {text}."))
    except BaseException:
        output.update({"text/plain": ""}, raw=True)
        raise
    finally:
        progress.hide()
    panel = view_of(FixPanel(fixes).widget) if fixes.outcome.patches else {}
    output.update(panel | _without_widgets(fixes), raw=True)
    return list(map(fixes.new_cell, fixes.outcome.patches))


def _without_widgets(fixes: Fixes) -> dict[str, str]:
    html = {"text/html": markup.everything(fixes)} if fixes.outcome.patches else {}
    labels = {cell.file: cell.label for cell in fixes.cells}
    return {"text/plain": as_text(fixes.outcome, labels.__getitem__), **html}
