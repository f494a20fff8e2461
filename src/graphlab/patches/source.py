"""The user's files as syntax trees that keep every comment, space and line end."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeVar

import libcst as cst
from libcst.metadata import MetadataWrapper, ParentNodeProvider, PositionProvider

from graphlab.patches.syntax import Statement, code, targets, walk
from graphlab.trace.places import Line

Read = Callable[[str], str]  # a file's text; OSError if the file may not be edited
Kind = TypeVar("Kind", bound=cst.CSTNode)
_USUAL_IMPORTS = {"torch": "torch", "nn": "torch.nn", "F": "torch.nn.functional", "np": "numpy"}


class Unfit(Exception):
    """An edit does not fit the code that it is about. It may say why."""


class Source:
    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self.tree = cst.parse_module(text)
        wrapper = MetadataWrapper(self.tree, unsafe_skip_copy=True)
        self._spans = wrapper.resolve(PositionProvider)
        self._parents = wrapper.resolve(ParentNodeProvider)
        self._statements = self.statements(self.tree, nested_scopes=True)

    def line_of(self, node: cst.CSTNode) -> int:
        return self._spans[node].start.line

    def last_line_of(self, node: cst.CSTNode) -> int:
        return self._spans[node].end.line

    def parent(self, node: cst.CSTNode) -> cst.CSTNode:
        return self._parents[node]

    def outwards(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """`node`, and then all that contain it."""
        yield node
        while node in self._parents:
            yield (node := self._parents[node])

    def around(self, node: cst.CSTNode, *kinds: type[Kind]) -> Kind | None:
        return next((each for each in self.outwards(node) if isinstance(each, kinds)), None)

    def scope(self, node: cst.CSTNode) -> cst.FunctionDef | cst.Module:
        return self.around(node, cst.FunctionDef) or self.tree

    def statement_at(self, line: int) -> Statement:
        """The innermost statement that covers a line."""
        covering = [
            each
            for each in self._statements
            if self.line_of(each) <= line <= self.last_line_of(each)
        ]
        if not covering:
            raise Unfit
        return covering[-1]

    def statements(self, top: cst.CSTNode, *, nested_scopes: bool = False) -> list[Statement]:
        """The statements under `top`, in the order of the file."""
        skipped = (cst.BaseExpression,) + (() if nested_scopes else (cst.FunctionDef, cst.ClassDef))
        return [
            node
            for node in walk(top, skipping=skipped)
            if isinstance(node, Statement) and node is not top and self._is_in_block(node)
        ]

    def siblings(self, statement: Statement) -> list[Statement]:
        block = self.parent(statement)
        assert isinstance(block, cst.IndentedBlock | cst.Module)
        return list(block.body)  # type: ignore[arg-type]

    def beside(self, node: cst.CSTNode, other: cst.CSTNode) -> Statement:
        """The largest statement around `node` that does not hold `other` too."""
        shared = set(self.outwards(other))
        own = [
            each for each in self.outwards(node) if each not in shared and self._is_in_block(each)
        ]
        if not own or not isinstance(own[-1], Statement):
            raise Unfit
        return own[-1]

    def exits(self, first: cst.CSTNode, last: cst.CSTNode) -> list[cst.CSTNode]:
        """Each statement by which the program may get to `first`, and then not past `last`."""
        lines, around = range(self.line_of(first), self.last_line_of(last) + 1), self.parent(first)
        found: list[cst.CSTNode] = []
        for node in walk(self.scope(around), (cst.BaseExpression, cst.FunctionDef, cst.ClassDef)):
            if isinstance(node, cst.Continue | cst.Break):
                found += [node] * (self._loop_left_by(node) in set(self.outwards(around)))
            elif isinstance(node, cst.Return | cst.Raise):
                found.append(node)
        return [node for node in found if self.line_of(node) in lines]

    @cached_property
    def imported(self) -> dict[str, str]:
        """What each imported name stands for: `torch.nn.functional` for `F`."""
        own = {code(each) for line in self._statements for each in targets(line)}
        own |= {node.name.value for node in walk(self.tree) if isinstance(node, cst.Param)}
        # A cell may rely on the imports of another, which are taken to be the usual ones.
        found = {name: full for name, full in _USUAL_IMPORTS.items() if name not in own}
        for node in walk(self.tree, (cst.BaseExpression,)):
            if isinstance(node, cst.Import):
                for alias in node.names:
                    top = alias.evaluated_name.partition(".")[0]
                    name = alias.evaluated_alias
                    found[name or top] = alias.evaluated_name if name else top
            elif isinstance(node, cst.ImportFrom) and not isinstance(node.names, cst.ImportStar):
                for alias in node.names:
                    full = f"{code(node.module) if node.module else ''}.{alias.evaluated_name}"
                    found[alias.evaluated_alias or alias.evaluated_name] = full
        return found

    def is_torch(self, node: cst.CSTNode | None) -> bool:
        """Whether an expression is torch or a name in it, under whatever alias."""
        while isinstance(node, cst.Attribute):
            node = node.value
        return self.imported.get(code(node) if node else "", "").partition(".")[0] == "torch"

    def unused(self, name: str) -> str:
        """A name for a new variable, which hides none of the program's own."""
        taken = {node.value for node in walk(self.tree) if isinstance(node, cst.Name)}
        while name in taken:
            name += "_"
        return name

    def _loop_left_by(self, jump: cst.CSTNode) -> cst.CSTNode | None:
        """The `else` of a loop is no part of it."""
        for node in self.outwards(jump):
            if (
                isinstance(loop := self._parents.get(node), cst.For | cst.While)
                and node is loop.body
            ):
                return loop
        return None

    def _is_in_block(self, node: cst.CSTNode) -> bool:
        return isinstance(self._parents.get(node), cst.IndentedBlock | cst.Module)


class Sources:
    """The files of one program, each parsed when it is first asked for."""

    def __init__(self, read: Read, in_kernel: bool) -> None:
        self.in_kernel = in_kernel  # they are cells, and the patch will run where they have run
        self._read = read
        self._parsed: dict[str, Source] = {}

    def at(self, line: Line) -> tuple[Source, Statement]:
        if line.file not in self._parsed:
            try:
                self._parsed[line.file] = Source(line.file, self._read(line.file))
            except (OSError, cst.ParserSyntaxError):
                raise Unfit from None
        source = self._parsed[line.file]
        return source, source.statement_at(line.line)
