"""Gathering the evidence for an autograd error, while the graph that caused it is still there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from graphlab.recorder.call import Call
from graphlab.recorder.compiled import regions
from graphlab.recorder.cuts.missing_path import MissingPath
from graphlab.recorder.cuts.trails import Cuts
from graphlab.recorder.fast_path.policy import FastPath
from graphlab.recorder.source import frames
from graphlab.recorder.source.names import Names
from graphlab.recorder.source.sites import Sites
from graphlab.recorder.source.variables import Found
from graphlab.recorder.state.leaves import Leaf
from graphlab.recorder.state.nodes import Graph, live_nodes, start_of
from graphlab.recorder.state.saved_tensors import HIDDEN
from graphlab.recorder.state.storages import memory_of, tick
from graphlab.recorder.state.tensors import (
    base_of,
    is_refused_view,
    shape_of,
    tensors_in,
)
from graphlab.recorder.torch_internals import autograd, compiler
from graphlab.trace import messages
from graphlab.trace.credentials import masked
from graphlab.trace.events import Backward, Failure, Op, Optimizer
from graphlab.trace.graph import Node, Write, in_engine_order
from graphlab.trace.places import UNOBSERVED

_IN_PLACE_KINDS = ("leaf-in-place", "view-in-place")


@dataclass
class Errors:
    sites: Sites
    names: Names
    graph: Graph
    cuts: Cuts
    fast_path: FastPath
    after_the_fact: bool  # nothing was recorded, and only the live graph can tell
    _last: object = None

    def is_news(self, error: BaseException) -> bool:
        """Whether `error` is autograd's, and was not already met further in on its way out."""
        if not isinstance(error, RuntimeError) or error.args is self._last:
            return False
        return messages.kind_of(str(error)) is not None

    def in_call(self, error: BaseException, call: Call | None) -> None:
        """An operation raised. With no `call` it was not observed, and nor were its arguments."""
        if not self.is_news(error):
            return
        kind = messages.kind_of(str(error))
        if kind not in _IN_PLACE_KINDS and call is not None:
            return
        self.fast_path.interrupt()
        failure, found, _ = self._begin(error)
        inputs = tensors_in(call.values) if call else []
        if messages.blames_earlier_write(failure.message):
            self._find_view(failure, inputs, found)
        elif inputs:
            subject = base_of(inputs[0]) if kind == "leaf-in-place" else inputs[0]
            self.names.name_subject(failure, subject, found)
            if kind == "leaf-in-place" and subject.is_leaf:
                failure.leaf, failure.has_grad = (
                    self.graph.node_of(subject),
                    subject.grad is not None,
                )
            failure.operands = tuple(filter(None, map(self.graph.node_of, inputs[1:])))
        action, module = (call.action, self.names.locate(call.frame)[1]) if call else (None, None)
        self.fast_path.emit(Op(tick(), failure.place, action, module, failure=failure), error)

    def in_backward(
        self, error: BaseException, event: Backward, outputs: Sequence[Any], inputs: Sequence[Any]
    ) -> Failure:
        """A backward raised. `event.nodes` are the nodes that it set out to run."""
        failure, found, stack = self._begin(error)
        graph, kind = self.graph, messages.kind_of(failure.message)
        if kind == "view-in-place":
            self._find_view(failure, tensors_in(outputs), found)
            return failure
        if kind == "no-grad-path":
            MissingPath(self.cuts, graph, self.names, failure, found).examine(outputs, inputs)
            return failure
        live = live_nodes(graph, map(start_of, outputs))
        order = [node for node in in_engine_order(event.nodes) if node in live]
        for item in found:
            if isinstance(item.value, Tensor):
                graph.name_after(item.value, item.name)

        event.optimizers = self.optimizers(found)
        failure.updates = tuple(self._latest_writes(event))

        # A Python backward that raised has its own node among the frames.
        running = (frames.variables(frame).get("self") for frame in stack if _is_apply(frame))
        tag = next((graph.tag_of(fn) for fn in running if autograd.is_custom(fn)), None)
        custom = [tag.node] if tag is not None and tag.node in live else []
        if kind == "modified-in-place":
            graph.recheck({node: live[node] for node in order})
            self._find_stale(failure, custom + order)
        elif kind == "graph-freed":
            freed = (node for node in order if node.freed and (node.saved or node.opaque))
            node = next(iter(custom), None) or next(freed, None)
            # After the fact, this very backward may be what freed it.
            if custom or not (node and node.freed is UNOBSERVED and self.after_the_fact):
                failure.node = node
        elif custom:
            failure.node = custom[0]
            if failure.node.region and kind == "donated-buffer":
                function = compiler.function_of(live[failure.node])
                regions.compiled_graph(function, self.sites).update(function)
        return failure

    def optimizers(self, found: list[Found]) -> tuple[Optimizer, ...]:
        """Ask before a backward's gradients are booked, to learn how things stood at its start."""
        records = []
        for optimizer in {
            id(item.value): item.value for item in found if item.is_a(torch.optim.Optimizer)
        }.values():
            groups = vars(optimizer).get("param_groups", ())
            known = (self.graph.leaves.known(each) for group in groups for each in group["params"])
            if leaves := list(filter(None, known)):
                is_cleared = not any(leaf.feeds for leaf in leaves if _has_grad(leaf))
                name = self.names.optimizers.get(optimizer)
                records.append(Optimizer(name, tuple(leaf.node for leaf in leaves), is_cleared))
        return tuple(records)

    def _begin(self, error: BaseException) -> tuple[Failure, list[Found], list[FrameType]]:
        self._last = error.args  # the error itself would keep its frames' tensors alive
        positions = frames.positions_of(error)
        stack = [frame for frame, _ in positions]
        failure = Failure(masked(str(error)), self.sites.at(positions).place)
        return failure, self.names.search(stack), stack

    def _find_view(self, failure: Failure, tensors: list[Tensor], found: list[Found]) -> None:
        """The view that torch refused to use, and the first write since it was made."""
        view = next(filter(is_refused_view, tensors), None)
        if view is None:
            return
        self.names.name_subject(failure, view, found)
        memory = memory_of(view)
        failure.write = memory.split_write if memory else None

    def _latest_writes(self, event: Backward) -> Iterator[Write]:
        for node in event.nodes:
            leaf = self.graph.leaves.by_node.get(node)
            tensor = leaf.ref() if leaf else None
            memory = None if tensor is None else memory_of(tensor)
            if memory and (write := memory.latest_counted()):
                yield write

    def _find_stale(self, failure: Failure, order: list[Node]) -> None:
        """The first saved tensor, in the engine's order, that torch's message describes."""
        stale = messages.staleness(failure.message)
        if stale is None:
            return
        for node in order:
            watches = self.graph.watches_of(node)
            hidden = [watch.saved for watch in watches if watch.saved.slot == HIDDEN]
            # The message has today's shape, which `resize_` or `t_` may have changed.
            shapes = {w.saved: shape_of(t) for w in watches if (t := w.ref()) is not None}
            for saved in (*node.saved, *hidden):
                fits = stale.shape in (saved.shape, shapes.get(saved))
                is_stale = saved.change and not saved.change.silent
                if fits and is_stale and saved.version == stale.expected:
                    failure.node, failure.saved = node, saved
                    if saved not in node.saved:
                        node.saved += (saved,)
                    return


def _has_grad(leaf: Leaf) -> bool:
    tensor = leaf.ref()
    return tensor is not None and tensor.grad is not None


def _is_apply(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "torch.autograd.function"
