"""The edits that remedies are made of.

Each is a function that yields the ways in which it can be made, the most natural first. It yields
nothing, or raises `Unfit`, where the code has no place for it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import libcst as cst

from graphlab.patches.changes import Change, rewritten
from graphlab.patches.edits import (
    backward,
    compiled,
    copies,
    cuts,
    forward,
    history,
    optimizers,
    order,
    single_use,
    views,
    writes,
)
from graphlab.patches.source import Read, Sources, Unfit
from graphlab.trace.edits import KINDS, Edit, ReadClone, StopRetaining, SwitchOffInplace
from graphlab.trace.remedies import Remedy

_MAX_WAYS = 5
# These edit every line that may be the one.
_LINE_BY_LINE = (SwitchOffInplace, ReadClone)
# A piece of the user's code may not be valid where an edit would put it.
_MISFITS = (Unfit, cst.CSTValidationError, cst.ParserSyntaxError)
_MODULES = (
    *(backward, compiled, copies, cuts, forward, history, optimizers, order, single_use),
    *(views, writes),
)
# The function `out_of_place` makes an `OutOfPlace`.
EDITS: dict[type, Callable[[Sources, Edit], Iterator[list[Change]]]] = {
    kind: function
    for module in _MODULES
    for name, function in vars(module).items()
    for kind in KINDS
    if name.replace("_", "") == kind.__name__.lower()
}


@dataclass(eq=False)
class Way:
    """One way to make a remedy."""

    texts: dict[str, str]  # the new text of the files that it edits
    changes: list[Change]
    parts: list[list[Change]]  # groups of those changes, each of which it may do without

    def without(self, part: list[Change]) -> dict[str, str]:
        kept = [change for change in self.changes if not any(change is each for each in part)]
        return {change.source.file: change.source.tree.code for change in part} | rewritten(kept)


def patches_for(remedy: Remedy, read: Read, in_kernel: bool = False) -> Iterator[Way]:
    """Each way in which a remedy can be made. Raises `Unfit` if an edit says why there is none."""
    sources = Sources(read, in_kernel)
    ways = [_ways(sources, edit) for edit in remedy.edits]
    if not (ways and all(ways)):
        return
    seen: list[dict[str, str]] = [{}]
    # Trying every combination would take too many runs, so all edits move on to their next way.
    for index in range(max(map(len, ways))):
        chosen = [own[min(index, len(own) - 1)] for own in ways]
        texts, changes = {}, [change for own in chosen for change in own]
        with suppress(*_MISFITS):
            texts = rewritten(changes)
        if texts not in seen:
            seen.append(texts)
            parts = [part for each in map(_parts, remedy.edits, chosen) for part in each]
            yield Way(texts, changes, parts)


def _ways(sources: Sources, edit: Edit) -> list[list[Change]]:
    found: list[list[Change]] = []
    try:
        for way in islice(EDITS[type(edit)](sources, edit), _MAX_WAYS):
            found.append(way)
    except _MISFITS as misfit:
        if isinstance(misfit, Unfit) and misfit.args and not found:
            raise
    return found


def _parts(edit: Edit, changes: list[Change]) -> list[list[Change]]:
    """No trial shows that a graph is kept for nothing, or what a path that it missed would need."""
    if not changes or isinstance(edit, StopRetaining) or any(map(_is_beside_an_exit, changes)):
        return []
    if not isinstance(edit, _LINE_BY_LINE) or not all(change.becomes for change in changes):
        return [changes]
    by_line: dict[object, list[Change]] = {}
    for change in changes:
        line = change.source.around(change.node, cst.SimpleStatementLine)
        by_line.setdefault(line, []).append(change)
    return list(by_line.values())


def _is_beside_an_exit(change: Change) -> bool:
    source = change.source
    outer = islice(source.outwards(change.node), 1, None)
    blocks = (each for each in outer if isinstance(each, cst.For | cst.While | cst.FunctionDef))
    if (block := next(blocks, None)) is None:
        return False
    first, last = block.body.body[0], block.body.body[-1]
    jumps = (each for each in source.exits(first, last) if not isinstance(each, cst.Raise))
    return any(source.parent(each) is not last for each in jumps)
