"""The IPython extension: `%%graphlab`, `%graphlab`, and explanations under tracebacks."""

from __future__ import annotations

from typing import Any

from IPython.core.magic import no_var_expand

from graphlab.notebook.magics.commands import Commands
from graphlab.notebook.magics.output import in_one_sentence

_loaded: dict[int, Commands] = {}


def load(shell: Any) -> None:
    unload(shell)
    commands = _loaded[id(shell)] = Commands(shell)

    @no_var_expand
    def graphlab(line: str, cell: str | None = None) -> None:
        """Make autograd failures visible.

        %%graphlab [NAME]                 record this cell, and bind the trace to NAME
        %%graphlab --expect KIND [NAME]   the same, for a cell that is meant to fail
        %graphlab on [NAME]               record across cells, until
        %graphlab off
        %graphlab show [--torchviz] EXPR  draw the graph behind a tensor
        %graphlab lesson NAME             try the fixes of a lesson
        """
        with in_one_sentence():
            if cell is None:
                commands.line(line)
            else:
                commands.cell(line, cell)

    shell.register_magic_function(graphlab, "line_cell", "graphlab")
    shell.events.register("post_run_cell", commands.after_cell)


def unload(shell: Any) -> None:
    commands = _loaded.pop(id(shell), None)
    if commands is not None:
        commands.close()
        shell.events.unregister("post_run_cell", commands.after_cell)
        for kind in ("line", "cell"):
            shell.magics_manager.magics[kind].pop("graphlab", None)
