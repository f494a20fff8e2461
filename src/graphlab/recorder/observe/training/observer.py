"""The way in for each backward, which bears on all that is observed of training."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any
from weakref import ref

from torch import Tensor

from graphlab.recorder.cuts.trails import Cuts
from graphlab.recorder.fast_path.policy import FastPath
from graphlab.recorder.guard import Guard
from graphlab.recorder.listeners import Listeners
from graphlab.recorder.observe.gradients import Feeds
from graphlab.recorder.observe.training.births import Births, may_compute
from graphlab.recorder.observe.training.chokes import Chokes
from graphlab.recorder.observe.training.compiled_steps import CompiledSteps
from graphlab.recorder.observe.training.eval_mode import EvalMode
from graphlab.recorder.observe.training.finiteness import Finiteness
from graphlab.recorder.observe.training.gradient_tools import GradientTools
from graphlab.recorder.observe.training.hand_work import is_stepped
from graphlab.recorder.observe.training.inspector import Inspector, Looks
from graphlab.recorder.observe.training.ledger import Ledger
from graphlab.recorder.observe.training.parameters import Registry
from graphlab.recorder.observe.training.paths import PathFinder, Survey, roots_of
from graphlab.recorder.observe.training.piles import Piles
from graphlab.recorder.observe.training.post_mortem import PostMortem
from graphlab.recorder.observe.training.replicas import Replicas
from graphlab.recorder.observe.training.rivals import Rivals
from graphlab.recorder.observe.training.sampler import Sampler
from graphlab.recorder.observe.training.unused_graphs import UnusedGraphs
from graphlab.recorder.observe.training.values import fetch_now, is_readable
from graphlab.recorder.source.losses import name_of_loss
from graphlab.recorder.source.names import Names
from graphlab.recorder.source.sites import Sites
from graphlab.recorder.state.leaves import Leaf
from graphlab.recorder.state.nodes import Graph
from graphlab.trace.events import Backward
from graphlab.trace.graph import Node
from graphlab.trace.light_events import (
    BackwardRan,
    FinitenessChanged,
    Loss,
    Parameters,
    Paths,
)
from graphlab.trace.places import Place

_PARAMETER, _REF, _NODE = map(attrgetter, ("parameter", "ref", "node"))
_NONE: Parameters = frozenset()
_MAX_LINES = 1000
_MAX_REACHES = 32  # of one line; a mixture of experts may have a new one in every round


@dataclass(slots=True)
class Reach:
    """What is worked out from the leaves that a backward reaches. A loop reaches them again."""

    leaves: Sequence[Leaf]
    parameters: Parameters
    paths: Paths | None = None
    refs: Sequence[ref[Tensor]] = ()  # none if a shard has a leaf's gradient
    nodes: tuple[Node, ...] = ()
    is_ordinary: bool = False  # plain tensors on the CPU, whose gradients have no history
    were_all_fed: bool = False
    were_all_updated: bool = False


@dataclass(slots=True)
class Line:
    loss: Loss
    paths: dict[Parameters, Paths] = field(default_factory=dict)
    latest: Reach | None = None
    looks: Looks = field(default_factory=Looks)


@dataclass(slots=True)
class Running:
    """One call of `backward` or `grad`, with those that reentrant checkpoints make inside it."""

    loss: Loss
    outputs: Sequence[Any]
    reach: Reach
    is_checked: bool  # for NaN and infinity
    fed: dict[Leaf, Tensor]  # with their gradients
    ran: BackwardRan | None = None  # None for `grad`
    bad_loss: FinitenessChanged | None = None


class Training:
    def __init__(
        self,
        guard: Guard,
        sites: Sites,
        names: Names,
        graph: Graph,
        cuts: Cuts,
        fast_path: FastPath,
        listeners: Listeners,
    ) -> None:
        self.registry = registry = Registry(sites, names, graph.leaves)
        self.sampler = Sampler(sites, registry, Chokes(guard, graph, fast_path), listeners)
        tools = GradientTools(sites, graph.leaves, registry, fast_path, listeners)
        self.ledger = Ledger(
            guard, fast_path, sites, graph.leaves, registry, self.sampler, tools, listeners
        )
        self.compiled_steps = CompiledSteps(registry, self.ledger, self.sampler)
        self.path_finder = PathFinder(names, graph, cuts, registry)
        self._inspector = Inspector(self.path_finder, fast_path)
        self._admission, self._sums = fast_path.admission, cuts.sums
        births = Births(guard, sites)
        post_mortem = PostMortem(names, graph, fast_path, registry, births)
        self.finiteness = Finiteness(
            births, Rivals(guard), post_mortem, self.sampler, cuts.operands, listeners
        )
        self.piles = Piles(graph, fast_path, listeners)
        self.unused_graphs = UnusedGraphs(names, graph, fast_path, listeners)
        self.eval_mode = EvalMode(sites, names, cuts, registry, listeners)
        self.replicas = Replicas(names, graph.leaves, registry, listeners)
        self._ddp_wrappers = names.ddp_wrappers.entries
        self._leaves, self._scaled = graph.leaves, graph.scaled
        self._backwards = 0
        self._lines: dict[int, Line] = {}

    def before_backward(
        self, event: Backward, outputs: Sequence[Any], feeds: Feeds
    ) -> Running | None:
        leaves, parameter = [*feeds.reached], self.registry.parameter
        if event.nested:
            reached = frozenset(map(parameter, leaves))
            empty = reached.difference(map(parameter, feeds.filled))
            self.ledger.before_backward(None, reached, empty)
            return None
        if self.compiled_steps.entry:
            self.compiled_steps.catch_up()
        line = self._lines.get(id(event.place)) or self._new_line(event)
        line.loss.is_handled |= event.retain_graph
        reach = line.latest
        if reach is None or reach.leaves != leaves:
            reach = line.latest = self._reach(line, event, outputs, leaves)
        reached = empty = reach.parameters
        looks, known = line.looks, (len(self._admission.familiar), len(self._sums))
        looks.calls += 1
        may_look = looks.known != known or (looks.owed and event.roots)
        is_time = may_look and self._inspector.is_time(looks, known, bool(event.roots))
        if feeds.filled:
            empty = reached.difference(map(_PARAMETER, feeds.filled))
        ran = BackwardRan(0, event.place, "backward", line.loss, reach.paths, _NONE, _NONE)
        ran.is_routine = reach.were_all_updated  # for the steps that its hooks take
        self.ledger.before_backward(ran, reached, empty)
        for node, scaler in self._scaled if event.roots else ():
            if event.roots == (node,):
                self.ledger.tools.note_scaled(ran, scaler)
        running = self._begin(line.loss, outputs, reach)
        running.ran = ran
        if is_time:  # now that the loss's operands have come from their device
            self._inspector.look(line.loss, looks, outputs, reached)
        return running

    def after_backward(
        self, running: Running, event: Backward, fed: dict[Leaf, Tensor], is_in_a_step: bool
    ) -> None:
        reach, ran = running.reach, running.ran
        is_as_reached = len(fed) == len(reach.leaves) and not running.fed
        running.fed |= fed
        if event.nested or ran is None:
            return
        parameters = reach.parameters
        if not (is_as_reached and reach.were_all_fed):
            parameters = ran.fed.union(map(self.registry.parameter, running.fed))
            self.registry.watch([each for each in parameters if not each.was_fed])
            for parameter in parameters:
                parameter.was_fed = True
            reach.were_all_fed = is_as_reached
        # To drop a gradient that is not finite is no mistake.
        ran.was_read |= not self._end(running, reach.is_ordinary and is_as_reached) or is_in_a_step
        if not reach.were_all_updated:
            reach.were_all_updated = all(each.was_updated for each in reach.parameters)
        ran.is_routine = reach.were_all_updated and parameters == reach.parameters
        self.ledger.after_backward(ran, parameters, event.time)
        self.piles.after_backward(running.loss, parameters, self.sampler.all_steps())
        if self.compiled_steps.entry:
            self.compiled_steps.get_ready()
        self._backwards += 1
        if self._backwards.bit_count() == 1:  # by the end of the run, the weights may be gone
            self.registry.find_updates()
        if (line := self._lines.get(id(event.place))) and line.looks.calls == line.looks.due:
            self._inspector.have_next_round_copied(line.looks)
        if self.eval_mode.switches.entries:
            self.eval_mode.after_backward(ran)
        if self._ddp_wrappers:
            self.replicas.after_backward(event)

    def routine_line(self, place: Place | None) -> Line | None:
        """Unless this backward could bring something new, though it reaches the same leaves."""
        line = self._lines.get(id(place))
        if line is None or line.latest is None:
            return None
        reach, looks = line.latest, line.looks
        if (
            not (reach.is_ordinary and reach.were_all_fed and reach.were_all_updated)
            or looks.known != (len(self._admission.familiar), len(self._sums))
            or looks.due == looks.calls + 1
            or (self._backwards + 1).bit_count() == 1
            or self.sampler.wanted
            or self.compiled_steps.entry
            or self.eval_mode.switches.entries
            or self._ddp_wrappers
        ):
            return None
        return line

    def after_routine(self, line: Line, fed: Parameters, nodes: int) -> None:
        line.looks.calls += 1
        self._backwards += 1
        self.unused_graphs.after_backward(nodes)
        self.piles.after_backward(line.loss, fed, self.sampler.all_steps())

    def before_grad(
        self, event: Backward, outputs: Sequence[Any], inputs: Sequence[Any]
    ) -> Running | None:
        """Gradients that `grad` returns are the program's to use, and may never train anything."""
        leaves = [self._leaves.known(each) for each in inputs]
        parameters = [self.registry.parameter(leaf) for leaf in leaves if leaf is not None]
        for parameter in parameters:
            parameter.was_read = True
        if event.create_graph or event.nested or not parameters:
            return None
        has_weights = any(each.is_weight for each in parameters)
        if not has_weights and (self.ledger.latest or self.registry.has_optimizers()):
            return None  # they are inputs, as for an adversarial example
        line = self._lines.get(id(event.place)) or self._new_line(event)
        return self._begin(line.loss, outputs if has_weights else (), Reach((), _NONE))

    def after_grad(self, running: Running, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        returned = []
        for tensor, result in zip(inputs, results, strict=True):
            if (leaf := self._leaves.known(tensor)) is not None and result is not None:
                returned.append((self.registry.parameter(leaf), tensor))
                if is_readable(result):
                    running.fed[leaf] = result
        self.ledger.returned(running.loss, returned)
        for leaf, result in running.fed.items():
            parameter, tensor = self.registry.parameter(leaf), leaf.ref()
            if tensor is not None and not is_stepped(parameter):
                self.sampler.gradient_read(parameter, tensor, result)
        self._end(running, are_ordinary=False)

    def clear(self) -> None:
        for table in (self._lines, self.registry, self.sampler):
            table.clear()

    def close(self) -> None:
        """The outermost backward has ended, perhaps with an error."""
        self.finiteness.births.is_training, self.finiteness.rivals.running = False, None
        if self.sampler.looking:
            self.sampler.after_backward()
        self.ledger.running = None

    def review(self) -> None:
        """Tell whatever is still untold, before the rules sum up."""
        self.compiled_steps.finish()
        self.ledger.catch_up()
        self.finiteness.catch_up()
        fetch_now(self.sampler.numbers())
        self.sampler.tell()
        self.sampler.measure_next(is_afresh=True)  # another cell may train in another way
        self.registry.review()
        self.replicas.review()
        self.unused_graphs.review()

    def _begin(self, loss: Loss, outputs: Sequence[Any], reach: Reach) -> Running:
        finiteness = self.finiteness
        running = Running(loss, outputs, reach, bool(outputs) and may_compute(outputs[0]), {})
        if running.is_checked:
            finiteness.births.is_training, finiteness.rivals.running = True, reach.paths
            running.bad_loss = finiteness.before_backward(loss, outputs)
            if self.sampler.wanted:
                self.sampler.before_backward(reach.parameters, outputs)
        return running

    def _end(self, running: Running, are_ordinary: bool) -> bool:
        """False if a NaN or an infinity is known to have arrived."""
        loss, finiteness = running.loss, self.finiteness
        if not running.is_checked or (
            not running.bad_loss
            and finiteness.is_plainly_fine(loss, [*running.fed.values()], are_ordinary)
        ):
            return True
        event = running.bad_loss or FinitenessChanged(0, loss.place, "backward", loss)
        gradients = {self.registry.parameter(leaf): each for leaf, each in running.fed.items()}
        return finiteness.after_backward(event, running.outputs, gradients)

    def _new_line(self, event: Backward) -> Line:
        if len(self._lines) >= _MAX_LINES:
            self._lines.clear()
        loss = Loss(event.place, name_of_loss(event.place, event.action))
        return self._lines.setdefault(id(event.place), Line(loss))

    def _reach(
        self, line: Line, event: Backward, outputs: Sequence[Any], leaves: Sequence[Leaf]
    ) -> Reach:
        reach = Reach(leaves, frozenset(map(self.registry.parameter, leaves)))
        if all(leaf.keeper is leaf.ref for leaf in leaves):
            reach.refs, reach.nodes = [*map(_REF, leaves)], tuple(map(_NODE, leaves))
        tensors = [leaf.ref() for leaf in leaves]
        reach.is_ordinary = not event.create_graph and all(
            is_readable(each) and each.is_cpu for each in tensors
        )
        weights = frozenset([each for each in reach.parameters if each.is_weight])
        reach.paths = line.paths.get(weights)  # inputs that require grad come and go
        if reach.paths is None and len(line.paths) < _MAX_REACHES:
            self.registry.find_optimizers()
            latest = self.ledger.latest
            has_new_hook = self._leaves.hooked_at > (latest.time if latest else 0)
            line.loss.is_hooked |= has_new_hook or self.registry.is_hooked(weights)
            survey = Survey(roots_of(outputs), self.path_finder.graph, self.registry)
            self.registry.note_uses(survey.nodes)
            losses = [each for each in outputs if isinstance(each, Tensor)]
            paths = self.path_finder.paths(survey, event, losses, reach.parameters)
            reach.paths = line.paths[weights] = paths
            if event.retain_graph:
                self.finiteness.rivals.watch(survey.output_layers())
        return reach
