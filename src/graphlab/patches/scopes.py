"""From recorded names and places to what they are called, and where they are, in one function."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import libcst as cst

from graphlab.patches.changes import Change
from graphlab.patches.source import Source, Sources, Unfit
from graphlab.patches.syntax import (
    Expression,
    Statement,
    calls,
    code,
    is_assigned,
    is_read,
    parts,
    reads,
    receiver,
    statement,
    targets,
    viewed,
    walk,
)
from graphlab.trace.graph import as_code
from graphlab.trace.places import Line

_DESCRIPTIONS = {"shape", "size", "dim", "ndim", "numel", "device", "dtype", "grad"}
_NOT_TENSORS = {"self", "True", "False", "None"}


def expression_for(sources: Sources, name: str, chain: Sequence[Line]) -> str | None:
    """What `solver.G` is called at the first line of `chain`, as `self.G` or an argument is.

    `chain` is a line and its callers. A name is recorded as the outermost function has it.
    """
    name = as_code(name)
    source, here = sources.at(chain[0])
    scope = source.scope(here)
    if isinstance(scope, cst.FunctionDef) and chain[1:]:
        outer = expression_for(sources, name, chain[1:]) or name
        for given, parameter in arguments(sources, scope, chain[1]):
            if re.match(rf"{re.escape(given)}($|[.\[])", outer):
                return parameter + outer.removeprefix(given)
    if _is_known(name, scope):
        return name
    tails = [name, *(name[dot.end() :] for dot in re.finditer(r"\.", name))]
    owner = source.around(here, cst.ClassDef)
    for tail in tails:
        if owner and _is_known(f"self.{tail}", owner, words=2):
            return f"self.{tail}"
        if isinstance(scope, cst.FunctionDef) and _is_known(tail, scope):
            return tail
    is_global = any(
        _head(name) in map(code, targets(each)) for each in source.statements(source.tree)
    )
    return name if is_global else None


def _head(name: str, words: int = 1) -> str:
    return ".".join(re.split(r"[.\[]", name)[:words])


def _is_known(name: str, scope: cst.CSTNode, words: int = 1) -> bool:
    head = _head(name, words)
    return is_read(head, scope) or is_assigned(head, scope)


def arguments(
    sources: Sources, function: cst.FunctionDef, caller: Line
) -> Iterator[tuple[str, str]]:
    """What a call passes, each with the name of the parameter that takes it."""
    names = [each.name.value for each in (*function.params.posonly_params, *function.params.params)]
    for call in calls(sources.at(caller)[1], function.name.value):
        given = [arg.value for arg in call.args if not (arg.keyword or arg.star)]
        if names[:1] == ["self"] and (owner := receiver(call)):
            given.insert(0, owner)
        yield from zip(map(code, given), names, strict=False)
        yield from ((code(arg.value), arg.keyword.value) for arg in call.args if arg.keyword)


def in_one_function(
    sources: Sources, first: Sequence[Line], second: Sequence[Line]
) -> tuple[Source, Statement, Statement]:
    """The two statements of one function by which two chains of calls part."""
    for line, other in zip(reversed(first), reversed(second), strict=False):
        (source, one), (other_source, two) = sources.at(line), sources.at(other)
        if one is not two:
            if source is other_source and source.scope(one) is source.scope(two):
                return source, one, two
            break
    raise Unfit


def later(source: Source, here: Statement) -> list[Statement]:
    """The simple statements of this function that may run after `here`."""
    loop = source.around(source.parent(here), cst.For, cst.While, cst.FunctionDef)
    start = source.line_of(loop if isinstance(loop, cst.For | cst.While) else here)
    return [
        each
        for each in source.statements(source.scope(here))
        if source.line_of(each) > start and each is not here
    ]


def definition(source: Source, name: str, here: Statement) -> Statement | None:
    """The last statement above `here` that gives the variable `name` a value."""
    above = (
        each
        for each in reversed(source.statements(source.scope(here)))
        if source.line_of(each) < source.line_of(here) and not parts(each, cst.AugAssign)
    )
    return next((each for each in above if name in map(code, targets(each))), None)


def operands(source: Source, here: Statement) -> list[Expression]:
    """The variables of a statement that may be tensors whose values it uses."""
    found = []
    written = {node for target in targets(here) for node in walk(target)}
    own = set(parts(here, cst.Name, cst.Attribute))
    for node in reads(here):
        if node not in own or node in written or code(node) in _NOT_TENSORS:
            continue
        if source.is_torch(node) or source.imported.get(code(node)) in ("numpy", "math"):
            continue
        while isinstance(outer := source.parent(node), cst.Subscript):
            node = outer
        if isinstance(outer, cst.Attribute):
            call = source.parent(outer)
            is_method = isinstance(call, cst.Call) and call.func is outer
            is_view = viewed(outer) is not outer
            if not (is_method or is_view) or outer.attr.value in _DESCRIPTIONS:
                continue
        if not isinstance(outer, cst.Call | cst.Slice):
            found.append(node)
    return found


def importing_torch(source: Source) -> list[Change]:
    """A file may know torch only as `from torch import nn`."""
    imports = [each for each in source.tree.body if parts(each, cst.Import, cst.ImportFrom)]
    aliases = [
        alias for each in imports for line in parts(each, cst.Import) for alias in line.names
    ]
    if any(_head(alias.evaluated_name) == "torch" and not alias.asname for alias in aliases):
        return []
    of_torch = next(
        (each for each in imports if any(map(source.is_torch, parts(each, cst.Name)))), None
    )
    if of_torch:
        return [Change(source, of_torch, before=[statement("import torch")])]
    return [Change(source, each, after=[statement("import torch")]) for each in imports[-1:]]
