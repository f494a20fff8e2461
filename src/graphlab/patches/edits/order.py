"""Edits that change when a line runs."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from graphlab.patches import scopes, syntax
from graphlab.patches.changes import Change, without_gap
from graphlab.patches.edits.backward import stepped_by
from graphlab.patches.source import Source, Sources, Unfit
from graphlab.patches.syntax import Statement, code, sole
from graphlab.trace.edits import MoveAfter, MoveBefore, Remove


def move_after(sources: Sources, edit: MoveAfter) -> Iterator[list[Change]]:
    """Move the write or step at `at` to just after `goal`."""
    source, write, goal = scopes.in_one_function(sources, edit.at.chain, edit.goal.chain)
    block, goal = source.beside(write, goal), source.beside(goal, write)
    if goal not in source.siblings(block) or source.line_of(goal) < source.line_of(block):
        return
    keeps_backward = block is not write and syntax.has_backward(block)
    first = write if keeps_backward else block
    for jump in source.exits(first, goal)[:1]:
        word, line = type(jump).__name__.lower(), source.line_of(jump)
        raise Unfit(f"The `{word}` in line {line} would skip the line that it moves.")
    if syntax.has_backward(first):
        raise Unfit
    moved = [first, *_companions(source, first, goal, edit)]
    placed = list(map(without_gap, moved))
    if keeps_backward:
        placed = [cst.If(_condition(source, write, block, goal), cst.IndentedBlock(placed))]
    removals = [Change(source, each, is_removed=True) for each in moved]
    yield [*removals, Change(source, goal, after=placed)]


def _companions(
    source: Source, step: Statement, goal: Statement, edit: MoveAfter
) -> list[Statement]:
    """What must go on following an optimizer's step: its `zero_grad`, and its schedulers' steps."""
    optimizer = stepped_by(source, step)
    if optimizer is None:
        return []
    cleared = set(map(syntax.last_word, (optimizer, *edit.networks)))
    steps = [line.line for each in edit.steps for line in each.chain if line.file == source.file]
    optimizers = syntax.owners(source.tree, "zero_grad")
    found, is_ours = [], True
    for each in source.siblings(step):
        if not source.line_of(step) < source.line_of(each) < source.line_of(goal):
            continue
        # A scheduler goes with the step that it follows, and so stays behind all earlier ones.
        is_ours &= not any(source.line_of(each) <= n <= source.last_line_of(each) for n in steps)
        clears, advances = _only_calls(each, "zero_grad"), _only_calls(each, "step")
        if (clears and clears <= cleared) or (is_ours and advances and not advances & optimizers):
            found.append(each)
    return found


def _only_calls(statement: Statement, method: str) -> set[str]:
    """What a statement calls a method on, if it does nothing else."""
    lines = [each for each in syntax.walk(statement) if isinstance(each, cst.BaseSmallStatement)]
    is_only = all(isinstance(each, cst.Expr) and syntax.calls(each, method) for each in lines)
    return syntax.owners(statement, method) if is_only else set()


def _condition(
    source: Source, step: Statement, block: Statement, goal: Statement
) -> syntax.Expression:
    """A step under `if epoch % 10 == 0:` leaves its backward there, and takes the condition.

    That must come out the same when it is asked again.
    """
    if not isinstance(block, cst.If) or source.parent(step) is not block.body:
        raise Unfit
    lines = range(source.line_of(block), source.last_line_of(goal) + 1)
    between = [
        each for each in source.statements(source.parent(goal)) if source.line_of(each) in lines
    ]
    is_pure = syntax.parts(block.test, cst.Call) == syntax.calls(block.test, "len", "item")
    if not is_pure or any(
        syntax.is_read(code(syntax.viewed(target)), block.test)
        for each in between
        for target in syntax.targets(each)
    ):
        raise Unfit(f"The condition in line {lines[0]} may have changed by the time of the step.")
    return block.test


def move_before(sources: Sources, edit: MoveBefore) -> Iterator[list[Change]]:
    """Move the line `at` up to just before `goal`, where no exit between them can skip it."""
    source, line, goal = scopes.in_one_function(sources, edit.at.chain, edit.goal.chain)
    moved, goal = source.beside(line, goal), source.beside(goal, line)
    yield [
        Change(source, moved, is_removed=True),
        Change(source, goal, before=[without_gap(moved)]),
    ]


def remove(sources: Sources, edit: Remove) -> Iterator[list[Change]]:
    """Remove the call of `method` at `at`, unless an exit lies in `span`."""
    if edit.span:
        source, first, last = scopes.in_one_function(sources, *(each.chain for each in edit.span))
        if jumps := source.exits(first, last):
            raise Unfit(f"Line {source.line_of(jumps[0])} may skip that step on purpose.")
    source, here = sources.at(edit.at)
    if sole(here) and syntax.calls(here, edit.method):
        yield [Change(source, here, is_removed=True)]
