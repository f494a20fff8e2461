"""Running the body of a cell magic as IPython runs a cell, with the editor's line numbers."""

from __future__ import annotations

import ast
import inspect
import linecache
import sys
from dataclasses import dataclass
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any

from graphlab.recorder.source import cells
from graphlab.recorder.source.frames import outwards


@dataclass
class Body:
    """The body of a cell magic as Python, below one comment for each magic line above it."""

    source: str
    file: str

    @classmethod
    def of(cls, shell: Any, caller: FrameType, magic_line: str, text: str) -> Body:
        """`caller` runs the magic. It is the body of another magic where they are stacked."""
        above = linecache.getlines(caller.f_code.co_filename)[: caller.f_lineno - 1]
        header = "".join(takewhile(_is_header, above))
        header += f"{cells.MAGIC_COMMENT}{magic_line}".rstrip() + "\n"
        header += "\n" * text[: len(text) - len(text.lstrip())].count("\n")  # IPython drops these
        source, number = (
            header + shell.transform_cell(text),
            running_cell() or shell.execution_count,
        )
        file = shell.compile.cache(source, number, raw_code=header + text)
        cells.body_numbers[file] = number
        return cls(source, file)

    def compiled(self, shell: Any) -> list[CodeType]:
        """The statements, then the last expression if its value is to be shown."""
        tree = shell.transform_ast(shell.compile.ast_parse(self.source, filename=self.file))
        parts: list[tuple[ast.AST, str]] = [(tree, "exec")]
        if tree.body and isinstance(tree.body[-1], ast.Expr) and not self._is_silenced(tree):
            parts.append((ast.Interactive([tree.body.pop()]), "single"))
        with shell.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT):
            return [shell.compile(part, self.file, mode) for part, mode in parts]

    def _is_silenced(self, tree: Any) -> bool:
        """Whether a semicolon follows the last statement."""
        last = tree.body[-1]
        line = "".join(self.source.split("\n")[last.end_lineno - 1 : last.end_lineno])
        return line.encode()[last.end_col_offset :].lstrip().startswith(b";")


def running_cell() -> int | None:
    """The number of the cell that is running, if one is. A cell may run others, as %%capture does.

    `execution_count` will not do: releases of IPython differ on when they raise it.
    """
    runs = [each for each in outwards(sys._getframe()) if each.f_code.co_name == "run_cell_async"]
    results = [frame.f_locals["result"] for frame in runs if "result" in frame.f_locals]
    return results[-1].execution_count if results else None


def awaits(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_COROUTINE)


def look_into_body(shell: Any, lines: list[str]) -> list[str]:
    """An input transformer, for the two things that IPython does for a cell but not for a magic.

    It awaits a cell that awaits, and it shows a syntax error without the frames of a traceback.
    """
    magic, _, options = "".join(lines[:1]).rstrip().partition(" ")
    if magic not in ("%%graphlab", "%%graphlab_predict") or running_cell() is not None:
        return lines
    text = "".join(lines[1:])
    try:
        source = shell.transform_cell(text)
        ast.parse(source)
    except SyntaxError:
        return [f"# {lines[0]}", *lines[1:]]
    if magic == "%%graphlab" and shell.should_run_async(text, transformed_cell=source):
        return [f"await get_ipython().run_cell_magic('graphlab', {options!r}, {text!r})\n"]
    return lines


def _is_header(line: str) -> bool:
    return line.startswith(cells.MAGIC_COMMENT) or line.isspace()
