"""What is kept of an optimizer's step while no graph that it could spoil has been copied."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphlab.recorder.state.leaves import Leaf
from graphlab.recorder.state.storages import counter_of, memory_of
from graphlab.trace.events import Gradient, Step
from graphlab.trace.graph import Write
from graphlab.trace.light_events import Optimizer
from graphlab.trace.places import Moment, Place


@dataclass(slots=True, eq=False)
class NotedStep:
    time: int
    place: Place | None
    optimizer: Optimizer
    leaves: Sequence[Leaf]
    has_gradient: Sequence[bool]
    feeds: Sequence[tuple[Moment, ...]]
    # The weights' versions, if a noted graph was waiting for its backward.
    before: Sequence[int] = ()
    after: Sequence[int] = ()

    def in_full(self) -> Step:
        """Its writes go on record too, so this must come before that graph is copied."""
        step = Step(self.time, self.place, self.optimizer.kind, self.optimizer.name)
        step.gradients = tuple(
            Gradient(leaf.node, feeds)
            for leaf, feeds, has in zip(self.leaves, self.feeds, self.has_gradient, strict=True)
            if has
        )
        for leaf, before, after in zip(self.leaves, self.before, self.after, strict=False):
            tensor = leaf.ref()
            if before != after and tensor is not None and (memory := memory_of(tensor)):
                moment = step.time, step.place, step.action
                write = Write(*moment, memory.buffer, before, after, "optimizer")
                memory.add_earlier(write, counter_of(tensor))
                step.writes += (write,)
        return step
