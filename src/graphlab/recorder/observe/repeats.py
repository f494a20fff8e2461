"""A noted backward that repeats the last one of its line, in one function before and one after.

It gets no `Pass`, and is one entry of the routine. As soon as anything else is observed while it
runs, or it ends in another way, it is *started* after all, and takes the long way from there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from operator import attrgetter, is_, is_not
from types import FrameType
from typing import Any
from weakref import ref

from torch import Tensor

from graphlab.recorder.fast_path.noted_graph import NotedGraph
from graphlab.recorder.intercept.engine import BackwardCall
from graphlab.recorder.observe.backward import Backwards, Pass
from graphlab.recorder.observe.gradients import Feeds
from graphlab.recorder.observe.node_hooks import NodeHooks
from graphlab.recorder.observe.training.observer import Line, Reach
from graphlab.recorder.observe.training.values import is_all_zeros
from graphlab.recorder.state.nodes import start_of
from graphlab.recorder.state.storages import tick
from graphlab.recorder.torch_internals.autograd import in_transform
from graphlab.recorder.torch_internals.compiler import never_compile
from graphlab.trace.events import Backward
from graphlab.trace.light_events import Parameter
from graphlab.trace.places import Moment

_VARIABLE, _GRAD, _PARAMETER = map(attrgetter, ("variable", "grad", "parameter"))
_NONES = repeat(None)


@dataclass(slots=True, eq=False)
class Repeat:
    outputs: Sequence[Any]
    frame: FrameType | None
    line: Line
    reach: Reach
    graph: NotedGraph
    tensors: list[Tensor]  # of its leaves
    feeds: Feeds | None  # only if some of those have a gradient
    were_zeros: dict[Parameter, bool]  # for each of those
    started: Pass | None = None


class Repeats:
    def __init__(self, backwards: Backwards) -> None:
        self._backwards, self._training = backwards, backwards.training
        self._routine = backwards.training.ledger.routine

    def begin(self, call: BackwardCall, frame: FrameType | None) -> Repeat | None:
        """None, with nothing done, if it needs the long way."""
        backwards, training, outputs = self._backwards, self._training, call.outputs
        if (
            call.retain_graph
            or call.create_graph
            or call.inputs
            or not call.accumulate_grad
            or in_transform()
            or backwards.running
            or backwards.steps.thread.step
            or not self._routine.resume()
            or not training.finiteness.is_fine_so_far(outputs)
        ):
            return None
        line = training.routine_line(backwards.sites.here(frame)[0].place)
        if not (line and (reach := line.latest) and (root := start_of(outputs[0]))):
            return None
        graph = NotedGraph((root,))
        tensors = [*map(_VARIABLE, graph.accumulators)]
        if not (
            backwards.fast_path.can_drop(graph)
            and len(tensors) == len(reach.refs)
            and all(map(is_, map(ref.__call__, reach.refs), tensors))
        ):
            return None
        this = Repeat(outputs, frame, line, reach, graph, tensors, None, {})
        if any(map(is_not, map(_GRAD, tensors), _NONES)):
            this.feeds = feeds = Feeds(backwards.graph.leaves, reach.leaves)
            zeros = map(is_all_zeros, map(_GRAD, map(feeds.reached.get, feeds.filled)))
            this.were_zeros = dict(zip(map(_PARAMETER, feeds.filled), zeros, strict=True))
        return this

    @partial(never_compile, nor_callees=True)
    def open(self, this: Repeat) -> None:
        finiteness = self._training.finiteness
        finiteness.births.is_training, finiteness.rivals.running = True, this.reach.paths
        self._routine.start_backward = partial(self._start, this)

    @partial(never_compile, nor_callees=True)
    def close(self, this: Repeat) -> None:
        """Undo `open`, even if the recorder has stood aside."""
        self._routine.start_backward = None
        if this.started:
            self._backwards.close(this.started)
        else:
            self._training.close()

    def finish(self, this: Repeat, results: Any, error: BaseException | None) -> None:
        backwards, training, reach, feeds = self._backwards, self._training, this.reach, this.feeds
        loss, gradients = this.line.loss, [*map(_GRAD, this.tensors)]
        if (
            this.started
            or error is not None
            or any(map(is_, gradients, _NONES))
            or (feeds and not feeds.have_all_changed())
            or not self._routine.resume()
            or not training.finiteness.is_plainly_fine(loss, gradients, are_ordinary=True)
        ):
            return self._finish_in_full(this, results, error)
        backwards.graph.last_backward = time = tick()
        event, moment = Backward(time, loss.place, "backward"), Moment(time, loss.place, "backward")
        if feeds:
            feeds.finish(event, moment, backwards.watches, backwards.cuts)
        else:
            event.fed, alone = reach.nodes, (moment,)
            for leaf in reach.leaves:
                leaf.feeds = alone
        entry = (
            training.ledger.routine_backward,
            loss,
            reach.paths,
            reach.parameters,
            this.were_zeros,
        )
        self._routine.add(entry, time)
        backwards.fast_path.drop_round(this.graph, event, moment)
        training.after_routine(this.line, reach.parameters, len(this.graph.nodes))

    def _finish_in_full(self, this: Repeat, results: Any, error: BaseException | None) -> None:
        self._routine.settle()
        try:
            started = this.started or self._start(this)
        finally:
            if error is None:  # or else it has yet to be closed
                self.close(this)
        self._backwards.finish(started, results, error)

    def _start(self, this: Repeat) -> Pass:
        backwards, outputs, place = self._backwards, this.outputs, this.line.loss.place
        event, moment = Backward(0, place, "backward"), Moment(0, place, "backward")
        hooks = NodeHooks(backwards.guard, backwards.graph, backwards.watches, outputs, event)
        if (feeds := this.feeds) is None:
            feeds = Feeds(backwards.graph.leaves, ())
            feeds.add_without_gradients(this.reach.leaves, this.tensors)
        this.started = Pass(
            backwards.graph, hooks, outputs, event, moment, moment, feeds, this.frame, this.graph
        )
        backwards.start(this.started)
        return this.started
