"""The functions and classes of earlier cells, each as code that redefines it and nothing else."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Iterator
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
            for way, found in zip(ways, _ways(text, node, used), strict=True):
                for name, source in found:
                    way.append(Cell.made(shell, number, source, name))
    for index, way in enumerate(ways):
        if way and way not in ways[:index]:
            yield way


def _ways(text: str, node: ast.stmt, used: set[int]) -> list[list[tuple[str, str]]]:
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
    plain = source if owner == name else swapped
    return [[(owner, each)] for each in (plain, plain, swapped)]


def _method(text: str, owner: str, node: ast.FunctionDef) -> str:
    """The class around it keeps its indentation, and the meaning of private names."""
    source, name = _alone(text, node), node.name
    if arguments := [*node.args.posonlyargs, *node.args.args]:
        source = _BARE_SUPER.sub(f"super({owner}, {arguments[0].arg})", source)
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
