"""Edits that run a part of the forward again, so that each backward has a graph of its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import libcst as cst

from graphlab.patches import scopes, syntax
from graphlab.patches.changes import Change, changed, constant, without_gap
from graphlab.patches.edits.backward import stepped_by
from graphlab.patches.edits.history import detaching, is_initial_value
from graphlab.patches.edits.writes import wrapped_in_no_grad
from graphlab.patches.source import Source, Sources, Unfit
from graphlab.patches.syntax import Statement, code, is_read, parts, sole
from graphlab.trace.edits import (
    CallWithoutGraph,
    ComputeOnUse,
    Recompute,
    WithoutGraph,
    WrapInParameter,
)


def recompute(sources: Sources, edit: Recompute) -> Iterator[list[Change]]:
    """Run `lines` just before `at`, or after it, with `tensors` and `networks` detached.

    A line moves there if nothing on the way needs its result or can skip it, and else it is
    repeated.
    """
    source, lines, goal = _lines_and_goal(sources, edit)
    block = source.parent(goal)
    readers = [
        each
        for each in source.statements(source.scope(goal))
        if set(lines).isdisjoint(source.outwards(each))
        and (source.line_of(each) < source.line_of(goal) or block not in source.outwards(each))
    ]
    needed = _own_reads(goal)
    changes = detaching(source, goal, edit)
    repeated: list[Statement] = []
    for line in reversed(lines):
        part = _part(changed(line, detaching(source, line, edit)), needed)
        results = results_of(part)
        below = [each for each in readers if source.line_of(each) > source.line_of(line)]
        # A call such as `self.forward()` leaves its results where they cannot be followed.
        is_needed = not results or any(results & _own_reads(each) for each in below)
        if is_needed or source.exits(line, goal):
            readers.append(line)
            part = part.with_changes(leading_lines=[])
        elif others := results_of(line) - results:
            readers.append(line)
            changes.append(Change(source, line, lambda old, keep=others: _part(old, keep)))  # type: ignore[misc]
        else:
            changes.append(Change(source, line, is_removed=True))
        repeated.insert(0, without_gap(part))
        needed |= {code(node) for node in syntax.reads(part)}
    if branch := _only_branch(sources, edit, source, lines[0], goal):
        above = [line for line in lines if source.line_of(line) < source.line_of(branch)]
        if above and set(above) <= set(readers):
            # Where the step is skipped, the first forward is still good.
            yield [Change(source, branch.body.body[-1], after=repeated[: len(above)])]
    if not edit.is_after:
        yield [*changes, Change(source, _with_its_zero_grad(source, goal), before=repeated)]
    elif not source.exits(step := source.beside(goal, lines[-1]), step):
        yield [*changes, Change(source, step, after=repeated)]


def _only_branch(
    sources: Sources, edit: Recompute, source: Source, first: Statement, goal: Statement
) -> cst.If | None:
    """The `if` that holds all the steps, and every backward between the two lines."""
    siblings = source.siblings(goal)
    between = siblings[siblings.index(first) : siblings.index(goal)] if first in siblings else []
    holders = {each for each in between if syntax.has_backward(each)}
    for step in edit.steps:
        around = {
            node for file, here in map(sources.at, step.chain) for node in file.outwards(here)
        }
        holders |= {each for each in between if each in around} or {goal}
    branch = holders.pop() if edit.steps and len(holders) == 1 else None
    if not isinstance(branch, cst.If) or branch.orelse or source.exits(branch, branch):
        return None
    return branch if isinstance(branch.body, cst.IndentedBlock) else None


def _beside(
    sources: Sources, edit: Recompute | WithoutGraph
) -> tuple[Source, set[Statement], Statement]:
    """The statements of `lines` and of `at`, in the outermost function where they differ."""
    pairs = []
    for place in edit.lines:
        with suppress(Unfit):
            pairs.append(scopes.in_one_function(sources, place.chain, edit.at.chain))
    for caller in reversed(edit.at.chain):
        source, goal = sources.at(caller)
        if lines := {_forward_of(source, line, goal) for _, line, to in pairs if to is goal}:
            return source, lines, goal
    raise Unfit


def _forward_of(source: Source, line: Statement, goal: Statement) -> Statement:
    """All that `line` is a part of; but of an earlier loop that trains, only its own statement."""
    whole = source.beside(line, goal)
    if isinstance(whole, cst.For | cst.While) and syntax.has_backward(whole):
        return next(
            (each for each in source.statements(whole) if each in source.outwards(line)), whole
        )
    return whole


def _lines_and_goal(sources: Sources, edit: Recompute) -> tuple[Source, list[Statement], Statement]:
    source, lines, goal = _beside(sources, edit)
    for line in list(lines):
        is_forward = not (syntax.has_backward(line) or source.exits(line, line))
        if source.line_of(line) > source.line_of(goal) or not is_forward:
            raise Unfit
        # `total += loss` may be repeated only together with `total = 0`.
        for name in _updated(line):
            start = scopes.definition(source, name, line)
            if start is None or not (start in lines or is_initial_value(start, name)):
                raise Unfit
            lines.add(start)
    ordered = sorted(lines, key=source.line_of)
    _check_variables(source, ordered, goal)
    return source, ordered, goal


def _check_variables(source: Source, lines: list[Statement], goal: Statement) -> None:
    """At `goal`, the lines must find the values that they had, and spoil no other line's."""
    others = [
        each
        for each in source.statements(source.scope(goal))
        if set(lines).isdisjoint(source.outwards(each))
    ]
    below = [each for each in others if source.line_of(each) >= source.line_of(goal)]
    renewed: set[str] = set()
    for line in lines:
        outer = source.beside(goal, line)
        is_looped = isinstance(outer, cst.For | cst.While)
        end = source.last_line_of(outer) + 1 if is_looped else source.line_of(goal)
        inputs = set(map(code, syntax.reads(line))) - renewed - results_of(line)
        for each in others:
            if source.line_of(line) < source.line_of(each) < end and not parts(each, cst.AugAssign):
                for name in map(code, syntax.targets(each)):
                    is_spoiled = (
                        each not in below and name in results_of(line) and is_read(name, *below)
                    )
                    if name in inputs or is_spoiled:
                        raise Unfit(f"Line {source.line_of(each)} gives {name} another value.")
        renewed |= results_of(line)


def _updated(statement: Statement) -> set[str]:
    """The variables whose earlier values a statement builds on, and then replaces."""
    fresh: set[str] = set()
    updated: set[str] = set()
    for line in syntax.walk(statement):
        if isinstance(line, cst.SimpleStatementLine | cst.SimpleStatementSuite):
            results = results_of(line)
            updated |= {name for name in results - fresh if is_read(name, line)}
            fresh |= results
    return updated


def results_of(statement: cst.CSTNode) -> set[str]:
    lines = [each for each in syntax.walk(statement) if isinstance(each, cst.BaseSmallStatement)]
    assigned = [target for line in lines for target in syntax.targets(line)]
    lists = [syntax.receiver(call) for line in lines for call in syntax.calls(line, "append")]
    return {code(syntax.viewed(each)) for each in (*assigned, *lists) if each}


def _own_reads(statement: Statement) -> set[str]:
    own = set(parts(statement, cst.Name, cst.Attribute))
    return {code(node) for node in syntax.reads(statement) if node in own}


def _part(statement: Statement, names: set[str]) -> Statement:
    """`b = y` from `a, b = x, y`, if only `b` is among `names`."""
    line = sole(statement)
    if not (isinstance(line, cst.Assign) and isinstance(line.value, cst.Tuple)):
        return statement
    target = line.targets[0].target
    if not isinstance(target, cst.Tuple) or len(target.elements) != len(line.value.elements):
        return statement
    pairs = zip(target.elements, line.value.elements, strict=True)
    kept = [(code(left.value), code(right.value)) for left, right in pairs]
    kept = [pair for pair in kept if pair[0] in names] or kept
    text = " = ".join(", ".join(side) for side in zip(*kept, strict=True))
    return statement.with_changes(body=syntax.statement(text).body)


def _with_its_zero_grad(source: Source, goal: Statement) -> Statement:
    """A forward reads better above the `zero_grad` that precedes a backward than below it."""
    siblings = source.siblings(goal)
    *earlier, above = [goal, *siblings[: siblings.index(goal)]]
    cleared = [syntax.receiver(call) for call in syntax.calls(above, "zero_grad") if sole(above)]
    ends_step = bool(earlier) and stepped_by(source, earlier[-1]) in [
        code(each) for each in cleared if each
    ]
    return above if cleared and not ends_step else goal


def without_graph(sources: Sources, edit: WithoutGraph) -> Iterator[list[Change]]:
    """Put under `no_grad` the `lines` whose results `at` uses."""
    source, lines, _ = _beside(sources, edit)
    runs: list[list[Statement]] = []
    for line in sorted(lines, key=source.line_of):
        siblings = source.siblings(line)
        if runs and runs[-1][-1] in siblings[: siblings.index(line)][-1:]:
            runs[-1].append(line)
        else:
            runs.append([line])
    wrapped = [change for run in runs for change in wrapped_in_no_grad(source, run)]
    yield [*wrapped, *scopes.importing_torch(source)]


def call_without_graph(sources: Sources, edit: CallWithoutGraph) -> Iterator[list[Change]]:
    """Call `networks` under `no_grad`, where the line `at` or one of its callers does."""
    for depth, line in reversed(list(enumerate(edit.at.chain))):
        source, here = sources.at(line)
        chain = edit.at.chain[depth:]
        known = {scopes.expression_for(sources, name, chain) for name in edit.networks}
        for call in parts(here, cst.Call):
            if code(call.func) not in known or not sole(here):
                continue
            imports = scopes.importing_torch(source)
            if isinstance(sole(here), cst.Assign) and not isinstance(source.parent(call), cst.Arg):
                yield [*wrapped_in_no_grad(source, [here]), *imports]
            name = cst.Name(source.unused(f"{syntax.last_name(call.func)}_output"))
            block = syntax.statement(f"with torch.no_grad():\n    {name.value} = {code(call)}")
            hoisted = Change(source, call, constant(name))
            yield [Change(source, here, before=[block]), hoisted, *imports]


def compute_on_use(sources: Sources, edit: ComputeOnUse) -> Iterator[list[Change]]:
    """Turn `self.a = f(…)` in a constructor into a property, and register a Parameter inside it."""
    source, here = sources.at(edit.at)
    name, value, constructor = _stored_by_constructor(source, here)
    change = Change(source, here, is_removed=True)
    if parameter := next(iter(syntax.calls(here, "Parameter")), None):
        raw = "self." + source.unused(f"raw_{name}")
        value = value.deep_replace(parameter, cst.parse_expression(raw))  # type: ignore[assignment]
        registered = syntax.statement(f"{raw} = {code(parameter)}").body
        change = Change(source, here, lambda old: old.with_changes(body=registered))
    getter = syntax.statement(f"@property\ndef {name}(self):\n    return {code(value)}\n")
    getter = getter.with_changes(leading_lines=[cst.EmptyLine(indent=False)])
    yield [change, Change(source, constructor, after=[getter])]


def wrap_in_parameter(sources: Sources, edit: WrapInParameter) -> Iterator[list[Change]]:
    """`nn.Parameter(a) * 0.1` becomes `nn.Parameter(a * 0.1)`."""
    source, here = sources.at(edit.at)
    _, value, _ = _stored_by_constructor(source, here)
    for parameter in syntax.calls(here, "Parameter")[:1]:
        if not parameter.args:
            return
        first, *rest = parameter.args
        inner = value.deep_replace(parameter, syntax.bracketed(first.value))
        wrapped = parameter.with_changes(args=[first.with_changes(value=inner), *rest])
        yield [Change(source, value, constant(wrapped))]


def _stored_by_constructor(
    source: Source, here: Statement
) -> tuple[str, syntax.Expression, cst.FunctionDef]:
    line, scope = sole(here), source.scope(here)
    if isinstance(line, cst.Assign) and isinstance(scope, cst.FunctionDef):
        owner, _, name = code(line.targets[0].target).partition(".")
        if scope.name.value == "__init__" and owner == "self" and name.isidentifier():
            return name, line.value, scope
    raise Unfit
