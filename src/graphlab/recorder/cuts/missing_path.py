"""Gathering the evidence for a gradient that has no path."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import torch

from graphlab.recorder.cuts.trails import Cuts
from graphlab.recorder.source.names import Names
from graphlab.recorder.source.variables import Found
from graphlab.recorder.state.leaves import Leaves
from graphlab.recorder.state.nodes import Graph, live_nodes, start_of
from graphlab.recorder.state.tensors import graph_holder, tensors_in
from graphlab.trace import messages
from graphlab.trace.events import Failure
from graphlab.trace.graph import Node


def find_cuts(
    cuts: Cuts,
    graph: Graph,
    names: Names,
    failure: Failure,
    outputs: Sequence[Any],
    inputs: Sequence[Any],
    found: list[Found],
) -> None:
    """Fill in which tensor a "no path" error is about, and which cuts may be its cause."""
    if messages.blames_output(failure.message):
        loss = next((each for each in tensors_in(outputs) if not each.requires_grad), None)
        if loss is not None:
            names.name_subject(failure, loss, found)
            failure.cuts = cuts.behind_loss(loss, _trained_leaves(graph.leaves, found))
        return
    tensors = tensors_in(inputs)
    if frozen := [tensor for tensor in tensors if not tensor.requires_grad]:
        names.name_subject(failure, frozen[0], found)
        failure.cuts = cuts.behind_loss(frozen[0], set()) if cuts.trails(frozen[:1]) else ()
        return

    live = live_nodes(graph, map(start_of, outputs))
    reached = {*live, *(parent for node in live for parent in node.parents)}
    unused = [tensor for tensor in tensors if graph.node_of(tensor) not in reached]
    if index := re.search(r"at index (\d+)", failure.message):
        unused = tensors_in(inputs[int(index[1]) :][:1])
    if unused:
        names.name_subject(failure, unused[0], found)
        tags = filter(None, map(graph.tag_of, live.values()))
        trails = [*(trail for tag in tags for trail in tag.cuts), *cuts.trails(tensors_in(outputs))]
        wanted = {graph.node_of(unused[0])}
        if unused[0]._base is not None and not unused[0].is_leaf:
            # A cut knows a view only by its base.
            wanted.add(graph.node_of(graph_holder(unused[0])))
        failure.cuts = cuts.before_input(trails, {node for node in wanted if node is not None})


def _trained_leaves(leaves: Leaves, found: list[Found]) -> set[Node]:
    optimizers = (item.value for item in found if isinstance(item.value, torch.optim.Optimizer))
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    known = (leaves.known(tensor) for group in groups for tensor in group["params"])
    return {leaf.node for leaf in known if leaf is not None}
