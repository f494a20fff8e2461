"""A forward used a cast of a weight that was made before the weight was updated.

Autocast keeps each such cast until its outermost block ends. The cast saves no tensor, so torch
lets any number of backward calls run through it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from graphlab.remedies.networks import network_name
from graphlab.rules.shared.phrases import beat
from graphlab.rules.shared.rule import Rule
from graphlab.rules.shared.training import remember, warning
from graphlab.trace.events import Backward, Op, Step
from graphlab.trace.findings import Beat, Finding
from graphlab.trace.graph import LEAF, Buffer, Node, Write
from graphlab.trace.light_events import RunEnded
from graphlab.trace.places import Moment, Place
from graphlab.wording import counted


@dataclass
class _Stale:
    cast: Node
    write: Write
    backward: Moment
    leaves: list[Node]
    calls: int = 0


class StaleWeights(Rule):
    kind = "stale-weights"
    is_warning = True
    sign = "A forward used a cast of the weights from before they were updated"
    blames = "The `autocast` block around the step, or the line that made the cast"
    rules_out = "casts of the weights that miss a step"

    def __init__(self) -> None:
        self._written: dict[Buffer | None, Write | None] = {}  # of each weight that has been cast
        self._stale: dict[object, _Stale] = {}

    def could_report(self) -> bool:
        return any(self._written.values()) and max(self.counts.calls_of.values(), default=0) > 2

    def on_recorded_op(self, event: Op | Step) -> None:
        for write in event.writes:
            if write.buffer in self._written:
                self._written[write.buffer] = write

    on_recorded_step = on_recorded_op

    def on_recorded_backward(self, event: Backward) -> None:
        stale: list[tuple[Node, Node, Write]] = []
        for cast in event.nodes:
            leaf = cast.parents[0] if cast.kind == "ToCopyBackward0" and cast.parents else None
            if leaf is None or leaf.kind != LEAF:
                continue
            if leaf.buffer not in self._written:
                remember(self._written, leaf.buffer, None)
            write = self._written[leaf.buffer]
            # Only a cast that has had its backward: any other is part of a forward that waited.
            if write and cast.first_run and cast.first_run.time < write.time:
                stale.append((cast, leaf, write))
        if stale and event.place:
            cast, _, write = min(stale, key=lambda each: each[0].time)
            backward = Moment(event.time, event.place, event.action)
            if event.place.key not in self._stale:
                leaves = [leaf for _, leaf, _ in stale]
                remember(self._stale, event.place.key, _Stale(cast, write, backward, leaves))
            self._stale[event.place.key].calls += 1

    def on_end(self, event: RunEnded) -> None:
        # A graph that is used again after a step has a finding of its own.
        for stale in () if self.timeline.findings else self._stale.values():
            if stale.calls > 1:
                self.report(self._warning(stale))

    def _warning(self, stale: _Stale) -> Finding:
        story = [
            beat("cast", stale.cast, "made a copy of the weights in another precision"),
            beat("updated", stale.write, "changed the weights, and not that copy"),
            beat("computed", stale.backward, "took its gradient at the old copy"),
        ]
        if block := next(self._autocasts_around(stale.write.place), None):
            story.insert(0, Beat("entered", block, None, "keeps its casts until it ends"))
            advice = (
                "Enter autocast anew in each round, around the forward and the loss alone. Leave"
                " the backward and the step outside it."
            )
        else:
            advice = (
                "Make the copy anew after each step, inside the forward. If autocast made it, end"
                " its outermost block before the step."
            )
        return warning(
            self.kind,
            block or stale.cast.place,
            f"In {counted(stale.calls, 'backward call')}, the forward had used a copy of"
            f" {network_name(stale.leaves)} from before the latest step.",
            ["So the loss does not see what the steps do."],
            story,
            [advice],
            count=stale.calls,
        )

    def _autocasts_around(self, place: Place | None) -> Iterator[Place]:
        """The blocks and decorators that a line runs under, from the outside in."""
        for depth, line in reversed([*enumerate(place.chain if place else ())]):
            assert place is not None
            source = self.timeline.sources.get(line.file, [])[: line.line]
            for number, code in reversed([*_headers(source)]):
                if code.startswith(("with ", "@")) and "autocast" in code:
                    text = source[number - 1].strip()
                    yield replace(place.from_caller(depth), line=number, text=text)


def _headers(source: list[str]) -> Iterator[tuple[int, str]]:
    """The lines that open a block around the last one, out to its function's decorators."""
    indent, is_above_def = float("inf"), False
    for number, text in reversed([*enumerate(source, 1)]):
        code, own = text.partition("#")[0].strip(), len(text) - len(text.lstrip())
        if not code or own > indent or code.startswith(")"):
            continue
        if is_above_def and not code.startswith("@"):
            return
        if is_above_def or own < indent:
            indent, is_above_def = own, code.startswith(("def ", "async def ", "@"))
            yield number, code
