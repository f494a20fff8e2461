"""What a cut leaves behind, in a round whose graph is not being copied.

A cut's sources say which leaves it keeps a gradient from. In a loop that repeats itself, what the
same line cut from in a copied round leads to the same leaves, and serves as the model.
"""

from __future__ import annotations

from collections.abc import Iterable

from graphlab.recorder.source.sites import Site
from graphlab.trace.graph import Node
from graphlab.trace.places import Moment


class StandIns:
    def __init__(self) -> None:
        self.models: dict[Site, Node] = {}
        self.waiting: list[tuple[set[Node], Node, Node]] = []  # a trail's sources, stand-in, model

    def add(self, sources: set[Node], model: Node, sequence: int) -> None:
        """Put among `sources` a stand-in for the noted node with this sequence number."""
        stand_in = Node(model.kind, sequence, 0, None, parents=(model,))
        sources.add(stand_in)
        self.waiting.append((sources, stand_in, model))

    def finish(self, backward: Moment) -> None:
        """The round has ended as those before it did."""
        while self.waiting:
            _, stand_in, model = self.waiting.pop()
            stand_in.first_run = model.first_run and backward

    def replace(self, copied: Iterable[Node]) -> None:
        """The round has been copied after all. A stand-in whose node has died keeps its place."""
        self.models.clear()
        real = {node.sequence: node for node in copied}
        while self.waiting:
            sources, stand_in, _ = self.waiting.pop()
            if stand_in in sources and stand_in.sequence in real:
                sources.remove(stand_in)
                sources.add(real[stand_in.sequence])
