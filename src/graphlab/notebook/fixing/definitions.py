"""The functions and classes of earlier cells, each as code that redefines it and nothing else."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
from collections.abc import Iterator
from functools import reduce
from typing import Any

from graphlab.notebook.fixing.history import Cell
from graphlab.recorder.source import cells
from graphlab.trace.findings import Finding

_BARE_SUPER = re.compile(r"(?<![\w.])super\(\)")


def definitions_behind(shell: Any, failed: Cell, fault: Finding) -> Iterator[list[Cell]]:
    """Those that the cell uses from the cells with lines of the fault, in each way worth trying.

    A plain definition does not reach the objects that hold the old one, as a model does its class.
    """
    places = filter(None, (fault.saved, fault.culprit, fault.failed))
    lines = {line.key for place in places for line in place.chain if line.file != failed.file}
    files = {file for file, _ in lines if cells.label(file)}
    lines |= {(code.co_filename, code.co_firstlineno) for code in failed.uses(shell.user_ns).codes}
    ways: tuple[list[Cell], ...] = [], [], []
    for number, file in sorted((cells.number_in(cells.label(each)) or 0, each) for each in files):
        text = "".join(linecache.getlines(file))
        used = {line for each, line in lines if each == file}
        for node in _covering(ast.parse(text).body, used):
            for way, found in zip(ways, _ways(text, node, used, shell.user_ns), strict=True):
                for name, source in found:
                    way.append(Cell.made(shell, number, source, name))
    for index, way in enumerate(ways):
        if way and way not in ways[:index]:
            yield way


def outdated_class(shell: Any, definitions: list[Cell]) -> str | None:
    """One whose name has since been given to a new class, which its old objects know nothing of."""
    for cell in definitions:
        owner, _, name = (cell.defines or "").partition(".")
        if isinstance(kind := shell.user_ns.get(owner), type):
            code = getattr(inspect.unwrap(getattr(kind, name, kind)), "__code__", None)
            if code and (cells.number_in(cells.label(code.co_filename)) or 0) > cell.number:
                return owner
    return None


def _ways(
    text: str, node: ast.stmt, used: set[int], namespace: dict[str, Any]
) -> list[list[tuple[str, str]]]:
    """As it stands; with a method set on its old class; and with a function's code replaced too."""
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda):
        source = "\n" * (node.lineno - 1) + f"{ast.get_source_segment(text, node)}\n"
        return [[(ast.unparse(node.targets[0]), source)]] * 3
    if not isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [[]] * 3
    name, source = node.name, _alone(text, node)
    if isinstance(node, ast.ClassDef):
        # An earlier patch may have made this class only to carry a method.
        owner = name[1:] if re.search(rf"(?m)^{name[1:]}\.\w+ = (vars\()?{name}\b", text) else name
        methods = [
            (f"{owner}.{each.name}", _method(text, owner, each))
            for each in _covering(node.body, used)
            if isinstance(each, ast.FunctionDef) and each.name != "__init__"
        ]
        return [[(name, source)] if owner == name else methods, methods, methods]
    owner = name[1:] if f"\n{name[1:]}.__code__ = {name}." in text else name
    renamed = re.sub(rf"(?m)^def\s+{name}\b", f"def _{owner}", source, count=1)
    swap = f"{owner}.__code__ = _{owner}.__code__  # Whatever holds the old one takes it.\n"
    swapped = source if node.decorator_list else f"{renamed}\n{swap}"
    plain = source if owner == name and _keeps_defaults(node, namespace) else swapped
    return [[(owner, each)] for each in (plain, plain, swapped)]


def _keeps_defaults(node: ast.FunctionDef, namespace: dict[str, Any]) -> bool:
    """Whether a new definition would have the same ones, as `def f(lr=LR)` has until LR changes."""
    function = namespace.get(node.name)
    held = [*(getattr(function, "__defaults__", None) or ())]
    held += (getattr(function, "__kwdefaults__", None) or {}).values()
    defaults = filter(None, (*node.args.defaults, *node.args.kw_defaults))
    for default, value in zip(defaults, held, strict=False):
        if any(isinstance(each, ast.Name) for each in ast.walk(default)):
            first, *attributes = ast.unparse(default).split(".")
            now = reduce(lambda old, new: getattr(old, new, None), attributes, namespace.get(first))
            if now is not value:
                return False
    return True


def _method(text: str, owner: str, node: ast.FunctionDef) -> str:
    """The class around it keeps its indentation, and the meaning of private names."""
    source, name = _alone(text, node), node.name
    if arguments := [*node.args.posonlyargs, *node.args.args]:
        source = _BARE_SUPER.sub(f"super({owner}, {arguments[0].arg})", source)
    if name.startswith("__") and not name.endswith("__"):
        name = f"_{owner.lstrip('_')}{name}"
    gap = len(source) - len(source.lstrip("\n"))
    method = f'vars(_{owner})["{name}"]' if node.decorator_list else f"_{owner}.{name}"
    return (
        "\n" * (gap - 1) + f"class _{owner}:  # It only holds the new method.\n{source[gap:]}\n"
        f"{owner}.{name} = {method}  # Every {owner} takes it, and keeps its weights.\n"
    )


def _covering(body: list[ast.stmt], lines: set[int]) -> Iterator[ast.stmt]:
    return (node for node in body if not lines.isdisjoint(_span(node)))


def _span(node: Any) -> range:
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return range(first, node.end_lineno + 1)


def _alone(text: str, node: ast.stmt) -> str:
    """On the lines where it stands in its cell."""
    lines, span = text.split("\n"), _span(node)
    return "\n" * (span[0] - 1) + "".join(f"{lines[number - 1]}\n" for number in span)
