"""Edits after which a forward's graph serves one backward, and need not be retained."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from functools import partial
from itertools import takewhile

import libcst as cst

from graphlab.patches import scopes, syntax
from graphlab.patches.changes import Change, constant
from graphlab.patches.edits.backward import backward_call
from graphlab.patches.edits.forward import results_of
from graphlab.patches.source import Source, Sources, Unfit
from graphlab.patches.syntax import Statement, code, sole
from graphlab.trace.edits import Edit, FreeGraph, MergeBackwards, OfRetained, RepeatForward

_BACKWARDS = ("grad", "backward", "manual_backward")


def free_graph(sources: Sources, edit: FreeGraph) -> Iterator[list[Change]]:
    """Not if a later backward may use the graph, even one that a trial never comes to."""
    if not _later_backwards(sources, edit):
        yield [_not_retaining(sources, edit)]


def merge_backwards(sources: Sources, edit: MergeBackwards) -> Iterator[list[Change]]:
    """Add up the losses of the backward calls that stand in a row."""
    source, here, call = backward_call(sources, edit.at)
    row = list(takewhile(_loss_of, _from(source, here)))
    if len(row) > 1 and set(_later_backwards(sources, edit)) <= set(row):
        total = cst.parse_expression(f"({' + '.join(map(_loss_of, row))}).backward()")
        removals = [Change(source, each, is_removed=True) for each in row[1:]]
        yield [Change(source, call, constant(total)), *removals]


def _loss_of(statement: Statement) -> str:
    """`loss`, for a line that is `loss.backward()` with no other argument than `retain_graph`."""
    line = sole(statement)
    if isinstance(line, cst.Expr) and (call := line.value) in syntax.calls(line, "backward"):
        assert isinstance(call, cst.Call)
        loss = syntax.receiver(call)
        if loss and all(arg is syntax.keyword(call, "retain_graph") for arg in call.args):
            return code(loss)
    return ""


def repeat_forward(sources: Sources, edit: RepeatForward) -> Iterator[list[Change]]:
    """After the backward, run again the lines from the forward on that later ones need."""
    source, forward, here = scopes.in_one_function(sources, edit.forward.chain, edit.at.chain)
    users = _later_backwards(sources, edit)
    if not users or any(user not in source.statements(source.scope(here)) for user in users):
        return
    block = _from(source, forward)
    if here not in block:
        return
    between, below = block[: block.index(here)], block[block.index(here) + 1 :]
    needed: set[str] = set()
    for each in reversed(below):
        if results_of(each) & needed or any(each in source.outwards(user) for user in users):
            needed |= _reads(each)
    carriers = carrying(source, forward, between)
    repeated: list[Statement] = []
    renewed: set[str] = set()  # by the lines that are repeated
    kept: set[str] = set()  # by the others
    lost: set[str] = set()  # what the repeated lines start from, and has another value by then
    for each in reversed(between):
        made = results_of(each)
        if each not in carriers or made.isdisjoint(needed) or _runs_backward(each):
            kept |= made
            continue
        if made & kept or not isinstance(sole(each), cst.Assign):
            return
        repeated.insert(0, each.with_changes(leading_lines=[]))
        renewed |= made
        needed = (needed - made) | _reads(each)
        lost = (lost - made) | (_reads(each) & (renewed | kept))
    if repeated and not lost:
        yield [_not_retaining(sources, edit), Change(source, here, after=repeated)]


def _not_retaining(sources: Sources, edit: Edit) -> Change:
    source, _, call = backward_call(sources, edit.at)
    flag = syntax.keyword(call, "retain_graph")
    if not (flag and code(flag.value) == "True"):
        raise Unfit
    return Change(source, call, partial(syntax.with_keyword, name="retain_graph", value=None))


def _later_backwards(sources: Sources, edit: OfRetained) -> list[Statement]:
    """The backward calls below `at`, or below one of its callers, that may use the same graph."""
    found: list[Statement] = []
    made = {sources.at(line)[1] for line in edit.forward.chain}
    for source, here in map(sources.at, edit.at.chain):
        statements = source.statements(source.scope(here))
        forward = next((each for each in statements if each in made), None)
        users = carrying(source, forward, statements) if forward else statements
        below = (each for each in users if source.line_of(each) > source.line_of(here))
        carried = set().union(*map(results_of, users))
        found += (each for each in below if _may_run_backward(source, each, here, carried))
        # A loop may come round again, with a loss that no trial had.
        own = set(source.outwards(here)).difference(source.outwards(forward or source.scope(here)))
        found += (each for each in own if isinstance(each, cst.For | cst.While))
        is_stored = any("." in name for name in carried)
        if forward and not is_stored and not any(syntax.parts(each, cst.Return) for each in users):
            break
    return found


def _may_run_backward(
    source: Source, statement: Statement, here: Statement, carried: set[str]
) -> bool:
    """Also in a function. What another file's does is unknown, if a trial may not come to it."""
    functions = [each for each in syntax.walk(source.tree) if isinstance(each, cst.FunctionDef)]
    names = set(_BACKWARDS)
    while (
        more := {each.name.value for each in functions if syntax.calls_under(each, *names)} - names
    ):
        names |= more
    if syntax.calls(statement, *names):
        return True
    known = {*dir(builtins), "append", *(each.name.value for each in functions)}
    return source.around(statement, cst.If) not in (None, *source.outwards(here)) and any(
        code(arg.value) in carried
        for call in syntax.parts(statement, cst.Call)
        if not source.is_torch(call.func) and syntax.last_name(call.func) not in known
        for arg in call.args
    )


def carrying(source: Source, forward: Statement, statements: list[Statement]) -> list[Statement]:
    """`forward`, and those of the statements below it that read what was computed from it."""
    names, found = results_of(forward), [forward]
    if not names:  # `self.forward()` leaves its results where they cannot be followed
        return statements
    for each in statements[statements.index(forward) + 1 :]:
        if names & _reads(each):
            found.append(each)
            names |= results_of(each)
        elif isinstance(sole(each), cst.Assign) and source.parent(each) is source.parent(forward):
            names -= {code(target) for target in syntax.targets(each)}
    return found


def _from(source: Source, first: Statement) -> list[Statement]:
    siblings = source.siblings(first)
    return siblings[siblings.index(first) :]


def _reads(statement: Statement) -> set[str]:
    return set(map(code, syntax.reads(statement)))


def _runs_backward(statement: Statement) -> bool:
    return bool(syntax.calls(statement, *_BACKWARDS))
