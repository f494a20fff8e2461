"""What tensors held. Only a recording with `values=True` has these.

They stand beside the other records and not in them, because recordings that overlap share those,
and one that did not ask for values must not get any.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from graphlab.trace.events import Backward, Event, Op
from graphlab.trace.graph import Node, Saved, Shape


@dataclass(frozen=True, slots=True)
class Values:
    """A small tensor's numbers, or a large one's summary. With neither, it could not be read.

    Numbers are text, since JSON has no NaN, and would round a large integer.
    """

    shape: Shape
    numbers: tuple[str, ...] = ()  # row by row
    low: str | None = None  # of the finite numbers, as `high` and `norm` are
    high: str | None = None
    norm: str | None = None
    nans: int = 0
    infinities: int = 0


@dataclass(slots=True, eq=False)
class SavedValues:
    saved: Saved
    as_saved: Values | None
    as_overwritten: Values | None = None  # just after the write, if that was observed


@dataclass(slots=True, eq=False)
class NodeRun:
    """One node's turn in a backward. None stands for no tensor."""

    node: Node
    received: tuple[Values | None, ...]  # a gradient for each output of its operation
    read: tuple[Values | None, ...]  # for each of `node.saved`
    sent: tuple[Values | None, ...] = ()  # to each of `node.parents`; empty if it raised


@dataclass(slots=True, eq=False)
class GradChange:
    """A leaf's `.grad` around one backward."""

    leaf: Node
    before: Values | None
    after: Values | None


@dataclass(slots=True, eq=False)
class BackwardValues:
    backward: Backward
    runs: tuple[NodeRun, ...] = ()  # in the order in which they began
    grads: tuple[GradChange, ...] = ()


@dataclass(slots=True)
class ValueLog:
    saved: dict[Saved, SavedValues] = field(default_factory=dict)
    backwards: dict[Backward, BackwardValues] = field(default_factory=dict)

    def keep_only(self, events: Iterable[Event]) -> None:
        """Let go of the values of all that a timeline has dropped."""
        graphs = [event for event in events if isinstance(event, Op | Backward)]
        saved = (each for event in graphs for node in event.nodes for each in node.saved)
        backwards = (event for event in graphs if isinstance(event, Backward))
        self.saved = {each: self.saved[each] for each in saved if each in self.saved}
        self.backwards = {
            each: self.backwards[each] for each in backwards if each in self.backwards
        }

    def before_and_after(self, node: Node, saved: Saved) -> tuple[Values | None, Values | None]:
        """What `node` saved and, if that changed, what it became."""
        known = self.saved.get(saved) or SavedValues(saved, None)
        if saved.change is None:
            return known.as_saved, None
        if known.as_overwritten and saved.change.write:
            return known.as_saved, known.as_overwritten
        later = (each for each in self.backwards.values() if each.backward.time > saved.change.time)
        runs = (run for each in later for run in each.runs if run.node is node)
        reads = (dict(zip(node.saved, run.read, strict=False)).get(saved) for run in runs)
        return known.as_saved, next(reads, None)
