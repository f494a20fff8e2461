"""Running the body of a cell magic as IPython runs a cell."""

from __future__ import annotations

import ast
import inspect
import sys
from types import CodeType
from typing import Any

from graphlab.errors import GraphlabError
from graphlab.recorder.source.frames import outwards


def compile_cell(shell: Any, line: str, body: str) -> list[CodeType]:
    # The magic's own line stays as a comment, so that line numbers are the editor's.
    raw = f"# %%graphlab {line}".rstrip() + f"\n{body}"
    source = shell.transform_cell(raw)
    file = shell.compile.cache(source, _number(shell), raw_code=raw)
    statements = shell.transform_ast(shell.compile.ast_parse(source, filename=file)).body
    is_quiet = shell.displayhook.semicolon_at_end_of_expression(source)
    shown = [last for last in statements[-1:] if isinstance(last, ast.Expr) and not is_quiet]
    with shell.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT):
        parts = [
            shell.compile(ast.Module(statements[: len(statements) - len(shown)], []), file, "exec")
        ]
        if shown:
            parts.append(shell.compile(ast.Interactive([*shown]), file, "single"))
    if any(part.co_flags & inspect.CO_COROUTINE for part in parts):
        raise GraphlabError("A cell magic cannot await, so record this cell with %graphlab on.")
    return parts


def run_cell(shell: Any, parts: list[CodeType]) -> None:
    for part in parts:
        exec(part, shell.user_global_ns, shell.user_ns)


def _number(shell: Any) -> int:
    """The running cell's number. Releases of IPython differ on when they count a cell."""
    for frame in outwards(sys._getframe()):
        if name := shell.compile.format_code_name(frame.f_code.co_filename):
            return int("".join(filter(str.isdigit, name[1])))
    return shell.execution_count
