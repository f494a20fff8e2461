"""Edits that let a gradient through the line `at`, and leave its values as they are."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import libcst as cst

from graphlab.patches import scopes, syntax
from graphlab.patches.changes import Change, constant
from graphlab.patches.edits.forward import results_of
from graphlab.patches.edits.single_use import carrying
from graphlab.patches.source import Source, Sources, Unfit
from graphlab.patches.syntax import Statement, code, keyword, with_keyword
from graphlab.trace.edits import (
    CreateGraph,
    Edit,
    LeaveInference,
    NotReentrant,
    Rsample,
    Stack,
    Unwrap,
)


def create_graph(sources: Sources, edit: CreateGraph) -> Iterator[list[Change]]:
    """Also for that output's other derivatives and for their own, where they go on into a loss.

    They would else drop out of its gradient, with no error to show it.
    """
    source, first = _only_call(sources, edit, "grad")
    _, here = sources.at(edit.at)
    if not _lacks_graph(first):
        return
    statements = source.statements(source.scope(here))
    calls, slopes = [first], results_of(here)
    for each in filter(syntax.sole, statements):
        for call in filter(_lacks_graph, syntax.calls(each, "grad")):
            is_akin = _differentiated(call) & (slopes | _differentiated(first))
            if call is not first and is_akin and _reaches_a_loss(source, each, statements):
                calls.append(call)
                slopes |= results_of(each)
    yield [Change(source, call, _creating_graph) for call in calls]


def _lacks_graph(call: cst.Call) -> bool:
    """A variable is a choice that was made."""
    flag = keyword(call, "create_graph")
    return bool(call.args) and (flag is None or code(flag.value) == "False")


def _differentiated(call: cst.Call) -> set[str]:
    outputs = (keyword(call, "outputs") or call.args[0]).value
    return set(map(code, syntax.reads(outputs))) - {"self", "torch"}


def _reaches_a_loss(source: Source, line: Statement, statements: list[Statement]) -> bool:
    users = carrying(source, line, statements) if results_of(line) else [line]
    is_returned = any(syntax.parts(each, cst.Return) for each in users)
    return is_returned or any(map(syntax.has_backward, users))


def _creating_graph(call: cst.Call) -> cst.Call:
    return with_keyword(with_keyword(call, "create_graph", "True"), "retain_graph", None)


def not_reentrant(sources: Sources, edit: NotReentrant) -> Iterator[list[Change]]:
    source, call = _only_call(sources, edit, "checkpoint", "checkpoint_sequential")
    yield [Change(source, call, partial(with_keyword, name="use_reentrant", value="False"))]


def rsample(sources: Sources, edit: Rsample) -> Iterator[list[Change]]:
    source, call = _only_call(sources, edit, "sample")
    if isinstance(call.func, cst.Attribute):
        yield [Change(source, call.func.attr, constant(cst.Name("rsample")))]


def leave_inference(sources: Sources, edit: LeaveInference) -> Iterator[list[Change]]:
    """`inference_mode` is at `at`, or else decorates a function in which `inside` runs."""
    places = [sources.at(edit.at)]
    places += [(file, file.scope(here)) for file, here in map(sources.at, edit.inside.chain)]  # type: ignore[misc]
    for source, place in places:
        if isinstance(place, cst.Module):
            continue
        for call in syntax.calls(place, "inference_mode"):
            if isinstance(call.func, cst.Attribute) and not call.args:
                yield [Change(source, call.func.attr, constant(cst.Name("no_grad")))]
                return


def stack(sources: Sources, edit: Stack) -> Iterator[list[Change]]:
    """`torch.tensor` takes a tensor of one element for a number, whatever its shape."""
    source, call = _only_call(sources, edit, "tensor", "as_tensor")
    joined = _converted(f"torch.stack({code(call.args[0].value)}).flatten()", call)
    yield [Change(source, call, constant(joined)), *scopes.importing_torch(source)]


def unwrap(sources: Sources, edit: Unwrap) -> Iterator[list[Change]]:
    source, call = _only_call(sources, edit, "tensor", "Variable")
    tensor = code(syntax.bracketed(call.args[0].value))
    copy = ".clone()" * (syntax.last_name(call.func) == "tensor")
    value, line = _converted(tensor + copy, call), source.parent(call)
    here = source.parent(line)
    if isinstance(line, cst.Assign) and "\n" not in code(value):
        value = value.with_changes(lpar=[], rpar=[])
    if line is syntax.sole(here) and [code(value)] == list(map(code, syntax.targets(line))):
        yield [Change(source, here, is_removed=True)]  # It would read `loss = loss`.
    else:
        yield [Change(source, call, constant(value))]


def _converted(text: str, call: cst.Call) -> syntax.Expression:
    """With the dtype and the device that `call` asks for."""
    wanted = [
        f"{name}={code(arg.value)}" for name in ("device", "dtype") if (arg := keyword(call, name))
    ]
    return cst.parse_expression(f"{text}.to({', '.join(wanted)})" if wanted else text)


def _only_call(sources: Sources, edit: Edit, *names: str) -> tuple[Source, cst.Call]:
    source, here = sources.at(edit.at)
    aliases = (name for name, full in source.imported.items() if full.rpartition(".")[2] in names)
    found = syntax.calls(here, *names, *aliases)
    if len(found) != 1:
        raise Unfit
    return source, found[0]
