"""Small questions about expressions and statements, and ways to build them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TypeVar

import libcst as cst

Statement = cst.SimpleStatementLine | cst.BaseCompoundStatement
Expression = cst.BaseExpression
Kind = TypeVar("Kind", bound=cst.CSTNode)

SPLITS = ("chunk", "split", "unbind")
# What gives a tensor that shares its memory with the one that it was called on.
_VIEWS = {
    *("data", "detach", "view", "view_as", "reshape", "flatten", "contiguous", "to", "float"),
    *("t", "T", "mT", "transpose", "permute", "squeeze", "unsqueeze", "expand", "expand_as"),
    *SPLITS,
    *("narrow", "select", "diagonal"),
}
_ATOMS = (cst.Name, cst.Attribute, cst.Call, cst.Subscript, cst.BaseNumber, cst.List)
_BLANK = cst.Module([])


def code(node: cst.CSTNode) -> str:
    return _BLANK.code_for_node(node)


def walk(top: cst.CSTNode, skipping: tuple[type, ...] = ()) -> Iterator[cst.CSTNode]:
    """`top` and all under it, in the order of the file, without entering the `skipping` kinds."""
    stack = [top]
    while stack:
        node = stack.pop()
        yield node
        if node is top or not isinstance(node, skipping):
            stack += reversed(node.children)


def parts(statement: cst.CSTNode, *kinds: type[Kind]) -> list[Kind]:
    """The parts of a statement that are of these kinds, apart from those in its indented block."""
    return [node for node in walk(statement, (cst.IndentedBlock,)) if isinstance(node, kinds)]


def sole(statement: cst.CSTNode) -> cst.CSTNode | None:
    """The assignment, expression or `return` that makes up a whole line."""
    is_sole = isinstance(statement, cst.SimpleStatementLine) and len(statement.body) == 1
    return statement.body[0] if is_sole else None  # type: ignore[attr-defined]


def last_name(node: cst.CSTNode) -> str:
    """`step` for `self.opt.step`, and `levels` for `levels[k]`."""
    while isinstance(node, cst.Subscript):
        node = node.value
    if isinstance(node, cst.Attribute):
        return node.attr.value
    return node.value if isinstance(node, cst.Name) else ""


def last_word(name: str) -> str:
    """`last_name` for a recorded name: `body` for `nets[1].body.2`."""
    words = re.findall(r"[^\W\d]\w*", re.sub(r"\[.*?\]", "", name))
    return words[-1] if words else ""


def calls(statement: cst.CSTNode, *names: str) -> list[cst.Call]:
    return [call for call in parts(statement, cst.Call) if last_name(call.func) in names]


def calls_under(top: cst.CSTNode, *names: str) -> list[cst.Call]:
    """As `calls`, and also in indented blocks."""
    return [n for n in walk(top) if isinstance(n, cst.Call) and last_name(n.func) in names]


def owners(top: cst.CSTNode, *methods: str) -> set[str]:
    """The last names of what these methods are called on, anywhere under `top`."""
    return {last_name(owner) for call in calls_under(top, *methods) if (owner := receiver(call))}


def has_backward(top: cst.CSTNode) -> bool:
    return any(map(receiver, calls_under(top, "backward", "manual_backward")))


def receiver(call: cst.Call) -> Expression | None:
    return call.func.value if isinstance(call.func, cst.Attribute) else None


def keyword(call: cst.Call, name: str) -> cst.Arg | None:
    return next((arg for arg in call.args if arg.keyword and arg.keyword.value == name), None)


def viewed(node: Expression) -> Expression:
    """`self.bank` for `self.bank.data[:4].t()`."""
    while True:
        inner = node.func if isinstance(node, cst.Call) else node
        is_view = isinstance(inner, cst.Attribute) and inner.attr.value in _VIEWS
        if is_view or isinstance(node, cst.Subscript):
            node = inner.value  # type: ignore[attr-defined]
        else:
            return node


def targets(statement: cst.CSTNode) -> list[Expression]:
    """What a statement assigns to, with tuples taken apart."""
    kinds = (cst.AssignTarget, cst.AugAssign, cst.AnnAssign, cst.For)
    found = [node.target for node in parts(statement, *kinds)]  # type: ignore[attr-defined]
    for target in found:
        if isinstance(target, cst.Tuple | cst.List):
            found += [element.value for element in target.elements]
    return [target for target in found if not isinstance(target, cst.Tuple | cst.List)]


def reads(top: cst.CSTNode) -> list[Expression]:
    """The variables and attributes that are read under `top`: `self.a` and `self` in `self.a`."""
    unread: set[cst.CSTNode] = set()
    found: list[Expression] = []
    for node in walk(top):
        if isinstance(node, cst.Assign | cst.For):
            unread.update(targets(node))
        elif isinstance(node, cst.Arg) and node.keyword:
            unread.add(node.keyword)
        elif isinstance(node, cst.Name | cst.Attribute):
            if isinstance(node, cst.Attribute):
                unread.add(node.attr)
            if node not in unread:
                found.append(node)
    return found


def is_read(name: str, *tops: cst.CSTNode) -> bool:
    return any(code(node) == name for top in tops for node in reads(top))


def is_assigned(name: str, top: cst.CSTNode) -> bool:
    """Whether `name` gets a new value anywhere under `top`, other than by `+=` or the like."""
    lines = (node for node in walk(top) if isinstance(node, cst.Assign | cst.AnnAssign))
    return any(name in map(code, targets(line)) for line in lines)


def bracketed(node: Expression) -> Expression:
    if isinstance(node, _ATOMS) or node.lpar:
        return node
    return node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


def with_method(node: Expression, method: str) -> cst.Call:
    return cst.Call(cst.Attribute(bracketed(node), cst.Name(method)))


def with_keyword(call: cst.Call, name: str, value: str | None) -> cst.Call:
    """`call` with one keyword argument set, or left out if `value` is None."""
    old, args = keyword(call, name), list(call.args)
    if old and value:
        args[args.index(old)] = old.with_changes(value=cst.parse_expression(value))
    elif old:
        if old is args[-1] and len(args) > 1:
            args[-2] = args[-2].with_changes(
                comma=old.comma, whitespace_after_arg=old.whitespace_after_arg
            )
        args.remove(old)
        if not args:
            return cst.Call(call.func, lpar=call.lpar, rpar=call.rpar)
    elif value:
        args += cst.ensure_type(cst.parse_expression(f"f({name}={value})"), cst.Call).args
    return call.with_changes(args=args)


def statement(text: str) -> Statement:
    return cst.parse_statement(text)
