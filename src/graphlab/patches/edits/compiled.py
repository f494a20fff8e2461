"""Edits to the way in which a program uses `torch.compile`."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from graphlab.patches import scopes, syntax
from graphlab.patches.changes import Change, constant, without_gap
from graphlab.patches.source import Source, Sources, Unfit
from graphlab.patches.syntax import Statement, code, last_name, parts, sole
from graphlab.trace.edits import LastLayerOutside, RunUncompiled, SwitchDonationOff
from graphlab.trace.places import Place

_IMPORT = "import torch._functorch.config"
_WHY = "# Set both before anything compiles. The tag keeps out cached kernels that still donate."
_ASSIGNED = """
torch._functorch.config.donated_buffer = False
torch.compiler.config.cache_key_tag = "no-donation"
"""
_BY_DEFAULT = """
# An assignment would not reach other threads, such as the one that runs a backward on a GPU.
torch._functorch.config._config["donated_buffer"].default = False
torch.compiler.config._config["cache_key_tag"].default = "no-donation"
"""
# What a Sequential of the same layers does as the compiled one did. `state_dict` has other keys.
_ALIKE = ("parameters", "zero_grad", "train", "eval")


def switch_donation_off(sources: Sources, edit: SwitchDonationOff) -> Iterator[list[Change]]:
    """Do so above `at`, the first compiled call."""
    source, here = sources.at(edit.at.chain[-1])
    if edit.has_own_tag:
        raise Unfit("The program's own cache_key_tag would let the donating kernels back in.")
    body = source.siblings(source.statements(source.tree)[0])
    goal = next(each for each in body if each in source.outwards(here))
    above = body[: body.index(goal)]
    imports = list(filter(_is_import, above))
    # Lines before torch's import may set the variables that it reads.
    of_torch = (each for each in imports if any(map(source.is_torch, parts(each, cst.Name))))
    first = next(of_torch, imports[-1] if imports else goal)
    goal = next(each for each in body[body.index(first) :] if each is goal or not _is_import(each))
    late = [Change(source, each, is_removed=True) for each in filter(_sets_donation, body)]
    earlier = (code(without_gap(each)).strip() for each in body[: body.index(goal)])
    is_imported = _IMPORT in earlier
    # A trial starts with nothing compiled, but a notebook's kernel does not.
    reset = "torch.compiler.reset()\n" * sources.in_kernel
    for settings in [_BY_DEFAULT] if edit.for_all_threads else [_ASSIGNED, _BY_DEFAULT]:
        text = f"{_IMPORT}\n\n{_WHY}{settings}{reset}"
        lines: list[Statement] = list(cst.parse_module(text).body)[is_imported:]
        if goal is body[0]:
            yield [Change(source, goal, before=lines), *late]
        else:
            yield [Change(source, body[body.index(goal) - 1], after=lines), *late]


def _sets_donation(statement: Statement) -> bool:
    return bool(sole(statement)) and "donated_buffer" in map(last_name, syntax.targets(statement))


def _is_import(statement: Statement) -> bool:
    return bool(parts(statement, cst.Import, cst.ImportFrom))


def run_uncompiled(sources: Sources, edit: RunUncompiled) -> Iterator[list[Change]]:
    """Other uses of the same line stay compiled, unless they turn out to need this too."""
    calls, backwards = edit.calls, edit.backwards
    parting = [_where_they_part(sources, *pair) for pair in zip(calls, backwards, strict=True)]
    block = syntax.statement('with torch.compiler.set_stance("force_eager"):\n    pass')
    for places in map(dict.fromkeys, (parting, map(sources.at, calls))):
        if not all(isinstance(here, cst.SimpleStatementLine) for _, here in places):
            continue
        changes = [
            Change(source, here, before=[wrapped], is_removed=True)
            for source, here in places
            for wrapped in [block.with_changes(body=cst.IndentedBlock([without_gap(here)]))]
        ]
        files = {source for source, _ in places}
        yield [*changes, *(change for file in files for change in scopes.importing_torch(file))]


def _where_they_part(sources: Sources, call: Place, other: Place) -> tuple[Source, Statement]:
    """The statement that leads to `call`, in the innermost function that also leads to `other`."""
    pairs = zip(call.chain[::-1], other.chain[::-1], strict=False)
    found = sources.at(call.chain[-1])
    for (source, here), (_, there) in (map(sources.at, pair) for pair in pairs):
        if there not in source.statements(source.scope(here)):
            break
        found = source, here
        if here is not there:
            break
    return found


def last_layer_outside(sources: Sources, edit: LastLayerOutside) -> Iterator[list[Change]]:
    """Leave `module` out of the compiled call `at`."""
    holder, _, name = (path := edit.module.path or "").rpartition(".")
    if name.isdigit() and holder == edit.module.root:
        yield from _compile_the_rest(*sources.at(edit.at), name)
        return
    called = syntax.last_word(path)
    places = (sources.at(line) for place in edit.inside for line in place.chain)
    found = {
        call: source
        for source, here in places
        for statement in source.statements(source.scope(here))
        for call in syntax.calls(statement, called)
    }
    if len(found) != 1:
        return
    ((call, source),) = found.items()
    # Torch gives up compiling a whole function if the graph breaks in one of its loops.
    if isinstance(source.around(call, cst.For, cst.While, cst.FunctionDef), cst.For | cst.While):
        return
    layer, node = code(call.func), call.func
    if name.isdigit() and not isinstance(call.func, cst.Subscript):
        if name == "0":
            return
        rest = code(call.with_changes(func=cst.parse_expression(f"{layer}[:{name}]")))
        node, text = call, f"torch.compiler.disable({layer}[{name}:])({rest})"
    else:
        text = f"torch.compiler.disable({layer})"
    change = Change(source, node, constant(cst.parse_expression(text)))
    yield [change, *scopes.importing_torch(source)]


def _compile_the_rest(source: Source, here: Statement, index: str) -> Iterator[list[Change]]:
    """`torch.compile(net)` becomes a Sequential of `torch.compile(net[:3])` and `net[3:]`."""
    called = {code(call.func) for call in parts(here, cst.Call)}
    for each in source.statements(source.tree, nested_scopes=True):
        line = sole(each)
        if not (isinstance(line, cst.Assign) and isinstance(call := line.value, cst.Call)):
            continue
        name = code(line.targets[0].target)
        is_compile = source.is_torch(call.func) and last_name(call.func) == "compile"
        if name not in called or not is_compile or not call.args:
            continue
        # `self.model` is also `trainer.model`.
        word = syntax.last_word(name)
        uses = [
            source.parent(node) for node in syntax.reads(source.tree) if last_name(node) == word
        ]
        if not all(isinstance(use, cst.Call) or last_name(use) in _ALIKE for use in uses):
            raise Unfit
        net = call.args[0].value
        rest = call.deep_replace(net, cst.parse_expression(f"{code(net)}[:{index}]"))
        text = f"torch.nn.Sequential({code(rest)}, {code(net)}[{index}:])"
        if isinstance(net, cst.Name | cst.Attribute):
            change = Change(source, call, constant(cst.parse_expression(text)))
            yield [change, *scopes.importing_torch(source)]
