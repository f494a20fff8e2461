"""Edits to the call that split a tensor into views."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import accumulate

import libcst as cst

from graphlab.patches import scopes, syntax
from graphlab.patches.changes import Change, constant
from graphlab.patches.edits.writes import written_in
from graphlab.patches.source import Source, Sources
from graphlab.patches.syntax import code, last_name
from graphlab.trace.edits import SplitIntoSlices


def split_into_slices(sources: Sources, edit: SplitIntoSlices) -> Iterator[list[Change]]:
    """Make the piece that `at` writes to a plain slice, which passes a write on to its whole."""
    source, here = sources.at(edit.at)
    for target in map(syntax.viewed, written_in(source, here)):
        made = scopes.definition(source, code(target), here)
        if isinstance(made, cst.For) and isinstance(made.iter, cst.Name | cst.Attribute):
            whole = code(made.iter)
            rows = cst.parse_expression(f"({whole}[row] for row in range(len({whole})))")
            yield [Change(source, made.iter, constant(rows))]
        for call in syntax.calls(made, *syntax.SPLITS) if made else ():
            if made and (slices := _as_slices(source, call, len(syntax.targets(made)))):
                yield [Change(source, call, constant(cst.parse_expression(slices)))]


def _as_slices(source: Source, call: cst.Call, count: int) -> str | None:
    """`x.tensor_split([2, 4], -1)` for `x.split(2, -1)`, if the sizes stand in the call."""
    whole, *given = [
        code(syntax.receiver(call) or call.func),
        *(code(arg.value) for arg in call.args),
    ]
    if source.is_torch(call.func) and given:
        whole = given.pop(0)
    if syntax.keyword(call, "dim") not in (None, *call.args[-1:]):
        return None
    kind = last_name(call.func)
    if kind == "unbind":
        return (
            f"({whole}.select({(*given, 0)[0]}, index) for index in range({count}))"
            if count > 1
            else None
        )
    try:
        sizes = ast.literal_eval(given[0])
    except (ValueError, IndexError):
        return None
    dim = "".join(f", dim={each}" for each in given[1:2])
    if kind == "chunk":
        return f"{whole}.tensor_split(2{dim})" if sizes == 2 else None  # more may differ in size
    sizes = [sizes] * count if isinstance(sizes, int) else sizes
    return f"{whole}.tensor_split({list(accumulate(sizes))[:-1]}{dim})" if count > 1 else None
