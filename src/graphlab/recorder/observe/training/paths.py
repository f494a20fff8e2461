"""Working out how a loss leads to parameters. It is done once for each line and reach."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from torch import Tensor

from graphlab.recorder.cuts.trails import Cuts
from graphlab.recorder.observe.training.live_graph import behind, kind_of, parents_of
from graphlab.recorder.observe.training.parameters import Registry
from graphlab.recorder.source.names import Names
from graphlab.recorder.state.nodes import Graph, start_of
from graphlab.recorder.torch_internals import autograd
from graphlab.recorder.torch_internals.autograd import AutogradNode
from graphlab.trace.events import Backward, Cut
from graphlab.trace.graph import Node, ancestry
from graphlab.trace.light_events import Parameter, Parameters, Paths, Term

Item = TypeVar("Item")
SUMS = {"Add", "Sub", "Rsub", "Neg", "Sum", "Mean", "Stack", "ToCopy", "View", "Squeeze"}
SCALINGS = {"Mul", "Div"}
_FLAT = {"Round", "Floor", "Ceil", "Trunc", "Sign"}
_PRODUCTS = {"Addmm", "Mm", "Bmm", "Mv", "Addmv", "Linear", "Matmul", "Convolution"}
_WHOLE_LAYERS = ("Embedding", "Compiled", "Checkpoint", "MkldnnRnn", "CudnnRnn")


@dataclass(slots=True)
class _Behind:
    """What lies behind one node. Sets are bit masks, since a graph may have many nodes."""

    parameters: int = 0
    runs_a_layer: bool = False
    passes: int = 0
    weighs: int = 0
    sloped: int = 0  # the parameters that a gradient other than zero can reach


class Survey:
    """One pass over a graph, from its leaves to its roots."""

    def __init__(self, roots: Sequence[AutogradNode], graph: Graph, registry: Registry) -> None:
        self.roots = roots
        self._parameters: list[Parameter] = []
        self._pairs: dict[tuple[int, int], int] = {}  # of sets of parameters, each with its bit
        self._behind: dict[AutogradNode, _Behind] = {}
        self.layers: set[AutogradNode] = set()  # the nodes that apply weights to data
        self.nodes = behind(roots)
        for node in self.nodes:
            if type(node) is not autograd.AccumulateGrad:
                self._behind[node] = self._joined(node)
                continue
            parameter = registry.parameter(graph.leaves.of(node.variable))
            bit = 1 << len(self._parameters)
            self._behind[node] = _Behind(bit, not parameter.is_weight, sloped=bit)
            self._parameters.append(parameter)

    def reach_of(self, node: AutogradNode) -> Parameters:
        return frozenset(_members(self._behind[node].parameters, self._parameters))

    def output_layers(self) -> list[AutogradNode]:
        """The layers that lie nearest to the loss."""
        nearest = behind(self.roots, self.layers.__contains__)
        return [node for node in nearest if node in self.layers]

    def terms(self) -> tuple[Term, ...]:
        summands = (self._behind[node] for node in behind(self.roots, _is_term) if _is_term(node))
        distinct = {
            (each.parameters, each.runs_a_layer, each.passes, each.weighs) for each in summands
        }
        members = cache(lambda mask: frozenset(_members(mask, self._parameters)))
        pairs = [(members(first), members(second)) for first, second in self._pairs]
        return tuple(
            Term(members(reach), runs, (*_members(passes, pairs),), (*_members(weighs, pairs),))
            for reach, runs, passes, weighs in distinct
        )

    def flats(self) -> Iterator[tuple[AutogradNode, Parameters]]:
        sloped = 0
        for root in self.roots:
            sloped |= self._behind[root].sloped
        for node in self.nodes:
            if kind_of(node) in _FLAT and (mask := self._behind[node].parameters & ~sloped):
                yield node, frozenset(_members(mask, self._parameters))

    def _joined(self, node: AutogradNode) -> _Behind:
        parents, kind = parents_of(node), kind_of(node)
        joined, weights, upstream = _Behind(), 0, 0
        for each in (self._behind[parent] for parent in parents if parent is not None):
            joined.parameters |= each.parameters
            joined.sloped |= 0 if kind in _FLAT else each.sloped
            joined.passes |= each.passes
            joined.weighs |= each.weighs
            joined.runs_a_layer |= each.runs_a_layer
            if each.runs_a_layer:
                upstream |= each.parameters
            else:
                weights |= each.parameters
        if (kind in _PRODUCTS and None in parents) or kind.startswith(_WHOLE_LAYERS):
            joined.runs_a_layer = True
        if weights and joined.runs_a_layer and not _is_penalty(node):
            self.layers.add(node)
            joined.passes |= self._bit(weights, upstream)
        if kind == "Mul" and None not in parents and len(parents) == 2:
            for first, second in (parents, parents[::-1]):
                if _is_difference(first):
                    sides = self._behind[first].parameters, self._behind[second].parameters
                    joined.weighs |= self._bit(*sides)
        return joined

    def _bit(self, first: int, second: int) -> int:
        return self._pairs.setdefault((first, second), 1 << len(self._pairs))


@dataclass
class PathFinder:
    names: Names
    graph: Graph
    cuts: Cuts
    registry: Registry

    def paths(
        self, survey: Survey, event: Backward, outputs: Sequence[Tensor], reached: Parameters
    ) -> Paths:
        resting = self.names.modules_in_eval_mode()
        in_eval_mode = frozenset(each for each in reached if each.node.module in resting)
        flats = [
            (Cut(tag.node.time, tag.node.place, kind_of(node).lower(), "discrete"), parameters)
            for node, parameters in survey.flats()
            if (tag := self.graph.tag_of(node))
        ]
        cuts = tuple(self._cuts(survey, event, outputs, reached))
        return Paths(survey.terms(), cuts, in_eval_mode, tuple(flats))

    def parameters_in(self, nodes: Iterable[Node]) -> Parameters:
        leaves = filter(None, map(self.graph.leaves.by_node.get, nodes))
        return frozenset(map(self.registry.parameter, leaves))

    def _cuts(
        self, survey: Survey, event: Backward, outputs: Sequence[Tensor], reached: Parameters
    ) -> Iterable[tuple[Cut, Parameters]]:
        """The cuts whose results the loss is computed from, likeliest causes first."""
        tags = filter(None, map(self.graph.tag_of, survey.nodes))
        trails = [*(trail for tag in tags for trail in tag.cuts), *self.cuts.trails(outputs)]
        direct = sorted(dict.fromkeys(trails), key=lambda trail: trail.discrete)
        lines = set()
        escaped = self.cuts.escapes_into([event.place, *(n.place for n in event.roots)], trails)
        for trail in (*direct, *escaped):
            line = id(trail.cut.place)
            if line in lines or trail.cut.how == "frozen":
                continue
            lines.add(line)
            kept_out = self.parameters_in(ancestry(trail.sources)) - reached
            if any(node.first_run and node.parents for node in trail.sources):
                # A state is carried on from a graph that has had its backward, and trained these.
                kept_out = frozenset(each for each in kept_out if not each.was_fed)
            if kept_out:
                yield trail.cut, kept_out


def roots_of(outputs: Sequence[Tensor]) -> list[AutogradNode]:
    return [root for root in map(start_of, outputs) if root is not None]


def _members(mask: int, items: Sequence[Item]) -> list[Item]:
    return [item for item, bit in zip(items, reversed(f"{mask:b}"), strict=False) if bit == "1"]


def _is_term(node: AutogradNode) -> bool:
    """Whether it does more than add up and scale what comes before it."""
    kind = kind_of(node)
    return not (kind in SUMS or (kind in SCALINGS and parents_of(node)[1:] in ([], [None])))


def _is_penalty(node: AutogradNode) -> bool:
    """In `loss + decay * weight.norm()` nothing passes through the weight."""
    return kind_of(node) in ("Add", "Sub", "Stack") and width_of(node) <= 1


def _is_difference(node: AutogradNode) -> bool:
    """Like an advantage, `returns - values`: one number for each example, perhaps normalised."""
    if width_of(node) > 1:
        return False
    nearby = behind([node], lambda each: kind_of(each) not in (*SUMS, *SCALINGS, "Select"))
    return any(kind_of(each) in ("Sub", "Rsub") for each in nearby)


def width_of(node: AutogradNode) -> int:
    """How many numbers its result has for each example."""
    output = autograd.output_of(node)
    return output.shape[-1] if output is not None and len(output.shape) > 1 else 1
