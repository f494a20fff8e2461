"""Edits to a call of `backward`, and to the `zero_grad` around it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import libcst as cst

from graphlab.patches import scopes, syntax
from graphlab.patches.changes import Change
from graphlab.patches.source import Source, Sources, Unfit
from graphlab.patches.syntax import Statement, code, parts, sole, with_keyword
from graphlab.trace.places import Place
from graphlab.trace.remedies import Edit


def backward_call(sources: Sources, place: Place) -> tuple[Source, Statement, cst.Call]:
    """`loss.backward()`, `autograd.grad(…)`, or a framework's `manual_backward(loss)`."""
    source, here = sources.at(place)
    for call in parts(here, cst.Call):
        name = syntax.last_name(call.func)
        if name == "grad" or name.endswith("backward"):
            return source, here, call
    raise Unfit


def retain(sources: Sources, edit: Edit) -> Iterator[list[Change]]:
    source, _, call = backward_call(sources, edit.at)
    yield [Change(source, call, partial(with_keyword, name="retain_graph", value="True"))]


def stop_retaining(sources: Sources, edit: Edit) -> Iterator[list[Change]]:
    """Drop a `retain_graph=True` that the other edits make needless; or leave it, if it is not."""
    source, _, call = backward_call(sources, edit.at)
    flag = syntax.keyword(call, "retain_graph")
    if flag and code(flag.value) == "True":
        yield [Change(source, call, partial(with_keyword, name="retain_graph", value=None))]
    yield []


def aim(sources: Sources, edit: Edit) -> Iterator[list[Change]]:
    """Let the backward reach only `networks`, and the tensors in `names`."""
    source, here, call = backward_call(sources, edit.at)
    if syntax.last_name(call.func) == "grad":
        return
    for inputs in parameter_lists(sources, edit, source, here):
        yield [Change(source, call, partial(with_keyword, name="inputs", value=inputs))]


def parameter_lists(sources: Sources, edit: Edit, source: Source, here: Statement) -> Iterator[str]:
    """Ways to spell the tensors `names` together with the parameters of `networks`."""
    networks, tensors = (
        [scopes.expression_for(sources, name, edit.at.chain) for name in names]
        for names in (edit.networks, edit.names)
    )
    if (networks or tensors) and all(networks + tensors):
        items = [*(f"*{each}.parameters()" for each in networks), *map(str, tensors)]
        is_one_network = len(networks) == 1 and not tensors
        listed = items[0][1:] if is_one_network else f"[{', '.join(items)}]"
        yield f"list({listed})" if is_one_network else listed
        yield f"[p for p in {listed} if p.requires_grad]"  # torch refuses frozen ones
    below = (
        each for each in scopes.later(source, here) if source.line_of(each) > source.line_of(here)
    )
    if optimizer := next(filter(None, map(stepped_by, below)), None):
        yield f'[p for group in {optimizer}.param_groups for p in group["params"]]'


def stepped_by(statement: Statement) -> str | None:
    """`opt` in `opt.step()` and in `scaler.step(opt)`."""
    for call in syntax.calls(statement, "step"):
        owner = syntax.receiver(call)
        if owner and "scaler" in code(owner).lower() and call.args:
            return code(call.args[0].value)
        if owner:
            return code(owner)
    return None


def zero_before(sources: Sources, edit: Edit) -> Iterator[list[Change]]:
    """Clear the gradients of the optimizers or modules in `networks`, just before `at`."""
    source, here = sources.at(edit.at)
    owners = [scopes.expression_for(sources, name, edit.at.chain) for name in edit.networks]
    if owners and all(owners):
        yield [Change(source, here, before=[_zero_grad(owner) for owner in owners])]


def zero_after(sources: Sources, edit: Edit) -> Iterator[list[Change]]:
    """Clear the gradients that the step at `at` has just applied."""
    source, here = sources.at(edit.at)
    if (optimizer := stepped_by(here)) and sole(here):
        yield [Change(source, here, after=[_zero_grad(optimizer)])]


def _zero_grad(owner: str | None) -> Statement:
    return syntax.statement(f"{owner}.zero_grad()")
