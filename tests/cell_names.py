"""Which global names a notebook's cell binds, and which it needs from other cells."""

import ast
import re
import symtable
from dataclasses import dataclass, field

_COMPOUND = (ast.For, ast.While, ast.If, ast.With, ast.Try)


@dataclass
class Names:
    bound: set[str] = field(default_factory=set)
    imported: set[str] = field(default_factory=set)
    needed: set[str] = field(default_factory=set)
    functions: list[str] = field(default_factory=list)


def names_in(source):
    names, read_by_functions = Names(), set()
    for statement in ast.parse(_as_python(source)).body:
        table = symtable.symtable(ast.unparse(statement), "cell", "exec")
        bound = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_assigned()}
        read = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_referenced()}
        if isinstance(statement, ast.AugAssign):
            read |= bound
        elif isinstance(statement, _COMPOUND):
            read -= bound
        elif isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
            names.functions.append(statement.name)
        names.needed |= read - names.bound - names.imported
        names.bound |= bound
        names.imported |= {each.get_name() for each in table.get_symbols() if each.is_imported()}
        read_by_functions |= _globals_read_within(table)
    names.needed |= read_by_functions - names.bound - names.imported
    return names


def _as_python(source):
    """The cell without its magics, except for the expressions that they read."""
    source = re.sub(
        r"(?m)^%graphlab (?:show(?: --torchviz)?|lesson .*--step) (\S+).*", r"\1", source
    )
    return re.sub(r"(?m)^( *)[%!].*", r"\1pass", source)


def _globals_read_within(table):
    read = set()
    for scope in table.get_children():
        read |= {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global()}
        read |= _globals_read_within(scope)
    return read
