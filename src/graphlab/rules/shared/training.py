"""Naming losses, networks and optimizers, for the rules that hear light events."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Any, TypeVar

from graphlab.remedies.networks import Group, group_of, network_name
from graphlab.rules.shared.phrases import named
from graphlab.trace.findings import Beat, Finding
from graphlab.trace.light_events import Loss, Optimizer, Parameter
from graphlab.trace.places import Line, Place
from graphlab.trace.remedies import Remedy
from graphlab.trace.vitals import layer_name
from graphlab.wording import counted, listed

Key = TypeVar("Key")
_MAX_REMEMBERED = 4096
_LISTED = 3


def warning(
    kind: str,
    culprit: Place | None,
    headline: str,
    notes: Iterable[str],
    story: Iterable[Beat],
    advice: Iterable[str],
    parameters: Iterable[Parameter] = (),
    count: int = 1,
    remedies: Iterable[Remedy] = (),
    step: int | None = None,
) -> Finding:
    """A warning whose tensor, and whose mark in the explorer, is the first of `parameters`.

    Among the vitals it is marked in their layers, from `step` on.
    """
    ordered = in_order(parameters)
    node = ordered[0].node if ordered else None
    beats = tuple(story)
    return Finding(
        kind,
        named(node.name, node.shape) if node else None,
        saved=None,
        culprit=culprit,
        failed=None,
        headline=headline,
        notes=tuple(notes),
        story=beats,
        advice=tuple(advice),
        count=count,
        time=max((beat.time or 0 for beat in beats), default=0),
        node=node,
        remedies=tuple(remedies),
        step=step,
        layers=tuple(dict.fromkeys(map(layer_name, ordered))),
    )


def remember(table: dict[Key, Any], key: Key, value: Any) -> None:
    """Add to a table that forgets its oldest half when full, so that memory stays flat."""
    if len(table) >= _MAX_REMEMBERED and key not in table:
        for old in list(table)[: _MAX_REMEMBERED // 2]:
            del table[old]
    table[key] = value


def in_order(parameters: Iterable[Parameter]) -> list[Parameter]:
    return sorted(parameters, key=lambda each: (each.node.name is None, each.node.time))


def loss_name(loss: Loss) -> str:
    return loss.name or "the loss"


def optimizer_name(optimizer: Optimizer | None) -> str:
    if optimizer is None:
        return "the hand-written update"
    return optimizer.name or f"the {optimizer.kind} optimizer"


def network_of(parameters: Iterable[Parameter]) -> str:
    return network_name([each.node for each in in_order(parameters)])


def parts_name(parameters: Collection[Parameter], others: Collection[Parameter] = ()) -> str:
    """Like `network_of`, for some parameters of a network whose others are not meant."""
    siblings = {p.node for each in parameters for held in each.optimizers for p in held.parameters}
    group = group_of((each.node for each in parameters), siblings | {each.node for each in others})
    if (siblings or others) and (label := group.label("")):
        return label
    names = [each.node.name for each in in_order(parameters) if each.node.name]
    if names and len(parameters) > _LISTED:
        return f"{counted(len(parameters), 'parameter')} of {network_of(parameters)}"
    return listed(names) or network_of(parameters)


def group_among(parameters: Iterable[Parameter], known: Iterable[Parameter]) -> Group:
    return group_of((each.node for each in parameters), (each.node for each in known))


def made_at(parameters: Collection[Parameter], others: Iterable[Parameter]) -> Place | None:
    """The line that made `parameters`, rather than one in a helper that made `others` too."""
    place = next((each.made for each in in_order(parameters) if each.made), None)
    if place is None:
        return None
    shared = {line.key for each in others if each.made for line in each.made.chain}
    chain = place.chain
    at = next((index for index, line in enumerate(chain) if line.key not in shared), 0)
    while at + 1 < len(chain) and chain[at + 1].key not in shared and _hands_on(chain[at]):
        at += 1
    return place.from_caller(at)


def were_replaced(idle: Iterable[Parameter], strays: Collection[Parameter]) -> list[Parameter]:
    """Those of an optimizer's `idle` parameters in whose place the model now has `strays`."""
    names = {each.node.name for each in strays}
    shapes = {each.node.shape for each in strays}
    return [
        each
        for each in idle
        if strays
        and (each.node.module is None or each.node.name in names or each.node.shape in shapes)
    ]


def _hands_on(line: Line) -> bool:
    """Whether the caller gets what this line makes. A forward returns only a layer's output."""
    if re.match(r"return\b", line.text):
        return line.function not in ("forward", "__call__")
    return line.function in ("__init__", "<listcomp>", "<genexpr>")
