"""Changes to syntax trees, and the text that results from several at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import libcst as cst

from graphlab.patches.source import Source
from graphlab.patches.syntax import Statement


@dataclass
class Change:
    """What happens to one node. Only a statement can get neighbours or be removed."""

    source: Source
    node: cst.CSTNode
    becomes: Callable[[Any], cst.CSTNode] | None = None  # gets it with its parts changed already
    before: Sequence[Statement] = ()
    after: Sequence[Statement] = ()
    is_removed: bool = False


def constant(node: cst.CSTNode) -> Callable[[Any], cst.CSTNode]:
    """For a node that becomes `node`, whatever it was."""
    return lambda _: node


def rewritten(changes: Iterable[Change]) -> dict[str, str]:
    """The new text of each file that `changes` really alter."""
    by_source: dict[Source, list[Change]] = defaultdict(list)
    for change in changes:
        by_source[change.source].append(change)
    texts = {source: source.tree.visit(_Rewriter(own)).code for source, own in by_source.items()}
    return {source.file: text for source, text in texts.items() if text != source.tree.code}


def changed(statement: Statement, changes: Iterable[Change]) -> Statement:
    """A statement with some of its parts changed, to put somewhere else."""
    return statement.visit(_Rewriter(changes))  # type: ignore[return-value]


def without_gap(statement: Statement) -> Statement:
    """A statement takes its comments along when it moves, but not the blank lines above it."""
    comments = [line for line in statement.leading_lines if line.comment]
    return statement.with_changes(leading_lines=comments)


class _Rewriter(cst.CSTTransformer):
    def __init__(self, changes: Iterable[Change]) -> None:
        self._changes: dict[cst.CSTNode, list[Change]] = defaultdict(list)
        for change in changes:
            self._changes[change.node].append(change)

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if isinstance(original_node, cst.IndentedBlock | cst.Module):
            body = self._body(original_node.body, updated_node.body)
            updated_node = updated_node.with_changes(body=body)
        for change in self._changes.get(original_node, ()):
            if change.becomes:
                updated_node = change.becomes(updated_node)
        return updated_node

    def _body(self, old: Sequence[Any], new: Sequence[Statement]) -> list[Statement]:
        body: list[Statement] = []
        gap: list[cst.EmptyLine] = []  # the blank lines of a paragraph stay at its top
        for original, statement in zip(old, new, strict=True):
            changes = self._changes.get(original, ())
            before = [each for change in changes for each in change.before]
            kept = [] if any(change.is_removed for change in changes) else [statement]
            if before or not kept:
                gap = [line for line in statement.leading_lines if not line.comment] or gap
                kept = [without_gap(each) for each in kept]
            group = [*before, *kept, *(each for change in changes for each in change.after)]
            if group:
                if all(line.comment for line in group[0].leading_lines):
                    group[0] = group[0].with_changes(leading_lines=[*gap, *group[0].leading_lines])
                gap = []
            body += group
        return body
