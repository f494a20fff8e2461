"""Following Python numbers and NumPy arrays through the source, since they carry no trail.

    running += loss.item()                  # only logs: nothing reads `running` but a print
    total += error.item()                   # a cut: `total` goes into the tensor below
    torch.tensor(total).backward()

Only the files that the two ends lie in are read.
"""

from __future__ import annotations

import ast
import linecache
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from graphlab.recorder.interrupts import pass_on
from graphlab.trace.places import Place

# Where a value can rest: a global's name, (function or assignment, variable), ".attribute",
# "[key]", ("return", function, position), ("into", file, line) for what an operation takes, or
# (file, line, name) for what a call gives, with None as the name for any call on that line.
_Spot = Hashable
_Scope = Mapping[str, _Spot]
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_COLLECTS = {"append", "appendleft", "extend", "insert", "add", "update", "put"}
_CALLED_BY_OBJECT = {"forward", "__call__"}


def reaches(origin: Place, action: str, ends: Sequence[Place]) -> bool:
    """Whether what the call `action` gave at `origin` may go into an operation at one of `ends`."""
    files = sorted({line.file for place in (origin, *ends) for line in place.chain})
    flow = _flow_in(tuple((file, "".join(linecache.getlines(file))) for file in files))
    call = origin.file, origin.line, action.strip("_")
    spots: list[_Spot] = [call if call in flow.calls else (origin.file, origin.line, None)]
    by_object: dict[_Spot, _Spot] = {
        ("return", inner.function, None): (outer.file, outer.line, None)
        for inner, outer in zip(origin.chain, origin.callers, strict=False)
        if inner.function in _CALLED_BY_OBJECT
    }
    reached = set(spots)
    for spot in spots:
        onward = {*flow.edges.get(spot, ()), by_object.get(spot, spot)} - reached
        reached |= onward
        spots.extend(onward)
    return any(("into", end.file, end.line) in reached for end in ends)


@lru_cache(maxsize=8)
def _flow_in(sources: tuple[tuple[str, str], ...]) -> _Flow:
    trees = {}
    for file, text in sources:
        try:
            trees[file] = ast.parse(text)
        except (SyntaxError, ValueError) as error:  # the file has been edited since
            pass_on(error)
            continue
    return _Flow(trees)


class _Flow:
    """For each spot, the spots that are computed from it."""

    def __init__(self, trees: dict[str, ast.Module]) -> None:
        self.edges: dict[_Spot, set[_Spot]] = defaultdict(set)
        self.calls: set[_Spot] = set()
        self._functions: dict[str, list[_Function]] = defaultdict(list)
        for node in (node for tree in trees.values() for node in ast.walk(tree)):
            if isinstance(node, _Function):
                self._functions[node.name].append(node)
        for self._file, tree in trees.items():
            self._visit(tree, {}, None)

    def _visit(self, node: ast.AST, scope: _Scope, function: str | None) -> None:
        if isinstance(node, ast.Call | ast.BinOp | ast.AugAssign):
            self._link(self._given(node, scope), [("into", self._file, at) for at in _lines(node)])
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                scope, function = {**scope, **_locals_of(node)}, node.name
            case ast.AugAssign() | ast.AnnAssign() | ast.NamedExpr() if node.value:
                self._assign(node.target, node.value, scope, scope)
            case ast.For() | ast.comprehension():
                self._link(self._reads(node.iter, scope), _written(node.target, scope))
            case ast.Return(value=ast.expr() as value) | ast.Yield(value=ast.expr() as value):
                self._link(self._reads(value, scope), [("return", function, None)])
                parts = value.elts if isinstance(value, ast.Tuple) else ()
                for position, part in enumerate(parts):
                    self._link(self._reads(part, scope), [("return", function, position)])
            case ast.Dict():
                for key, item in zip(node.keys, node.values, strict=True):
                    self._link(self._reads(item, scope), filter(None, [_key(key)]))
            case ast.Call():
                self._pass_arguments(node, scope)
        for _, field in ast.iter_fields(node):
            later = scope
            for child in field if isinstance(field, list) else [field]:
                if isinstance(child, ast.AST):
                    self._visit(child, later, function)
                if isinstance(child, ast.Assign):
                    later = self._rebind(child, later, scope)

    def _rebind(self, statement: ast.Assign, scope: _Scope, outer: _Scope) -> _Scope:
        """The statements after `x = 1` read only this `x`, and those outside its block may too."""
        names = (each.id for each in statement.targets if isinstance(each, ast.Name))
        fresh: dict[str, _Spot] = {name: (statement, name) for name in names}
        for name, spot in fresh.items():
            self._link([spot], [outer.get(name, name)])
        later = {**scope, **fresh}
        for target in statement.targets:
            self._assign(target, statement.value, scope, later)
        return later

    def _assign(self, target: ast.expr, value: ast.expr, scope: _Scope, later: _Scope) -> None:
        """In `loss, accuracy = step()`, each name gets only its own part."""
        parts = target.elts if isinstance(target, ast.Tuple) else []
        if parts and isinstance(value, ast.Tuple) and len(value.elts) == len(parts):
            for part, item in zip(parts, value.elts, strict=True):
                self._assign(part, item, scope, later)
        elif parts and isinstance(value, ast.Call):
            name = _name_of(value.func)
            for position, part in enumerate(parts):
                returned = name if name in self._functions else "forward"
                self._link([("return", returned, position)], _written(part, scope))
        else:
            self._link(self._reads(value, scope), _written(target, later))

    def _pass_arguments(self, call: ast.Call, scope: _Scope) -> None:
        name = _name_of(call.func)
        if name in _COLLECTS and isinstance(call.func, ast.Attribute):
            self._link(self._given(call, scope), _written(call.func.value, scope))
        for function in self._functions.get(name or "", ()):
            names = [each.arg for each in function.args.args if each.arg not in ("self", "cls")]
            named = [(keyword.arg, keyword.value) for keyword in call.keywords]
            for parameter, argument in [*zip(names, call.args, strict=False), *named]:
                self._link(self._reads(argument, scope), [(function, parameter)])

    def _given(self, node: ast.AST, scope: _Scope) -> list[_Spot]:
        return [spot for part in ast.iter_child_nodes(node) for spot in self._reads(part, scope)]

    def _reads(self, node: ast.AST, scope: _Scope) -> Iterator[_Spot]:
        children: Iterable[ast.AST] = ast.iter_child_nodes(node)
        match node:
            case ast.Name():
                yield scope.get(node.id, node.id)
            case ast.Attribute():
                yield f".{node.attr}"
            case ast.Subscript() if key := _key(node.slice):
                yield key
            case ast.Dict():  # an item with a name is followed by that name
                children = [v for k, v in zip(node.keys, node.values, strict=True) if not _key(k)]
            case ast.IfExp():
                children = node.body, node.orelse
            case ast.Call():
                name = _name_of(node.func)
                results = [(self._file, at, each) for at in _lines(node) for each in (name, None)]
                self.calls.update(results)
                yield from results
                if name in self._functions:
                    yield "return", name, None
                    children = ()
        for child in children:
            yield from self._reads(child, scope)

    def _link(self, sources: Iterable[_Spot], targets: Iterable[_Spot]) -> None:
        targets = set(targets)
        for source in sources:
            self.edges[source] |= targets


def _written(target: ast.expr, scope: _Scope) -> list[_Spot]:
    match target:
        case ast.Name():
            return [scope.get(target.id, target.id)]
        case ast.Attribute():
            return [f".{target.attr}"]
        case ast.Subscript():
            return [key] if (key := _key(target.slice)) else _written(target.value, scope)
        case ast.Tuple() | ast.List():
            return [spot for part in target.elts for spot in _written(part, scope)]
    return []


def _locals_of(function: _Function) -> dict[str, _Spot]:
    nodes = list(ast.walk(function))
    names = {node.arg for node in nodes if isinstance(node, ast.arg)}
    names |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    outer = (n for n in function.body if isinstance(n, ast.Global | ast.Nonlocal))
    return {name: (function, name) for name in names.difference(*(n.names for n in outer))}


def _key(node: ast.expr | None) -> str | None:
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return f"[{ast.unparse(node)}]" if node and is_text else None


def _name_of(callee: ast.expr) -> str | None:
    return callee.attr if isinstance(callee, ast.Attribute) else getattr(callee, "id", None)


def _lines(node: ast.expr | ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)
