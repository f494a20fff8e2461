"""Noticing graphs that outlive their step, and finding the variable that keeps them."""

from __future__ import annotations

import gc
import weakref
from dataclasses import dataclass, field

from graphlab.recorder.fast_path.policy import FastPath
from graphlab.recorder.listeners import Listeners
from graphlab.recorder.observe.training.holders import by_holder, fullest, held_nodes, keeping_line
from graphlab.recorder.observe.training.live_graph import behind, parents_of, saved_by
from graphlab.recorder.state.nodes import TAG, Graph, Round
from graphlab.recorder.state.storages import memory_of, tick
from graphlab.recorder.torch_internals.autograd import AccumulateGrad, AutogradNode
from graphlab.recorder.torch_internals.compiler import never_compile
from graphlab.trace.light_events import GraphsPiled, Loss, Parameters

_A_PILE = 5  # graphs of one loss, each from another step
_A_PILE_ANYWHERE = 320  # if no variable leads to them
_LARGEST_WINDOW = 100
_MAX_LOSSES = 1000


@dataclass(slots=True)
class _Pile:
    rounds: set[weakref.ref[Round]] = field(default_factory=set)  # each removes itself
    latest: weakref.ref[Round] | None = None
    steps: int = -1  # how many had been taken by its backward
    time: int = 0  # of that backward
    fed: Parameters = frozenset()  # by it, and by those that count as one with it
    next_look: int = _A_PILE
    event: GraphsPiled | None = None
    oldest: weakref.ref[Round] | None = None


class Piles:
    def __init__(self, graph: Graph, fast_path: FastPath, listeners: Listeners) -> None:
        self._graph, self._fast_path = graph, fast_path
        self._listeners = listeners
        self._piles: dict[Loss, _Pile] = {}
        self._needed: set[str] = set()  # the holders whose graphs some later backward ran

    def after_backward(self, loss: Loss, fed: Parameters, steps: int) -> None:
        pile = self._piles.get(loss)
        if pile is None:
            if len(self._piles) >= _MAX_LOSSES:
                self._piles.clear()
            pile = self._piles[loss] = _Pile()
        ended, self._graph.round = self._graph.round, Round(now := tick())
        # Graphs count as one if they add up to one step, or were made together for other weights.
        is_ensemble = ended.oldest_call < pile.time and not fed <= pile.fed
        if (pile.steps == steps or is_ensemble) and pile.latest and (first := pile.latest()):
            ended.first_of_its_step = first
            pile.fed |= fed if is_ensemble else frozenset()
        else:
            pile.steps, pile.time, pile.fed = steps, now, fed
            pile.latest = weakref.ref(ended, pile.rounds.discard)
            pile.rounds.add(pile.latest)
        size = len(pile.rounds)
        if pile.event is not None:
            pile.event.most = max(pile.event.most, size)
            if pile.oldest is not None and pile.oldest() is None:
                pile.oldest = None
                # It is a window, as in a deque with a maxlen, unless it was emptied all at once.
                if pile.event.most - 1 <= size <= _LARGEST_WINDOW:
                    pile.event.is_harmless = True
        if size >= pile.next_look:
            pile.next_look *= 4
            if pile.event is None or pile.event.is_harmless:
                self._look(loss, pile)

    def _look(self, loss: Loss, pile: _Pile) -> None:
        rounds = {each for ref in list(pile.rounds) if (each := ref()) is not None}
        held = _rounds_behind(dict(held_nodes(self._graph.sites)), rounds)
        holders = by_holder(held)
        counts = {
            key: len({r for n in names for r in held[n][1]}) for key, names in holders.items()
        }
        holder = fullest(counts)
        if holder is None or counts[holder] < _A_PILE - 2:
            del rounds, held
            self._look_without_holder(loss, pile)
            return
        if holder in self._needed:
            return
        self._fast_path.catch_up()  # so that the nodes know their lines
        roots = [held[name][0] for name in holders[holder]]
        nodes = [node for node in behind(roots) if type(node) is not AccumulateGrad]
        is_chain = holder in held
        keeping = keeping_line(self._graph, holder, roots, is_chain, loss.place)
        sizes = *_growth(nodes, rounds), len(rounds)
        event = GraphsPiled(tick(), loss.place, None, loss, holder, keeping, is_chain, *sizes)
        oldest = min(held[holders[holder][0]][1], key=lambda each: each.began)
        pile.event, pile.oldest = event, weakref.ref(oldest)

        @never_compile
        def needed(_: object) -> None:
            # As REINFORCE's log-probabilities are at the end of the episode.
            event.is_harmless = True
            self._needed.add(holder)

        if not any(self._graph.capture(node).first_run for node in nodes):
            roots[0].register_prehook(needed)
        self._listeners.take_light(event)

    def _look_without_holder(self, loss: Loss, pile: _Pile) -> None:
        """A closure, a library or a cycle through a custom Function's `ctx` may keep them."""
        if len(pile.rounds) >= _A_PILE_ANYWHERE:
            gc.collect()  # cycles of Python objects would go in the end
        if (size := len(pile.rounds)) >= _A_PILE_ANYWHERE:
            pile.event = GraphsPiled(tick(), loss.place, None, loss, None, None, False, 0, 0, size)
            self._listeners.take_light(pile.event)


def _rounds_behind(
    starts: dict[str, AutogradNode], wanted: set[Round]
) -> dict[str, tuple[AutogradNode, frozenset[Round]]]:
    """For each name whose node leads to some of the `wanted` rounds, the node and those rounds."""
    reach: dict[AutogradNode, frozenset[Round]] = {None: frozenset()}
    for node in behind(starts.values()):
        own = wanted.intersection([_round_of(node)])
        reach[node] = frozenset(own).union(*(reach[parent] for parent in parents_of(node)))
    return {name: (node, reach[node]) for name, node in starts.items() if reach[node]}


def _round_of(node: AutogradNode) -> Round | None:
    tag = node.metadata.get(TAG)
    return tag and (tag.round.first_of_its_step or tag.round)


def _growth(nodes: list[AutogradNode], rounds: set[Round]) -> tuple[int, int]:
    """The nodes and the bytes that one step adds to those that the others hold.

    A round ends at a backward, so what is computed after it counts for the next round. The newest
    round may hold nothing else, and the one before it is whole.
    """
    held = sorted(rounds.intersection(map(_round_of, nodes)), key=lambda each: each.began)
    added = [node for node in nodes if _round_of(node) is held[-2]]
    older = [node for node in nodes if _round_of(node) not in held[-2:]]
    ours, theirs = (
        {memory_of(tensor) for node in part for _, tensor in saved_by(node)}
        for part in (added, older)
    )
    nbytes = sum(each.buffer.nbytes for each in ours - theirs if each and not each.buffer.role)
    return len(added), nbytes
