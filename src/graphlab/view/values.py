"""A recording's values as the explorer takes them, and each backward as a walk, node by node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphlab.trace.events import Backward
from graphlab.trace.graph import Node, Saved
from graphlab.trace.value_text import numbers_text, summary_text
from graphlab.trace.values import NodeRun, ValueLog, Values
from graphlab.view.payload import Item, Move, SavedEntry, ValuesEntry


class ValueTable:
    """Numbers each distinct entry, since one gradient is sent, received and added to a `.grad`."""

    def __init__(self, log: ValueLog) -> None:
        self.table: list[ValuesEntry] = []
        self._log = log
        self._numbers: dict[tuple[Values, Values], int] = {}

    def number(self, values: Values | None, other: Values | None = None) -> int | None:
        """`other` is shown beside `values`, which then has its differences from it marked."""
        if values is None:
            return None
        other = other or values
        if (values, other) not in self._numbers:
            write = numbers_text if values.numbers else summary_text
            parts = write(values, other)
            pairs = enumerate(zip(parts, write(other, values), strict=False))
            self._numbers[values, other] = len(self.table)
            self.table.append(
                {
                    "shape": values.shape,
                    "whole": bool(values.numbers),
                    "parts": parts,
                    "changed": [index for index, (mine, theirs) in pairs if mine != theirs],
                }
            )
        return self._numbers[values, other]

    def of_saved(self, node: Node, saved: Saved) -> SavedEntry:
        before, after = self._log.before_and_after(node, saved)
        return {"before": self.number(before, after), "after": self.number(after, before)}

    def walk(
        self,
        backward: Backward,
        items: Sequence[Item],
        item_of: Mapping[Node, int],
        copies_of: Mapping[Node, list[int]],
    ) -> list[Move]:
        """Each node that is drawn, in the order in which it ran. A leaf follows its last feeder."""
        values = self._log.backwards.get(backward)
        if values is None:
            return []
        turns: list[list[Move]] = []
        feeders: dict[Node, tuple[int, int]] = {}  # each parent's last turn, and its item there
        for run in values.runs:
            number = item_of.get(run.node)
            if number is None or items[number]["type"] != "node":
                continue
            sent = []
            inputs = items[number].get("inputs", ())
            for parent, gradient in zip(run.node.parents, run.sent, strict=False):
                if parent and (entry := self.number(gradient)) is not None:
                    drawn = (item_of.get(parent), *copies_of.get(parent, ()))
                    if (source := next((n for n in inputs if n in drawn), None)) is not None:
                        feeders[parent] = len(turns), source
                        sent.append((source, entry))
            turns.append([self._move(number, run, sent)])
        for change in values.grads:
            if change.leaf in feeders:
                turn, leaf = feeders[change.leaf]
                before = self.number(change.before, change.after)
                after = self.number(change.after, change.before)
                turns[turn].append({"item": leaf, "before": before, "after": after})
        return [move for turn in turns for move in turn]

    def _move(self, item: int, run: NodeRun, sent: list[tuple[int, int]]) -> Move:
        read = [
            self.number(values, self._log.before_and_after(run.node, saved)[0])
            for saved, values in zip(run.node.saved, run.read, strict=False)
        ]
        received = [self.number(values) for values in run.received]
        return {"item": item, "received": received, "read": read, "sent": sent}
