"""What happened between a forward and the backward that could not use it."""

from __future__ import annotations

from dataclasses import dataclass

from graphlab.remedies.networks import Group, group_of
from graphlab.remedies.phrases import same_line
from graphlab.trace.events import Backward, Event, Op, Optimizer, Step
from graphlab.trace.graph import LEAF, Node, Write, ancestry
from graphlab.trace.places import Moment, Place


@dataclass
class Update:
    """An optimizer's step, or a line that writes to weights after a backward has reached them."""

    time: int
    place: Place | None
    leaves: set[Node]
    is_step: bool = True


class Situation:
    """`fault` is the node that `event` needed. `write` spoiled it, or else it was freed."""

    def __init__(
        self, fault: Node, write: Write | None, event: Backward, events: list[Event]
    ) -> None:
        self.fault, self.write, self.event = fault, write, event
        self.nodes = ancestry(event.roots)
        self.leaves = {node for node in event.nodes if node.kind == LEAF}
        self.backwards = [each for each in events if isinstance(each, Backward) and not each.nested]
        self.since = [each for each in events if fault.time <= each.time < event.time]
        self.updates = self._updates(self.since)
        self.stepped = {leaf for update in self.updates for leaf in update.leaves}

        first_run = (
            fault.first_run if fault.first_run and fault.first_run.time < event.time else None
        )
        self.earlier: Moment | None = fault.freed if write is None else first_run
        if write is not None:
            before = (each for each in self.backwards if fault.time < each.time < write.time)
            self.earlier = next(reversed(list(before)), first_run)

    @property
    def is_loop(self) -> bool:
        """Whether this very line has run backward through a part of this graph before."""
        runs = (self.earlier, self.fault.first_run)
        times = range(self.fault.time, self.event.time)
        return any(
            run and run.time in times and same_line(run.place, self.event.place) for run in runs
        )

    @property
    def earlier_call(self) -> Backward | None:
        """The earlier backward with its graph, unless its round was only noted."""
        time = self.earlier and self.earlier.time
        return next((each for each in self.backwards if each.time == time), None)

    def has_run(self, node: Node) -> bool:
        return node.first_run is not None and node.first_run.time < self.event.time

    def earlier_updates(self) -> list[Update]:
        """The updates that followed the earlier backward, before any other."""
        start = self.earlier.time if self.earlier else 0
        end = min(
            (each.time for each in self.backwards if each.time > start), default=self.event.time
        )
        return [update for update in self.updates if start < update.time < end]

    def is_update(self, write: Write) -> bool:
        return write.via == "optimizer" or any(
            same_line(update.place, write.place) for update in self.updates
        )

    def waiting(self) -> list[Optimizer]:
        """The optimizers that this backward is most likely there for: those with no step yet.

        One whose gradients were cleared counts for more than one that still holds some.
        """
        reached = [
            each for each in self.event.optimizers if not self.leaves.isdisjoint(each.leaves)
        ]
        cleared = [each for each in reached if each.is_cleared]
        return [each for each in cleared or reached if not self._has_stepped(each)]

    def is_held(self, leaf: Node) -> bool:
        return any(leaf in optimizer.leaves for optimizer in self.event.optimizers)

    def group(self, leaves: set[Node]) -> Group:
        held = (leaf for optimizer in self.event.optimizers for leaf in optimizer.leaves)
        # An idle namesake is an older `model`, left in a global that an argument now hides.
        names = {leaf.name for leaf in leaves}
        others = (leaf for leaf in held if leaf.name not in names)
        return group_of(leaves, {*self.leaves, *self.stepped, *others})

    def _has_stepped(self, optimizer: Optimizer) -> bool:
        own = set(optimizer.leaves)
        return any(
            each.leaves == own if each.is_step else each.leaves <= own for each in self.updates
        )

    def _is_trained(self, leaf: Node) -> bool:
        """Where there are optimizers, a network that none of them holds is only a copy."""
        return self.is_held(leaf) or not self.event.optimizers

    def _updates(self, events: list[Event]) -> list[Update]:
        by_buffer = {leaf.buffer: leaf for leaf in self.leaves}
        fed: set[Node] = set()
        updates: dict[object, Update] = {}
        turn = 0
        for event in events:
            if isinstance(event, Backward):
                fed.update(event.fed or event.nodes)
                by_buffer |= {leaf.buffer: leaf for leaf in event.fed}
                turn += 1
            elif isinstance(event, Step) and event.gradients:
                updates[event] = Update(event.time, event.place, self._held_with(event))
            elif isinstance(event, Op) and event.writes:
                written = {by_buffer.get(w.buffer) for w in event.writes if w.via != "optimizer"}
                if leaves := set(filter(self._is_trained, fed & written)):
                    update = Update(event.time, event.place, set(), is_step=False)
                    key = turn, event.place and event.place.key
                    updates.setdefault(key, update).leaves |= leaves
        # A step may still be running, or have left the timeline, and the weights know of it.
        known = {leaf for update in updates.values() for leaf in update.leaves}
        for write in self.event.failure.updates if self.event.failure else ():
            leaf = by_buffer.get(write.buffer)
            if (
                write.via == "optimizer"
                and self.fault.time < write.time
                and leaf
                and leaf not in known
            ):
                line = write.place and write.place.key
                updates.setdefault(line, Update(write.time, write.place, set())).leaves.add(leaf)
        return sorted(updates.values(), key=lambda update: update.time)

    def _held_with(self, step: Step) -> set[Node]:
        """All the leaves of a step's optimizer, with or without a gradient."""
        leaves = {gradient.leaf for gradient in step.gradients}
        owners = [each for each in self.event.optimizers if leaves.issubset(each.leaves)]
        named = [each for each in owners if each.name == step.name] or owners
        return set(min(named, key=lambda each: len(each.leaves)).leaves) if named else leaves
