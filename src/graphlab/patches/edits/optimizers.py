"""Edits that bring parameters to an optimizer, and an optimizer to its step."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import product, takewhile

import libcst as cst

from graphlab.patches import scopes, syntax
from graphlab.patches.changes import Change, constant, without_gap
from graphlab.patches.edits.backward import stepped_by
from graphlab.patches.edits.forward import wrap_in_parameter
from graphlab.patches.source import Source, Sources, Unfit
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
_GRADIENT_WORDS = ("grad", "clip_grad_norm_", "clip_grad_norm", "clip_grad_value_")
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
    for item, line in product(_ITEM.finditer(edit.parameter), edit.at.chain):
        attribute, key, more = item.groups()
        source, here = sources.at(line)
        values = [
            each.value
            for each in map(sole, source.statements(source.scope(here)))
            if isinstance(each, cst.Assign) and code(each.targets[0].target) == f"self.{attribute}"
        ]
        if len(values) != 1:
            continue
        (value,) = values
        is_single = isinstance(value, cst.List | cst.Tuple) and len(value.elements) == 1
        if is_single and attribute not in syntax.owners(source.tree, "append", "extend"):
            raise Unfit("A list of one is the usual way to keep a network out of parameters().")
        kind = ("Module" if more else "Parameter") + ("List" if key.isdigit() else "Dict")
        aliases = [name for name, full in source.imported.items() if full == "torch.nn"]
        nn = next((name for name in reversed(aliases) if is_read(name, source.tree)), None)
        args = (
            []
            if code(value) in ("[]", "{}")
            else [cst.Arg(syntax.bracketed(value) if isinstance(value, cst.Tuple) else value)]
        )
        registered = cst.Call(cst.parse_expression(f"{nn or 'torch.nn'}.{kind}"), args)
        imports = [] if nn else scopes.importing_torch(source)
        yield [Change(source, value, constant(registered)), *imports]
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
    """Step `optimizer` after the backward `at`, and after whatever may change its gradients."""
    source, here = sources.at(edit.at)
    name = scopes.expression_for(sources, edit.optimizer, edit.at.chain)
    if not name or not sole(here):
        return
    siblings = source.siblings(here)
    rest = list(
        takewhile(lambda each: not _ends_round(source, each), siblings[siblings.index(here) + 1 :])
    )
    words = set(map(syntax.last_word, (name, edit.optimizer)))
    for file, caller in map(sources.at, edit.at.chain):
        # A step that is written may only have been skipped, and a scaled loss needs its scaler.
        steps = (stepped_by(file, each) for each in file.statements(file.tree, nested_scopes=True))
        is_written = words & {syntax.last_word(each) for each in steps if each}
        if is_written or syntax.calls_under(file.scope(caller), "scale", "scale_loss"):
            return
        for each in file.statements(file.scope(caller)):
            # A helper or a loop may step it under another name.
            is_handed_on = any(
                syntax.last_name(node) in words and not isinstance(file.parent(node), cst.Attribute)
                for node in syntax.reads(each)
            )
            is_missed = _uses_gradients(each) and set(rest).isdisjoint(file.outwards(each))
            if file.line_of(each) > file.line_of(caller) and (is_handed_on or is_missed):
                return
    last = [here, *(each for each in rest if _uses_gradients(each) or _calls_helper(each))][-1]
    yield [Change(source, last, after=[syntax.statement(f"{name}.step()")])]


def _ends_round(source: Source, statement: Statement) -> bool:
    """A scheduler's step belongs after the optimizer's."""
    is_next = syntax.calls_under(statement, "zero_grad", "step") or syntax.has_backward(statement)
    return bool(is_next or source.exits(statement, statement))


def _uses_gradients(statement: Statement) -> bool:
    return any(syntax.last_name(node) in _GRADIENT_WORDS for node in syntax.reads(statement))


def _calls_helper(statement: Statement) -> bool:
    """A call that is there for its effect may clip, mask or average the gradients."""
    lines = (node for node in syntax.walk(statement) if isinstance(node, cst.Expr))
    calls = (line.value for line in lines if isinstance(line.value, cst.Call))
    return any(syntax.last_name(call.func) not in ("print", "append") for call in calls)
