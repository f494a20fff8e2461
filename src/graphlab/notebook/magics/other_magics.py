"""Giving the code that `%%time` and its kin run the cell's own file name and line numbers.

IPython compiles that code as "<timed exec>", with no source and with lines counted from the magic.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from graphlab.notebook.magics.cell import Body

_MAGICS = {"cell": ("time", "timeit", "prun", "capture"), "line": ("time", "timeit")}
_NAMELESS = ("<timed exec>", "<timed eval>", "<magic-timeit>")


def keep_lines(shell: Any) -> Callable[[], None]:
    """Wrap IPython's magics that run Python. Returns the function that unwraps them."""
    wrapped = []
    for kind, names in _MAGICS.items():
        for name in names:
            if magic := shell.find_magic(name, kind):
                wrapper = shell.magics_manager.magics[kind][name] = _wrap(shell, name, magic)
                wrapped.append((shell.magics_manager.magics[kind], name, magic, wrapper))

    def undo() -> None:
        for table, name, magic, wrapper in wrapped:
            if table.get(name) is wrapper:
                table[name] = magic

    return undo


def _wrap(shell: Any, name: str, magic: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(magic)
    def with_lines(line: str = "", *cell: str, **options: Any) -> Any:
        __tracebackhide__ = True
        caller, compiler = sys._getframe(2), shell.compile  # the caller of `run_cell_magic`
        if caller.f_globals is not shell.user_global_ns:
            return magic(line, *cell, **options)
        if cell:
            body = Body.of(shell, caller, f"%%{name} {line}", *cell)
            shell.compile = _Compiler(compiler, body.file, 0, body.source)
            cell = (_named_run(body) if name == "prun" else body.source,)
        else:
            shell.compile = _Compiler(compiler, caller.f_code.co_filename, caller.f_lineno - 1)
        try:
            return magic(line, *cell, **options)
        finally:
            shell.compile = compiler

    return with_lines


def _named_run(body: Body) -> str:
    """The profiler takes only text, which it would compile as "<string>"."""
    return f"get_ipython().ex(get_ipython().compile({body.source!r}, {body.file!r}, 'exec'))"


class _Compiler:
    """The shell's compiler while one magic runs. It puts that magic's code in `file`."""

    def __init__(self, outer: Any, file: str, lines_above: int, source: str | None = None) -> None:
        self._own: Any = outer._own if isinstance(outer, _Compiler) else outer
        self._file, self._lines_above, self._source = file, lines_above, source

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def __call__(self, source: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
        return self._own(source, self._file if filename in _NAMELESS else filename, *args, **kwargs)

    def ast_parse(self, source: str, *args: Any, **kwargs: Any) -> ast.AST:
        if args or kwargs:  # it has a file name, so it is some other code
            return self._own.ast_parse(source, *args, **kwargs)
        return ast.increment_lineno(self._own.ast_parse(source), self._lines_above)

    def cache(self, source: str, *args: Any, **kwargs: Any) -> str:
        return self._file if source == self._source else self._own.cache(source, *args, **kwargs)
