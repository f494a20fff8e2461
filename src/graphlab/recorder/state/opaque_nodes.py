"""Watching tensors that torch may have saved where Python cannot see them."""

from __future__ import annotations

from torch import Tensor

from graphlab.recorder.call import Call
from graphlab.recorder.state.nodes import Graph
from graphlab.recorder.state.tensors import base_of, tensors_in, version_of
from graphlab.recorder.torch_internals.autograd import AutogradNode
from graphlab.trace.graph import Node


def presume_saved(graph: Graph, node: Node, top: AutogradNode, call: Call, result: Tensor) -> None:
    """A node that hides what it saved may hold the call's inputs or its result."""
    is_assignment = call.action == "__setitem__"
    written = {id(tensor) for tensor, _ in call.targets}
    inputs = tensors_in(call.values[1:2] if is_assignment else call.values)
    candidates = [(each, version_of(each)) for each in inputs if id(each) not in written]
    for tensor, version in call.targets:
        # An input that is another view of the target was saved before the write.
        same = base_of(tensor)
        candidates = [(t, version if base_of(t) is same else v) for t, v in candidates]
    if not is_assignment:
        candidates.append((result, version_of(result)))
    fns = [top, *(parent for parent, _ in top.next_functions if parent is not None)]
    for tag in map(graph.tag_of, fns):
        if tag is not None and tag.node is node:
            graph.hold(tag, [graph.saves.presume(node, *candidate) for candidate in candidates])
