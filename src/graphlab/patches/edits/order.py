"""Edits that change when a line runs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import takewhile

import libcst as cst

from graphlab.patches import scopes, syntax
from graphlab.patches.changes import Change, without_gap
from graphlab.patches.edits.backward import stepped_by
from graphlab.patches.source import Source, Sources, Unfit
from graphlab.patches.syntax import Statement, code, sole
from graphlab.trace.remedies import Edit


def move_after(sources: Sources, edit: Edit) -> Iterator[list[Change]]:
    """Move the write or step at `at` to just after `others[0]`."""
    source, write, goal = scopes.in_one_function(sources, edit.at.chain, edit.others[0].chain)
    moved, goal = [source.beside(write, goal)], source.beside(goal, write)
    if source.line_of(goal) < source.line_of(write):
        return
    if "backward" in code(moved[0]):
        yield _move_out_of_block(source, write, moved[0], goal)
        return
    yield _moving(source, _with_its_clearing(source, moved[0]), goal)


def _with_its_clearing(source: Source, step: Statement) -> list[Statement]:
    """The `zero_grad` and the scheduler's step right after an optimizer's step belong to it."""
    optimizer = stepped_by(step)
    if optimizer is None:
        return [step]
    belongs = re.compile(rf"{re.escape(optimizer)}\.zero_grad\(|\S*sched\S*\.step\(", re.IGNORECASE)
    siblings = source.siblings(step)
    following = siblings[siblings.index(step) + 1 :]
    return [step, *takewhile(lambda each: belongs.match(code(without_gap(each))), following)]


def _moving(source: Source, moved: list[Statement], goal: Statement) -> list[Change]:
    removals = [Change(source, each, is_removed=True) for each in moved]
    return [*removals, Change(source, goal, after=list(map(without_gap, moved)))]


def _move_out_of_block(
    source: Source, step: Statement, block: Statement, goal: Statement
) -> list[Change]:
    """A step under `if epoch % 10 == 0:` leaves its backward there, and takes the condition."""
    if not isinstance(block, cst.If) or source.parent(step) is not block.body:
        raise Unfit
    moved = _with_its_clearing(source, step)
    again = cst.If(block.test, cst.IndentedBlock(list(map(without_gap, moved))))
    return [
        *(Change(source, each, is_removed=True) for each in moved),
        Change(source, goal, after=[again]),
    ]


def move_before(sources: Sources, edit: Edit) -> Iterator[list[Change]]:
    """Move the line `at` to just before `others[0]`."""
    source, line, goal = scopes.in_one_function(sources, edit.at.chain, edit.others[0].chain)
    moved, goal = source.beside(line, goal), source.beside(goal, line)
    yield [
        Change(source, moved, is_removed=True),
        Change(source, goal, before=[without_gap(moved)]),
    ]


def remove(sources: Sources, edit: Edit) -> Iterator[list[Change]]:
    """Remove the call of `action` at `at`."""
    source, here = sources.at(edit.at)
    if sole(here) and syntax.calls(here, edit.action or ""):
        yield [Change(source, here, is_removed=True)]
