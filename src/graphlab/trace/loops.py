"""Numbering the calls of a loop in the forward, such as a recurrent cell that is unrolled.

The numbers are read off the operations afterwards, so they cost a running program nothing. That
rests on the recorder giving one `Place` object to each instruction: an operation that comes again
with the same one has really been run again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from graphlab.trace.events import Backward, Event, Look, Op
from graphlab.trace.findings import Finding
from graphlab.trace.graph import Node, ancestry, in_engine_order

LEAST_CALLS = 3  # a line that runs twice is rarely a loop, and needs no folding


@dataclass(slots=True, eq=False)
class Loop:
    calls: int


@dataclass(slots=True, eq=False)
class Call:
    """One time round a loop. The first is number 1."""

    loop: Loop
    number: int

    def __str__(self) -> str:
        return f"call {self.number:,} of {self.loop.calls:,}"

    def until(self, last: Call) -> str:
        return str(self) if self is last else f"calls {self.number:,}–{last.number:,}"


class _Run(NamedTuple):
    """The operations of one line, one time."""

    line: object  # equal for two runs of one line in one module
    position: tuple[int, ...]  # its callers' line numbers from the outside in, then its own
    ops: list[Op]


def calls_by_time(events: Iterable[tuple[int, Event]]) -> dict[int, Call]:
    """The call of each operation that ran in a loop, by its time, which its nodes share."""
    return {
        op.time: call
        for ops in _forwards(events)
        for call, runs in _numbered(ops)
        for run in runs
        for op in run.ops
    }


def name_the_call(finding: Finding, events: Iterable[tuple[int, Event]]) -> None:
    """Say in `finding` which call of a loop each line of its story ran in."""
    times = [beat.time for beat in finding.story if beat.time]
    calls: dict[int, Call] = {}
    for ops in _forwards(events):
        if any(ops[0].time <= time <= ops[-1].time for time in times):
            calls |= _calls_to_tell(ops)
    named = [(beat, calls[beat.time]) for beat in finding.story if beat.time in calls]
    for beat, call in named:
        beat.note += f", in {call}"
    if not named:
        return
    call = named[0][1]
    others = {calls.get(use.node.time) for use in finding.uses} - {call, None}
    numbers = [other.number for other in others if other]
    more = f", and in {len(numbers):,} more of its calls" if numbers else ""
    if len(numbers) == 1:
        more = f", and in call {numbers[0]:,} too"
    finding.notes = (f"The fault is in {call} of a loop{more}.", *finding.notes)


def _calls_to_tell(ops: list[Op]) -> dict[int, Call]:
    """A line that runs less often than the loop, as an outer loop's does, has its own count."""
    numbered = [(call, run) for call, runs in _numbered(ops) for run in runs]
    counts = Counter(run.line for _, run in numbered)
    so_far: Counter[object] = Counter()
    calls: dict[int, Call] = {}
    for call, run in numbered:
        so_far[run.line] += 1
        if LEAST_CALLS <= counts[run.line] < call.loop.calls - 1:
            call = Call(Loop(counts[run.line]), so_far[run.line])
        calls |= {each.time: call for op in run.ops for each in (op, *op.writes)}
    return calls


def _forwards(events: Iterable[tuple[int, Event]]) -> Iterator[list[Op]]:
    """The operations between one backward and the next, where none of them was dropped."""
    stretches: list[tuple[list[Op], bool]] = [([], False)]
    expected = 0
    for position, event in events:
        if position != expected:
            stretches.append(([], True))
        expected = position + 1
        if type(event) is Backward:
            stretches.append(([], False))
        elif type(event) is Op and event.place and (event.nodes or event.writes):
            stretches[-1][0].append(event)
        elif type(event) is Look:
            stretches.append((_operations_behind(event.roots), False))
    return (ops for ops, after_gap in stretches if ops and not (after_gap and _began_earlier(ops)))


def _operations_behind(roots: Iterable[Node]) -> list[Op]:
    made = [node for node in in_engine_order(ancestry(roots)) if node.place and node.parents]
    lasts = [next(nodes) for _, nodes in groupby(made, key=lambda node: node.time)]
    return [Op(node.time, node.place, node.kind, node.module, (node,)) for node in lasts[::-1]]


def _began_earlier(ops: list[Op]) -> bool:
    """Whether these build on calls of the same lines that were dropped, and cannot be counted."""
    places = {id(op.place) for op in ops}
    parents = (parent for op in ops for node in op.nodes for parent in node.parents if parent)
    return any(parent.time < ops[0].time and id(parent.place) in places for parent in parents)


def _numbered(ops: list[Op]) -> Iterator[tuple[Call, list[_Run]]]:
    runs = _runs_of_lines(ops)
    counts = Counter(run.line for run in runs)
    for start, end in _loop_spans(runs, counts):
        starts = _call_starts(runs[start:end], counts)
        calls = [runs[start + first : start + after] for first, after in pairwise(starts)]
        has_graph = any(op.nodes for run in calls[0] for op in run.ops)
        if has_graph and not _are_layers(calls):
            loop = Loop(len(calls))
            yield from ((Call(loop, number), call) for number, call in enumerate(calls, 1))


def _runs_of_lines(ops: list[Op]) -> list[_Run]:
    """Split `ops` wherever another line runs, or the same line runs again."""
    places = {id(op.place): op.place for op in ops if op.place}
    positions = {
        key: tuple(line.line for line in reversed((place, *place.callers)))
        for key, place in places.items()
    }
    return [
        _Run((id(run[-1].place), run[-1].module), position, run)
        for position, stretch in groupby(ops, key=lambda op: positions[id(op.place)])
        for run in _repeats(list(stretch))
    ]


def _repeats(ops: list[Op]) -> list[list[Op]]:
    """Cut one line's operations at its first or its last, whichever comes less often.

    Others may come twice in one run, as the two additions of a Transformer layer do.
    """
    if len(ops) == 1:
        return [ops]
    marks = [(id(op.place), op.module, op.action, bool(op.nodes)) for op in ops]
    at_first = [index for index, mark in enumerate(marks) if mark == marks[0]]
    after_last = [index + 1 for index, mark in enumerate(marks) if mark == marks[-1]]
    cuts = min([0, *after_last], [*at_first, len(ops)], key=len)
    return [ops[start:end] for start, end in pairwise(cuts)]


def _loop_spans(runs: list[_Run], counts: Counter[object]) -> list[list[int]]:
    """The stretches over which lines keep coming back. Nested loops make one."""
    ends = {run.line: index + 1 for index, run in enumerate(runs)}
    spans: list[list[int]] = []
    for index, run in enumerate(runs):
        if counts[run.line] >= LEAST_CALLS:
            if not spans or index >= spans[-1][1]:
                spans.append([index, index])
            spans[-1][1] = max(spans[-1][1], ends[run.line])
    return spans


def _call_starts(runs: list[_Run], counts: Counter[object]) -> list[int]:
    """A call starts at the loop's first regular line, or at those above it that only some run."""
    head = next(run for run in runs if counts[run.line] >= counts[runs[-1].line])
    heads = [index for index, run in enumerate(runs) if run.line == head.line]
    # In a statement of several lines, an upper line runs after a lower one.
    following = {run.line for run in runs[heads[-1] :]}
    starts = [0]
    for index in heads[1:]:
        while runs[index - 1].position < head.position and runs[index - 1].line not in following:
            index -= 1
        starts.append(index)
    return [*starts, len(runs)]


def _are_layers(calls: list[list[_Run]]) -> bool:
    """In a loop over a list of layers, their names tell the calls apart better than numbers."""
    first, second, third = (
        {op.module for run in call for op in run.ops} for call in calls[:LEAST_CALLS]
    )
    return bool(second - first - third and third - first - second)
