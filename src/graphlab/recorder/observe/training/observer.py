"""The way in for each backward, which bears on all that is observed of training."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from graphlab.recorder.cuts.trails import Cuts
from graphlab.recorder.fast_path.policy import FastPath
from graphlab.recorder.guard import Guard
from graphlab.recorder.listeners import Listeners
from graphlab.recorder.observe.training.births import Births, may_compute
from graphlab.recorder.observe.training.finiteness import Finiteness
from graphlab.recorder.observe.training.ledger import Ledger
from graphlab.recorder.observe.training.parameters import Registry
from graphlab.recorder.observe.training.paths import PathFinder, Survey, roots_of
from graphlab.recorder.observe.training.piles import Piles
from graphlab.recorder.observe.training.post_mortem import PostMortem
from graphlab.recorder.observe.training.rivals import Rivals
from graphlab.recorder.observe.training.values import is_readable
from graphlab.recorder.source.names import Names
from graphlab.recorder.source.sites import Sites
from graphlab.recorder.state.leaves import Leaf
from graphlab.recorder.state.nodes import Graph
from graphlab.trace.events import Backward
from graphlab.trace.light_events import (
    BackwardRan,
    FinitenessChanged,
    Loss,
    Parameter,
    Parameters,
    Paths,
)

_MAX_LINES = 1000
_MAX_REACHES = 32  # of one line; a mixture of experts may have a new one in every round


@dataclass(slots=True)
class Running:
    """One call of `backward` or `grad`, with those that reentrant checkpoints make inside it."""

    loss: Loss
    outputs: Sequence[Any]
    paths: Paths | None
    gradients: dict[Parameter, Tensor]
    is_checked: bool  # for NaN and infinity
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
        self.ledger = Ledger(sites, graph.leaves, registry, listeners)
        self.path_finder = PathFinder(names, graph, cuts, registry)
        births = Births(guard, sites)
        post_mortem = PostMortem(names, graph, fast_path, registry, births)
        self.finiteness = Finiteness(births, Rivals(guard), post_mortem, listeners)
        self.piles = Piles(sites, graph, fast_path, listeners)
        self._lines: dict[int, tuple[Loss, dict[Parameters, Paths]]] = {}

    def before_backward(
        self, event: Backward, outputs: Sequence[Any], leaves: Sequence[Leaf]
    ) -> Running | None:
        """`leaves` are those whose `.grad` it may add to."""
        reached = frozenset([leaf.parameter or self.registry.parameter(leaf) for leaf in leaves])
        self.ledger.before_backward(reached)
        if event.nested:
            return None
        loss, known = self._lines.get(id(event.place)) or self._new_line(event)
        paths = known.get(reached) or self._find_paths(known, event, outputs, reached)
        return self._begin(loss, outputs, paths)

    def after_backward(
        self,
        running: Running,
        event: Backward,
        gradients: Sequence[tuple[Leaf, Tensor]],
        is_in_a_step: bool,
    ) -> None:
        for leaf, gradient in gradients:
            running.gradients[leaf.parameter or self.registry.parameter(leaf)] = gradient
        if event.nested:
            return
        fed = frozenset(running.gradients)
        if new := [each for each in fed if not each.was_fed]:
            self.registry.watch(new)
            for parameter in new:
                parameter.was_fed = True
        ran = BackwardRan(
            event.time, event.place, event.action, running.loss, running.paths, fed, fed
        )
        # To drop a gradient that is not finite is no mistake.
        ran.was_read = not self._end(running) or is_in_a_step
        self.ledger.after_backward(ran)
        self.piles.after_backward(running.loss, self.ledger.steps)

    def before_grad(
        self, event: Backward, outputs: Sequence[Any], inputs: Sequence[Any]
    ) -> Running | None:
        """Gradients that `grad` returns are the program's to use, so only their values matter."""
        for parameter in filter(None, map(self.registry.of_tensor, inputs)):
            parameter.was_read = True
        if event.create_graph or event.nested or not all(map(self.registry.is_weight, inputs)):
            return None
        return self._begin(
            (self._lines.get(id(event.place)) or self._new_line(event))[0], outputs, None
        )

    def after_grad(self, running: Running, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        for parameter, result in zip(map(self.registry.of_tensor, inputs), results, strict=True):
            if parameter is not None and is_readable(result):
                running.gradients[parameter] = result
        self._end(running)

    def close(self) -> None:
        """The outermost backward has ended, perhaps with an error."""
        self.finiteness.births.is_training, self.finiteness.rivals.running = False, None

    def review(self) -> None:
        """Tell whatever is still untold, before the rules sum up."""
        self.ledger.catch_up()
        self.finiteness.catch_up()
        self.registry.review()

    def _begin(self, loss: Loss, outputs: Sequence[Any], paths: Paths | None) -> Running:
        finiteness = self.finiteness
        running = Running(loss, outputs, paths, {}, bool(outputs) and may_compute(outputs[0]))
        loss.calls += 1
        if running.is_checked:
            finiteness.births.is_training, finiteness.rivals.running = True, paths
            running.bad_loss = finiteness.before_backward(loss, self.ledger.longest + 1, outputs)
        return running

    def _end(self, running: Running) -> bool:
        """False if a NaN or an infinity is known to have arrived."""
        return not running.is_checked or self.finiteness.after_backward(
            running.loss,
            self.ledger.longest + 1,
            running.outputs,
            running.gradients,
            running.bad_loss,
        )

    def _new_line(self, event: Backward) -> tuple[Loss, dict[Parameters, Paths]]:
        if len(self._lines) >= _MAX_LINES:
            self._lines.clear()
        return self._lines.setdefault(id(event.place), (Loss(event.place), {}))

    def _find_paths(
        self,
        known: dict[Parameters, Paths],
        event: Backward,
        outputs: Sequence[Any],
        reached: Parameters,
    ) -> Paths | None:
        weights = frozenset([each for each in reached if each.is_weight])  # inputs come and go
        paths = known.get(weights)
        if paths is None and len(known) < _MAX_REACHES:
            self.registry.find_optimizers()
            survey = Survey(roots_of(outputs), self.path_finder.graph, self.registry)
            tensors = [each for each in outputs if isinstance(each, Tensor)]
            paths = known[weights] = self.path_finder.paths(survey, event, tensors, reached)
            if event.retain_graph:
                self.finiteness.rivals.watch(survey.output_layers())
        return paths
