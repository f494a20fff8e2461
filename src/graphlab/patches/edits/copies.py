"""Edits that give a line its own copy of what another line overwrites."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from graphlab.patches import scopes, syntax
from graphlab.patches.changes import Change, constant
from graphlab.patches.edits.writes import spelled_out, written_in
from graphlab.patches.scopes import operands
from graphlab.patches.source import Source, Sources
from graphlab.patches.syntax import Expression, Statement, code, last_name, parts, sole
from graphlab.trace.edits import CallOnClones, ReadClone


def read_clone(sources: Sources, edit: ReadClone) -> Iterator[list[Change]]:
    """Clone the tensor called one of `tensors` where `at` reads it."""
    words = set(map(syntax.last_word, edit.tensors))
    if edit.write:
        source, here = sources.at(edit.write)
        for target in map(syntax.viewed, written_in(source, here)):
            origin = _origin(source, here, target)
            words |= {last_name(target), last_name(syntax.viewed(origin or target))}
    words -= {""}
    for line in edit.at.chain:
        if changes := _cloning(*sources.at(line), words):
            yield changes
    # The line may know the tensor by a name that nothing recorded.
    source, here = sources.at(edit.at)
    if shared := syntax.calls(here, "from_numpy", "as_tensor"):
        yield [Change(source, call, _cloned) for call in shared]
    unknown = sorted(operands(source, here), key=lambda each: not _is_argument(source, each))
    for word in dict.fromkeys(map(last_name, unknown)):
        if word not in words:
            yield _cloning(source, here, {word})


def _is_argument(source: Source, node: Expression) -> bool:
    return source.around(node, cst.Arg) is not None


def _origin(source: Source, here: Statement, node: Expression) -> Expression | None:
    """The expression that a local variable was last given."""
    made = scopes.definition(source, node.value, here) if isinstance(node, cst.Name) else None
    line = sole(made) if made else None
    return line.value if isinstance(line, cst.Assign) else None


def _cloning(source: Source, here: Statement, words: set[str]) -> list[Change]:
    found: dict[cst.CSTNode, None] = {}
    for node in operands(source, here):
        origin = _origin(source, here, node)
        if last_name(node) in words:
            found[node] = None
        elif origin and last_name(syntax.viewed(origin)) in words:
            # After `before = rows[t - 1]`, one clone there serves every use of `before`.
            is_single = (
                not isinstance(origin, cst.Call) or last_name(origin.func) not in syntax.SPLITS
            )
            found[origin if is_single else node] = None
    changes = [Change(source, node, _cloned) for node in found]
    for write in parts(here, cst.AugAssign):
        if isinstance(write.target, cst.Subscript) and last_name(write.target) in words:
            changes.append(Change(source, write, _reading_clone_of_target))
    return changes


def _cloned(node: Expression) -> cst.Call:
    return syntax.with_method(node, "clone")


def _reading_clone_of_target(node: cst.AugAssign) -> cst.Assign:
    """`a[0] *= b` saves the very values that it overwrites."""
    assign = spelled_out(node)
    return assign.with_changes(value=assign.value.with_changes(left=_cloned(node.target)))


def call_on_clones(sources: Sources, edit: CallOnClones) -> Iterator[list[Change]]:
    """Run the network that holds `module` once on clones of its `members`."""
    path = (edit.module and edit.module.path) or ""
    holders = [path.rsplit(".", depth)[0] for depth in range(path.count(".") + 1)]
    for depth, line in enumerate(edit.at.chain):
        source, here = sources.at(line)
        known = {scopes.expression_for(sources, name, edit.at.chain[depth:]) for name in holders}
        for call in parts(here, cst.Call):
            network = code(call.func)
            if network not in known or any(arg.keyword or arg.star for arg in call.args):
                continue
            given = ", ".join(code(arg.value) for arg in call.args)
            given = given if len(call.args) == 1 else f"({given})"
            copies = f"{{name: each.clone() for name, each in {network}.named_{edit.members}()}}"
            clones = source.unused("clones")
            new = cst.parse_expression(f"torch.func.functional_call({network}, {clones}, {given})")
            yield [
                Change(source, here, before=[syntax.statement(f"{clones} = {copies}")]),
                Change(source, call, constant(new)),
                *scopes.importing_torch(source),
            ]
