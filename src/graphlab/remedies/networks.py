"""Calling a set of leaves by the names of the networks that they make up."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import takewhile
from os.path import commonprefix

from graphlab.trace.edits import Aim
from graphlab.trace.graph import Node
from graphlab.trace.places import Place
from graphlab.wording import listed

# `model`, `.layers`, `[0]`, `['fc.weight']`
_PARTS = re.compile(r"\[(?:'[^']*'|[^\]]*)\]|[.\[]?[^.\[]*")


@dataclass
class Group:
    """Leaves that are trained together: whole modules where possible, and else single tensors."""

    leaves: set[Node]
    networks: tuple[str, ...]
    tensors: tuple[str, ...]
    is_named: bool  # every one of the leaves is covered by a name

    def label(self, otherwise: str) -> str:
        names = (*self.networks, *self.tensors)
        return listed(names) if self.is_named and 0 < len(names) <= 3 else otherwise

    def aim(self, backward: Place) -> Aim:
        """Let a backward reach these leaves and no others."""
        if not self.is_named:
            return Aim(backward)
        return Aim(backward, self.tensors, self.networks)


def network_name(leaves: Collection[Node]) -> str:
    """`agent.critic` for any of `agent.critic.0.weight`, `agent.critic.2.bias` and so on."""
    by_root: dict[str, list[list[str]]] = {}
    for parts in (_PARTS.findall(leaf.name) for leaf in leaves if leaf.name):
        root = "".join(takewhile(lambda part: not part.startswith("."), parts))
        by_root.setdefault(root, []).append(parts)
    names = ["".join(commonprefix(paths)) for paths in by_root.values()]  # noqa: RUF071, of lists
    if names and all(name.isdigit() for name in names):  # a Sequential that has no name
        return "the network"
    return listed(names) or ("a parameter" if len(leaves) == 1 else f"{len(leaves):,} parameters")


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
