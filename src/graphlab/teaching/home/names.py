"""The global names that a cell binds and needs, read from its source."""

from __future__ import annotations

import re
import warnings
from symtable import Symbol, SymbolTable, symtable

_SHOWN_EXPRESSION = re.compile(r"^%graphlab show (--\w+ )*", re.MULTILINE)
_MAGIC = re.compile(r"^([ \t]*)[%!].*", re.MULTILINE)


def names_bound(source: str) -> set[str]:
    symbols = _table(source).get_symbols()
    return {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}


def names_needed(source: str) -> set[str]:
    """Those that the cell or its functions read, and that the cell does not bind."""
    symbols = _all_symbols(_table(source))
    read = {each.get_name() for each in symbols if each.is_global() and each.is_referenced()}
    return read - names_bound(source)


def _table(source: str) -> SymbolTable:
    python = _MAGIC.sub(r"\1pass", _SHOWN_EXPRESSION.sub("", source))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they belong to the cell's own run
            return symtable(python, "cell", "exec")
    except (SyntaxError, ValueError):
        return symtable("", "cell", "exec")


def _all_symbols(table: SymbolTable) -> list[Symbol]:
    inner = [symbol for child in table.get_children() for symbol in _all_symbols(child)]
    return [*table.get_symbols(), *inner]
