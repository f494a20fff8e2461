"""Naming a node after the variable that its result is assigned to."""

from __future__ import annotations

from graphlab.recorder.source.sites import Site
from graphlab.trace.graph import Node


class Assignments:
    def __init__(self) -> None:
        self._latest: dict[object, Node] = {}  # the node that each statement named last

    def name(self, node: Node, site: Site) -> None:
        """Of all the operations in `y = model(x)`, the last one makes `y`."""
        if site.variable is not None:
            if earlier := self._latest.get(site.assignment):
                earlier.name = None
            node.name = site.variable
            self._latest[site.assignment] = node

    def end_round(self) -> None:
        self._latest.clear()
