"""Edits to the line that writes in place."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import libcst as cst

from graphlab.patches import scopes, syntax
from graphlab.patches.changes import Change, without_gap
from graphlab.patches.source import Source, Sources
from graphlab.patches.syntax import Expression, Statement, code, last_name, parts, sole
from graphlab.trace.edits import OutOfPlace, SwitchOffInplace, UnderNoGrad, WriteToClone
from graphlab.trace.places import Line


def out_of_place(sources: Sources, edit: OutOfPlace) -> Iterator[list[Change]]:
    """`a += b` becomes `a = a + b`, and `a.mul_(b)` becomes `a = a.mul(b)`."""
    source, here = sources.at(edit.at)
    if _caller_counts_on(sources, edit.at.chain, written_in(source, here)):
        return
    if edit.action and edit.action.endswith("_") and not edit.action.endswith("__"):
        for call in syntax.calls(here, edit.action):
            if changes := _without_underscore(source, here, call):
                yield changes
    for node in parts(here, cst.AugAssign):
        if _rebinding_is_enough(source, here, node.target):
            yield [Change(source, node, spelled_out)]


def spelled_out(node: cst.AugAssign) -> cst.Assign:
    symbol = code(node.operator).strip().removesuffix("=")
    is_product = isinstance(node.value, cst.BinaryOperation) and isinstance(
        node.value.operator, cst.Multiply | cst.Divide | cst.MatrixMultiply | cst.Power
    )
    value = node.value if is_product and symbol in ("+", "-") else syntax.bracketed(node.value)
    template = cst.parse_expression(f"{code(node.target)} {symbol} value")
    return cst.Assign(
        [cst.AssignTarget(node.target)], template.with_changes(right=value), node.semicolon
    )


def _without_underscore(source: Source, here: Statement, call: cst.Call) -> list[Change]:
    """Every in-place call of a chain such as `a.mul_(b).add_(c)`."""
    chain = [call]
    while _is_in_place(outer := source.parent(source.parent(chain[0]))):
        chain.insert(0, cst.ensure_type(outer, cst.Call))
    while _is_in_place(inner := syntax.receiver(chain[-1])):
        chain.append(cst.ensure_type(inner, cst.Call))
    names = [each.func.attr for each in chain if isinstance(each.func, cst.Attribute)]
    changes = [Change(source, name, lambda old: cst.Name(old.value[:-1])) for name in names]
    line, target = source.parent(chain[0]), written_by(source, chain[-1])
    if not isinstance(line, cst.Expr):
        return changes
    is_variable = isinstance(target, cst.Name | cst.Attribute | cst.Subscript)
    if not (target and is_variable and _rebinding_is_enough(source, here, target)):
        return []
    return [*changes, _keeping_result(source, line, target)]


def _keeping_result(source: Source, line: cst.Expr, target: Expression) -> Change:
    assigned = [cst.AssignTarget(target)]  # type: ignore[arg-type]
    return Change(source, line, lambda old: cst.Assign(assigned, old.value, old.semicolon))


def _is_in_place(node: cst.CSTNode | None) -> bool:
    return isinstance(node, cst.Call) and bool(re.fullmatch(r"[a-z]\w*_", last_name(node.func)))


def written_by(source: Source, call: cst.Call) -> Expression | None:
    """`a` in `a.mul_(b)`, in `nn.init.zeros_(a)` and in `F.relu(a, inplace=True)`."""
    if out := syntax.keyword(call, "out"):
        return out.value
    owner = syntax.receiver(call)
    if _is_in_place(call) and owner and not source.is_torch(owner):
        return owner
    writes = _is_in_place(call) or syntax.keyword(call, "inplace")
    return call.args[0].value if writes and call.args else None


def written_in(source: Source, here: Statement) -> list[Expression]:
    """What a statement visibly writes to in place."""
    found: list[Expression] = [node.target for node in parts(here, cst.AugAssign)]
    found += [target for target in syntax.targets(here) if not isinstance(target, cst.Name)]
    return found + [
        target for call in parts(here, cst.Call) if (target := written_by(source, call))
    ]


def _rebinding_is_enough(source: Source, here: Statement, target: Expression) -> bool:
    """Whether the program sees the write only through `target`, so that a new tensor will do.

    After `a, b = x.chunk(2)` and `a *= 2`, a later use of `x` counts on the write.
    """
    if not isinstance(target, cst.Name):
        return True
    following = [each for each in scopes.later(source, here) if sole(each)]
    if not syntax.is_read(target.value, *scopes.later(source, here)):
        return False
    made = scopes.definition(source, target.value, here)
    if isinstance(made, cst.For):
        whole = made.iter
    elif made and isinstance(line := sole(made), cst.Assign) and not syntax.calls(line, "detach"):
        whole = line.value
    else:
        return True
    if isinstance(whole, cst.Call) and source.is_torch(whole.func) and whole.args:
        is_split = last_name(whole.func) in syntax.SPLITS
        whole = whole.args[0].value if is_split else whole
    base = syntax.viewed(whole)
    if isinstance(base, cst.Call) or code(base) == target.value:
        return True
    below = [each for each in following if source.line_of(each) > source.line_of(here)]
    return not syntax.is_read(code(base), *below)


def _caller_counts_on(sources: Sources, chain: Sequence[Line], written: list[Expression]) -> bool:
    """Whether a function writes to an argument that its caller goes on to use.

    A new tensor would hide the write from the caller, and no measurement may be there to tell.
    """
    source, here = sources.at(chain[0])
    function = source.scope(here)
    if not (chain[1:] and isinstance(function, cst.FunctionDef)):
        return False
    names = {code(syntax.viewed(each)) for each in written}
    names = {name for name in names if not scopes.definition(source, name, here)}
    outer, call = sources.at(chain[1])
    passed = {
        given for given, name in scopes.arguments(sources, function, chain[1]) if name in names
    }
    passed -= set(map(code, syntax.targets(call)))
    for each in scopes.later(outer, call):
        if outer.line_of(each) > outer.line_of(call):
            if passed.intersection(code(syntax.viewed(n)) for n in scopes.operands(outer, each)):
                return True
            passed -= set(map(code, syntax.targets(each)))
    return False


def switch_off_inplace(sources: Sources, edit: SwitchOffInplace) -> Iterator[list[Change]]:
    """In the call at `at`, or where `module` is built, or else on the finished module."""
    source, here = sources.at(edit.at)
    for call in parts(here, cst.Call):
        is_direct = last_name(call.func) in (edit.action, edit.module and edit.module.kind)
        if is_direct and (flag := _inplace_flag(call)):
            line = source.parent(call)
            if not isinstance(line, cst.Expr):
                yield [Change(source, flag.value, _false)]
            elif (target := written_by(source, call)) and _rebinding_is_enough(
                source, here, target
            ):
                yield [Change(source, flag.value, _false), _keeping_result(source, line, target)]
    if edit.module is None or (
        isinstance(sole(here), cst.Expr) and len(parts(here, cst.Call)) == 1
    ):
        return  # a layer whose result is dropped is there for its write
    path = edit.module.path or ""
    if flags := _flags_of_layer(source, edit.module.kind, path):
        yield [Change(source, flag.value, _false) for flag in flags]
    if path and (layer := scopes.expression_for(sources, path, edit.at.chain)):
        setting = [syntax.statement(f"{layer}.inplace = False")]
        made = scopes.definition(source, re.split(r"[.\[]", layer)[0], here)
        yield [
            Change(source, made, after=setting) if made else Change(source, here, before=setting)
        ]


def _false(_: cst.CSTNode) -> cst.Name:
    return cst.Name("False")


def _inplace_flag(call: cst.Call) -> cst.Arg | None:
    by_position = (arg for arg in call.args if not arg.keyword and code(arg.value) == "True")
    return syntax.keyword(call, "inplace") or next(by_position, None)


def _flags_of_layer(source: Source, kind: str, path: str) -> list[cst.Arg]:
    """The `inplace` arguments of the calls that may have built the layer at `path`."""
    built = [
        call
        for call in syntax.walk(source.tree)
        if isinstance(call, cst.Call) and last_name(call.func) == kind and _inplace_flag(call)
    ]
    holder, index = syntax.last_word(path), path.rpartition(".")[2]

    def is_held(call: cst.Call) -> bool:
        line = source.around(call, cst.SimpleStatementLine)
        return line is not None and holder in map(last_name, syntax.targets(line))

    def is_at_index(call: cst.Call) -> bool:
        argument = source.parent(call)
        outer = source.parent(argument)
        is_listed = isinstance(outer, cst.Call) and last_name(outer.func) == "Sequential"
        return is_listed and str(outer.args.index(argument)) == index  # type: ignore[attr-defined]

    held = list(filter(is_held, built))
    chosen = list(filter(is_at_index, held)) or held or built
    return [flag for call in chosen if (flag := _inplace_flag(call))]


def write_to_clone(sources: Sources, edit: WriteToClone) -> Iterator[list[Change]]:
    """Put `a = a.clone()` before a write to `a`, or before the call that hands `a` to it."""
    source, here = sources.at(edit.at)
    written = dict.fromkeys(code(syntax.viewed(each)) for each in written_in(source, here))
    for depth, caller in enumerate((*edit.at.callers, None)):
        for target in written:
            variable = cst.parse_expression(target)
            is_variable = isinstance(variable, cst.Name | cst.Attribute)
            is_hidden = _caller_counts_on(sources, edit.at.chain[depth:], [variable])
            if is_variable and not is_hidden and _rebinding_is_enough(source, here, variable):
                clone = syntax.statement(f"{target} = {target}.clone()")
                yield [Change(source, here, before=[clone])]
        function = source.scope(here)
        if caller is None or not isinstance(function, cst.FunctionDef):
            return
        passed = scopes.arguments(sources, function, caller)
        written = dict.fromkeys(given for given, name in passed if name in written)
        source, here = sources.at(caller)


def under_no_grad(sources: Sources, edit: UnderNoGrad) -> Iterator[list[Change]]:
    """Wrap the write, with the loop that does nothing else, or add it to the block just above."""
    source, here = sources.at(edit.at)
    loop = source.around(source.parent(here), cst.For, cst.FunctionDef)
    if isinstance(loop, cst.For) and all(
        _only_writes(source, each) for each in source.statements(loop)
    ):
        here = loop
    siblings = source.siblings(here)
    index = siblings.index(here)
    above = siblings[index - 1] if index else None
    is_off = isinstance(above, cst.With) and syntax.calls(above, "no_grad")
    if above and is_off and (inside := source.statements(above)):
        last = source.siblings(inside[0])[-1]
        yield [Change(source, here, is_removed=True), Change(source, last, after=[here])]
        return
    yield [*wrapped_in_no_grad(source, [here]), *scopes.importing_torch(source)]


def wrapped_in_no_grad(source: Source, lines: list[Statement]) -> list[Change]:
    body = cst.IndentedBlock([without_gap(lines[0]), *lines[1:]])
    block = syntax.statement("with torch.no_grad():\n    pass").with_changes(body=body)
    removals = [Change(source, line, is_removed=True) for line in lines]
    return [Change(source, lines[0], before=[block]), *removals]


def _only_writes(source: Source, statement: Statement) -> bool:
    is_plain = not isinstance(statement, cst.SimpleStatementLine) or bool(
        written_in(source, statement)
    )
    return is_plain and not syntax.has_backward(statement)
