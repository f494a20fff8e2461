"""What a cell's statements read, bind and write to, as far as their syntax tells."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

WRITES = re.compile(r"(?!requires_grad_)\w*[^_]_|load_state_dict|reset_parameters|update")
_BUILDERS = {"__init__", "__post_init__", "__new__", "reset_parameters"}
_ASSIGNMENTS = ast.Assign | ast.AugAssign | ast.AnnAssign
_SCOPES = ast.FunctionDef | ast.Lambda | ast.For | ast.ListComp | ast.DictComp | ast.GeneratorExp
_WEIGHTLESS = {
    *nn.modules.activation.__all__,
    *nn.modules.dropout.__all__,
    *nn.modules.pooling.__all__,
} - {"PReLU", "MultiheadAttention"}


class Definitions:
    """The functions and classes that cells have defined so far."""

    def __init__(self, only_builders: bool) -> None:
        self._only_builders = only_builders
        self._known: dict[str, ast.FunctionDef | ast.ClassDef] = {}

    def take(self, statement: ast.stmt) -> bool:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            self._known[statement.name] = statement
            return True
        for name in bound_by(statement):
            self._known.pop(name, None)
        return False

    def behind(self, statement: ast.stmt, in_any_class: bool = False) -> list[ast.AST]:
        """Its nodes, and those of the definitions that it may run."""
        nodes: list[ast.AST] = [statement]
        classes = [each for each in self._known.values() if isinstance(each, ast.ClassDef)]
        waiting = [each for kind in classes * in_any_class for each in _methods(kind)]
        waiting = [each for each in waiting if each.name not in _BUILDERS]
        for node in nodes:
            parts = list(ast.iter_child_nodes(node))
            if isinstance(node, ast.Name) and node.id in self._known:
                parts += [self._known[node.id]] * (self._known[node.id] not in nodes)
            elif isinstance(node, ast.Attribute):
                parts += (each for each in waiting if each.name == node.attr)
                waiting = [each for each in waiting if each.name != node.attr]
            elif isinstance(node, ast.ClassDef) and self._only_builders:
                later = [each for each in _methods(node) if each.name not in _BUILDERS]
                parts, waiting = [each for each in parts if each not in later], waiting + later
            nodes += (each for each in parts if not (self._only_builders and _is_weightless(each)))
        return nodes


def parsed(source: str) -> ast.Module:
    """Local variables and those of loops are renamed, so that none passes for a global one."""
    tree = ast.parse(source)
    for scope in (each for each in ast.walk(tree) if isinstance(each, _SCOPES)):
        nodes: list[Any] = list(ast.walk(scope.target if isinstance(scope, ast.For) else scope))
        names = [each for each in nodes if isinstance(each, ast.Name)]
        local = {each.id for each in names if isinstance(each.ctx, ast.Store)}
        local |= {each.arg for each in nodes if isinstance(each, ast.arg)}
        local -= {name for each in nodes if isinstance(each, ast.Global) for name in each.names}
        # A default, as in `def f(net=net)`, is read outside the function.
        outside = ast.walk(scope.args) if isinstance(scope, ast.FunctionDef | ast.Lambda) else ()
        for each in set(ast.walk(scope)).difference(outside):
            if isinstance(each, ast.Name) and each.id in local:
                each.id = f"<{each.id}>"
    return tree


def flattened(block: Any) -> Iterator[ast.stmt]:
    """A loop stays whole, since that is where training changes things."""
    for statement in (*block.body, *getattr(block, "orelse", ())):
        if isinstance(statement, ast.If | ast.With | ast.Try):
            yield from flattened(statement)
        elif not _only_moves(statement):
            yield statement


def text_of(nodes: Iterable[ast.AST]) -> int:
    """It leaves out where they stand."""
    plain = (
        (type(node), *(repr(value) for _, value in ast.iter_fields(node) if _is_plain(value)))
        for node in nodes
    )
    return hash(tuple(plain))


def called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def calls(nodes: Iterable[ast.AST], names: re.Pattern[str]) -> bool:
    return any(isinstance(each, ast.Call) and names.fullmatch(called(each)) for each in nodes)


def names_read(nodes: Iterable[Any]) -> set[str]:
    nodes = list(nodes)
    added_to = [each.target for each in nodes if isinstance(each, ast.AugAssign)]
    names = (each for each in nodes if isinstance(each, ast.Name))
    return {each.id for each in names if isinstance(each.ctx, ast.Load) or each in added_to}


def bound_by(statement: ast.stmt) -> set[str]:
    return {each.id for each in _targets(statement) if isinstance(each, ast.Name)}


def written_by(statement: ast.stmt) -> set[str]:
    """`a` for `a.b[i] = c`, `a.mul_(2)`, `init.eye_(a.weight)` and `for b in a: b.zero_()`."""
    nodes = list(ast.walk(statement))
    targets = [each for each in _targets(statement) if not isinstance(each, ast.Name)]
    for call in nodes:
        if isinstance(call, ast.Call) and WRITES.fullmatch(called(call)):
            is_function = "init" in ast.unparse(call.func).split(".")[:-1]
            targets += call.args[:1] if is_function else [call.func]
    names = set(map(_root, targets))
    for loop in reversed(nodes):
        if isinstance(loop, ast.For) and names & set(map(_root, ast.walk(loop.target))) - {""}:
            names |= names_read(ast.walk(loop.iter))
    return names


def may_write(statement: ast.stmt) -> bool:
    """Whether it is run for its effect."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return called(statement.value) not in ("print", "display")
    return isinstance(statement, ast.For | ast.While)


def _targets(statement: ast.stmt) -> list[ast.expr]:
    found: list[ast.expr] = []
    for node in ast.walk(statement):
        if isinstance(node, _ASSIGNMENTS):
            found += node.targets if isinstance(node, ast.Assign) else [node.target]
    for each in found:
        found += getattr(each, "elts", [each.value] if isinstance(each, ast.Starred) else [])
    return found


def _root(node: Any) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _only_moves(statement: ast.stmt) -> bool:
    """As `net = net.to(device)` does."""
    form = r"(\w+) = \1\.(to\((\w*device|'\w+')\)|cuda\(\)|cpu\(\))"
    return isinstance(statement, ast.Assign) and bool(re.fullmatch(form, ast.unparse(statement)))


def _methods(kind: ast.ClassDef) -> list[ast.FunctionDef]:
    return [each for each in kind.body if isinstance(each, ast.FunctionDef)]


def _is_weightless(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and called(node) in _WEIGHTLESS


def _is_plain(value: object) -> bool:
    return not isinstance(value, ast.AST | list)
