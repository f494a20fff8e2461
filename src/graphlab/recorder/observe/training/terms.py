"""Finding the terms of a loss that are cut off from what they were computed from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from math import prod
from typing import NamedTuple

from torch import Tensor, nn

from graphlab.recorder.cuts.added_numbers import VARIES, takes_zero
from graphlab.recorder.cuts.trails import Trail
from graphlab.recorder.observe.training.live_graph import behind, kind_of, parents_of, saved_by
from graphlab.recorder.observe.training.paths import SCALINGS, SUMS, PathFinder, Survey, width_of
from graphlab.recorder.observe.training.values import number_at_hand
from graphlab.recorder.torch_internals import autograd
from graphlab.recorder.torch_internals.autograd import AutogradNode
from graphlab.trace.events import Cut
from graphlab.trace.graph import Node, ancestry
from graphlab.trace.light_events import CutTerm, Parameter, Parameters

_JOINS = {"Add", "Sub", "Rsub", "Stack"}
_LINEAR = {*SUMS, *SCALINGS, "Unsqueeze", "Clone"}
_UNWEIGHED = {*SUMS, "Pow", "Div"}  # all that lies between a log_prob and a loss that only adds it
_UNBLAMED = ("frozen", "rebuilt")


class _Summand(NamedTuple):
    join: AutogradNode | None  # the sum that it goes into
    node: AutogradNode | None  # None for the operands of `join` that have no graph
    is_weightless: bool


class Terms:
    """The summands of one loss, whose graph has been copied."""

    def __init__(self, survey: Survey, finder: PathFinder, reached: Parameters) -> None:
        self._survey, self._finder, self._reached = survey, finder, reached
        self._tags = {fn: tag for fn in survey.nodes if (tag := finder.graph.tag_of(fn))}
        self._records = {tag.node for tag in self._tags.values()}
        self._top: set[AutogradNode] = set()  # the summands, and all that adds them up
        self._summands = [*self._split()]
        self.has_weightless = False  # a cut term has the weight 0, which a warm-up may yet raise

    def cut_off(self) -> list[CutTerm]:
        if not any(tag.cuts for tag in self._tags.values()):
            return []
        is_surrogate = self._has_a_cancelled_term()
        # One of each sort will do: a loop over time steps makes a summand for every one.
        alike = {
            (
                self._line_of(each.join),
                self._line_of(each.node),
                self._survey.reach_of(each.node),
            ): each
            for each in self._summands
            if each.node is not None
        }
        loose = [] if is_surrogate else [each for each in self._summands if each.node is None]
        pairs = {
            (self._line_of(summand.join), id(trail.cut.place), summand.node): (summand, trail)
            for summand in (*alike.values(), *loose)
            if summand.join in self._tags
            for trail in self._trails_of(summand)
        }
        return [term for pair in pairs.values() if (term := self._judge(*pair))]

    def is_now_joined(self, term: CutTerm) -> bool:
        """Whether the sum that `term` went into now takes only summands that lead behind it."""
        return any(
            tag.node.place is term.joined.place
            and kind_of(fn) in _JOINS
            and all(each and self._survey.reach_of(each) & term.behind for each in parents_of(fn))
            for fn, tag in self._tags.items()
        )

    def _line_of(self, node: AutogradNode) -> int:
        return id(self._tags[node].node.place if node in self._tags else node)

    @cached_property
    def _stored(self) -> set[Cut]:
        """`module.to()` and a moving average leave trails on the weights themselves."""
        tensors = self._finder.cuts.by_tensor.items()
        return {t.cut for each, trails in tensors if isinstance(each, nn.Parameter) for t in trails}

    @cached_property
    def _factors(self) -> set[Cut]:
        """Of numbers that left torch and came back as a weight, as in `fit / v + math.log(v)`."""
        places = [tag.node.place for fn, tag in self._tags.items() if VARIES in fn.metadata]
        return {t.cut for t in self._finder.cuts.escapes_into(places, ())} if places else set()

    def _split(self) -> Iterator[_Summand]:
        stack = [_Summand(None, root, False) for root in self._survey.roots]
        while stack:
            join, node, is_weightless = summand = stack.pop()
            if node in self._top:
                continue
            self._top.add(node)
            kind, parents = kind_of(node), parents_of(node)
            attached = [each for each in parents if each is not None]
            factor = None
            if kind in SCALINGS and len(attached) == 1 and (kind == "Mul" or parents[0]):
                factor = _factor_of(node)
            if factor is None and (kind in SCALINGS or kind not in _LINEAR):
                yield summand
                continue
            if kind in _JOINS:
                join = node
                if None in parents or kind == "Rsub":
                    yield _Summand(join, None, is_weightless or takes_zero(node))
            stack += [_Summand(join, each, is_weightless or factor == 0) for each in attached]

    def _trails_of(self, summand: _Summand) -> Iterable[Trail]:
        """The latest of each line that cuts."""
        cuts, trails = self._finder.cuts, list[Trail]()
        for fn in behind([summand.node]) if summand.node else [summand.join]:
            if fn and type(fn) is autograd.AccumulateGrad:
                trails += cuts.by_tensor.get(fn.variable) or ()
            elif tag := self._tags.get(fn):
                trails += tag.cuts
        if any(trail.cut.how == "rebuilt" for trail in trails):
            trails += cuts.escapes_into([], trails)
        blamed = (trail for trail in trails if trail.cut.how not in _UNBLAMED)
        return {id(t.cut.place): t for t in sorted(blamed, key=lambda t: t.cut.time)}.values()

    def _judge(self, summand: _Summand, trail: Trail) -> CutTerm | None:
        join, node, is_weightless = summand
        reaches = self._survey.reach_of(node) if node else frozenset()
        history = ancestry(trail.sources)
        computed_from = self._finder.parameters_in(history)
        missed = frozenset(each for each in computed_from - reaches if each.is_weight)
        # A node with no time stands in for one of a round that was not copied.
        is_known = all(each.time or not each.parents for each in trail.sources)
        if not (is_known and missed & self._reached and reaches <= self._reached):
            return None
        is_same_forward = not self._records.isdisjoint(history) or (
            trail.cut.via == "sample" and not any(each.parents for each in trail.sources)
        )
        if trail.cut.how != "grad" and self._is_meant(summand, trail, is_same_forward):
            return None
        if trail.cut in self._stored or (node is None and trail.cut in self._factors):
            return None
        # What is subtracted after a head of its own is a baseline, if that head is trained.
        head = missed - self._survey.reach_of(join) if node is None and _subtracts(join) else ()
        if share_an_optimizer(head, missed.difference(head)):
            return None
        if is_weightless or trail.is_weightless:
            self.has_weightless = True
            return None
        term = CutTerm(trail.cut, self._tags[join].node, missed, reaches)
        if node is None and trail.cut.how != "grad":
            term.originals = tuple(
                each for each in _summed_in(trail) if head or _is_one_number(each)
            )
        elif node is not None and trail.cut.via == "sample" and is_same_forward:
            term.is_lone_sample = self._is_lone_sample(node, trail, missed)
        return term

    def _is_meant(self, summand: _Summand, trail: Trail, is_same_forward: bool) -> bool:
        if trail.has_had_backward():
            return True  # as a carried state has
        join = summand.join
        is_difference = _subtracts(join)
        is_one_number = _is_one_number(self._tags[join].node) or kind_of(join) == "Stack"
        if not is_same_forward and (is_difference or not is_one_number):
            return True  # a baseline, or an old policy's log-probability
        if summand.node is not None:
            return False
        if not is_one_number and (is_difference or width_of(join) > 1):
            return True
        # The same values also serve as a target or a weight, as a teacher's do beside its entropy.
        computed = {each for each in trail.sources if each.parents}
        return any(
            other.cut is trail.cut or not (other.discrete or computed.isdisjoint(other.sources))
            for fn, tag in self._tags.items()
            if not (fn in self._top and kind_of(fn) in _JOINS)
            for other in tag.cuts
        )

    def _has_a_cancelled_term(self) -> bool:
        """`soft - soft.detach() + hard` has the value of one term and the slope of another."""
        top = {self._tags[fn].node for fn in self._top if fn in self._tags}
        return any(
            trail.cut.how != "grad"
            and not (trail.discrete or trail.is_weightless)
            and not top.isdisjoint(_summed_in(trail))
            for summand in self._summands
            if summand.node is None and not takes_zero(summand.join)
            for trail in self._trails_of(summand)
        )

    def _is_lone_sample(self, term: AutogradNode, trail: Trail, missed: Parameters) -> bool:
        """A layer takes the sample, and nothing else carries a signal back to its distribution."""
        survey = self._survey
        carriers = {
            fn for fn, tag in self._tags.items() if any(t.cut is trail.cut for t in tag.cuts)
        }
        if carriers.isdisjoint(behind(survey.layers.intersection(behind([term])))):
            return False
        scored: set[AutogradNode] = set()  # what is computed from the sample's log_prob
        for fn in survey.nodes:
            parents = [each for each in parents_of(fn) if each is not None]
            if fn in survey.layers and any(missed <= survey.reach_of(each) for each in parents):
                return False  # the distribution is also used with its graph, as by rsample()
            if not scored.isdisjoint(parents):
                if kind_of(fn) not in _UNWEIGHED:
                    return False  # REINFORCE
                scored.add(fn)
            elif fn in carriers and survey.reach_of(fn) & missed:
                scored.add(fn)
        return True


def share_an_optimizer(some: Iterable[Parameter], others: Iterable[Parameter]) -> bool:
    optimizers = {optimizer for each in some for optimizer in each.optimizers}
    return any(not optimizers.isdisjoint(each.optimizers) for each in others)


def _subtracts(join: AutogradNode) -> bool:
    return kind_of(join) in ("Sub", "Rsub")


def _factor_of(node: AutogradNode) -> float | None:
    """The one number that `node` scales by. It is taken for 1 where it is not known."""
    saved = [tensor for _, tensor in saved_by(node) if not tensor.requires_grad]
    if any(Tensor.numel(each) != 1 for each in saved):
        return None
    factor = number_at_hand(saved[0]) if saved else None
    return float(not takes_zero(node)) if factor is None else factor


def _summed_in(trail: Trail) -> list[Node]:
    """What was cut, and whatever that only adds up and scales."""

    def summands(node: Node) -> Iterable[Node | None]:
        kind = node.kind.partition("Backward")[0]
        is_product = kind in SCALINGS and len(node.parents) > 1 and None not in node.parents
        return node.parents if kind in _LINEAR and not is_product else ()

    return [node for node in ancestry(trail.sources, summands) if node.parents]


def _is_one_number(node: Node) -> bool:
    return node.shape is not None and prod(node.shape) == 1
