"""Calling a set of leaves by the names of the networks that they make up."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from graphlab.trace.graph import Node
from graphlab.trace.places import Place
from graphlab.trace.remedies import Edit


@dataclass
class Group:
    """Leaves that are trained together: whole modules where possible, and else single tensors."""

    leaves: set[Node]
    networks: tuple[str, ...]
    tensors: tuple[str, ...]
    is_named: bool  # every one of the leaves is covered by a name

    def label(self, otherwise: str) -> str:
        names = (*self.networks, *self.tensors)
        return " and ".join(names) if self.is_named and 0 < len(names) <= 3 else otherwise

    def aim(self, backward: Place) -> Edit:
        """Let a backward reach these leaves and no others."""
        if not self.is_named:
            return Edit("aim", backward)
        return Edit("aim", backward, self.tensors, self.networks)


def group_of(leaves: Iterable[Node], known: Iterable[Node]) -> Group:
    """Each leaf goes by the largest module that holds none of the other `known` leaves."""
    own = set(leaves)
    foreign = [leaf.name for leaf in known if leaf not in own and leaf.name]
    networks: dict[str, None] = {}
    tensors: list[str] = []
    for leaf in sorted(own, key=lambda each: each.time):
        holders = (
            path
            for path in _holders(leaf)
            if not any(name.startswith(f"{path}.") for name in foreign)
        )
        if network := next(holders, None):
            networks[network] = None
        elif leaf.name:
            tensors.append(leaf.name)
    return Group(own, tuple(networks), tuple(tensors), all(leaf.name for leaf in own))


def _holders(leaf: Node) -> list[str]:
    """`gan`, `gan.critic` and `gan.critic.2` for `gan.critic.2.weight`."""
    module = leaf.module
    if not (module and module.path):
        return []
    words = module.path.split(".")
    paths = [".".join(words[: count + 1]) for count in range(len(words))]
    return [path for path in paths if len(path) >= len(module.root or "")]
