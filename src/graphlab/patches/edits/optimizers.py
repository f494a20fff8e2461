"""Edits that bring parameters to an optimizer, and an optimizer to its step."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from graphlab.patches import scopes, syntax
from graphlab.patches.changes import Change, constant, without_gap
from graphlab.patches.edits.backward import stepped_by
from graphlab.patches.edits.forward import wrap_in_parameter
from graphlab.patches.source import Sources
from graphlab.patches.syntax import Statement, code, is_read, sole
from graphlab.trace.edits import (
    AddStep,
    BuildLater,
    CastInside,
    RegisterContainer,
    StepInstead,
    WrapInParameter,
)

_CASTS = ("to", "cuda", "cpu", "type", "float", "double", "half", "bfloat16")
_ITEM = re.compile(r"(\w+)\[([^\]]+)\](\.|$)")  # as in `model.layers[0].weight`


def cast_inside(sources: Sources, edit: CastInside) -> Iterator[list[Change]]:
    """`nn.Parameter(a).to(device)` becomes `nn.Parameter(a.to(device))`.

    Arithmetic is left alone, since it may be meant to apply on each use.
    """
    line = sole(sources.at(edit.at)[1])
    value = line.value if isinstance(line, cst.Assign) else None
    while isinstance(value, cst.Call) and syntax.last_name(value.func) in _CASTS:
        value = syntax.receiver(value)
        if isinstance(value, cst.Call) and syntax.last_name(value.func) == "Parameter":
            yield from wrap_in_parameter(sources, WrapInParameter(edit.at))


def register_container(sources: Sources, edit: RegisterContainer) -> Iterator[list[Change]]:
    """Let the module register the list or dict that holds `parameter`, which `at` made."""
    item = _ITEM.search(edit.parameter)
    if item is None:
        return
    attribute, key, more = item.groups()
    kind = ("Module" if more else "Parameter") + ("List" if key.isdigit() else "Dict")
    for source, here in map(sources.at, edit.at.chain):
        lines = map(sole, source.statements(source.scope(here)))
        values = [
            line.value
            for line in lines
            if isinstance(line, cst.Assign) and code(line.targets[0].target) == f"self.{attribute}"
        ]
        if len(values) == 1:
            has_nn = is_read("nn", source.scope(here))
            name = cst.parse_expression(f"nn.{kind}" if has_nn else f"torch.nn.{kind}")
            args = [] if code(values[0]) in ("[]", "{}") else [cst.Arg(values[0])]
            change = Change(source, values[0], constant(cst.Call(name, args)))
            yield [change] if has_nn else [change, *scopes.importing_torch(source)]
            return


def build_later(sources: Sources, edit: BuildLater) -> Iterator[list[Change]]:
    """Build the optimizer at `at` below `layer`, with its groups and its schedulers."""
    source, built, goal = scopes.in_one_function(sources, edit.at.chain, edit.layer.chain)
    block, goal = source.siblings(built), source.beside(goal, built)
    if goal not in block[block.index(built) :] or source.exits(built, goal):
        return
    moved = [built]
    for each in reversed(block[: block.index(built)]):
        if syntax.calls(each, "parameters", "named_parameters") and _feeds([each], moved):
            moved.insert(0, each)
    for each in block[block.index(moved[0]) : block.index(goal)]:
        if each not in moved and _feeds(moved, [each]):
            moved.append(each)
        elif each not in moved and _feeds([each], moved) and block.index(each) > block.index(built):
            return  # It gives a new value to something that they read.
    if all(isinstance(sole(each), cst.Assign) for each in moved):
        lines = [without_gap(each) for each in block if each in moved]
        removals = [Change(source, each, is_removed=True) for each in moved]
        yield [*removals, Change(source, goal, after=lines)]


def _feeds(writers: list[Statement], readers: list[Statement]) -> bool:
    return any(is_read(code(name), *readers) for each in writers for name in syntax.targets(each))


def step_instead(sources: Sources, edit: StepInstead) -> Iterator[list[Change]]:
    """Let the line `at` step `optimizer`."""
    source, here = sources.at(edit.at)
    old = stepped_by(source, here)
    if new := scopes.expression_for(sources, edit.optimizer, edit.at.chain):
        named = (node for node in syntax.reads(here) if code(node) == old)
        yield [Change(source, node, constant(cst.parse_expression(new))) for node in named]


def add_step(sources: Sources, edit: AddStep) -> Iterator[list[Change]]:
    """Step `optimizer` after the backward `at`, and after any clipping."""
    source, here = sources.at(edit.at)
    name = scopes.expression_for(sources, edit.optimizer, edit.at.chain)
    # A scaled gradient needs its scaler, and a step that is written may only have been skipped.
    is_written = any(
        stepped_by(source, each) == name
        for each in source.statements(source.tree, nested_scopes=True)
    )
    if not name or is_written or not sole(here) or syntax.calls(here, "scale"):
        return
    block = source.siblings(here)
    clippings = syntax.calls_under(source.scope(here), "clip_grad_norm_", "clip_grad_value_")
    below = [each for each in block[block.index(here) :] if set(clippings) & set(syntax.walk(each))]
    if below or not clippings:
        yield [Change(source, (here, *below)[-1], after=[syntax.statement(f"{name}.step()")])]
