"""Walking torch's own graph behind a backward, when its calls were only noted."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import chain, filterfalse, islice
from operator import attrgetter, itemgetter

from graphlab.recorder.fast_path.notes import Dropped, Note, note_of
from graphlab.recorder.state.nodes import TAG, Round, held_edges, start_of
from graphlab.recorder.torch_internals.autograd import AccumulateGrad, AutogradNode, sequence_of
from graphlab.trace.places import Moment

_SAFE_TO_RECURSE = 500
_EDGES, _PARENT = attrgetter("next_functions"), itemgetter(0)
# `_, predicted = scores.max(1)` leaves a node beside the graph, but one that saves only indices.
_SELECTIONS = {"max", "min", "topk", "sort"}


class NotedGraph:
    """The nodes behind `roots`. It keeps them alive, so it must not outlast the backward."""

    def __init__(self, roots: Sequence[AutogradNode]) -> None:
        self.roots = [*map(sequence_of, roots)]
        self.nodes: list[AutogradNode] = []  # apart from the next two sorts
        self.accumulators: list[AutogradNode] = []  # the nodes of its leaves
        self.older: list[AutogradNode] = []  # where it runs on into a copied or a dropped round
        waiting, seen = iter(self.nodes), {None}  # the list grows as it is read
        edges = chain(map(_EDGES, islice(waiting, _SAFE_TO_RECURSE)), map(held_edges, waiting))
        parents = map(_PARENT, chain.from_iterable(edges))
        for node in filterfalse(seen.__contains__, chain(roots, parents)):
            seen.add(node)
            if type(node) is AccumulateGrad:
                self.accumulators.append(node)
            elif TAG in node.metadata:
                self.older.append(node)
            else:
                self.nodes.append(node)

    def drop(self, notes: list[Note], backward: Moment, round: Round) -> int:
        """Tag the nodes as freed, and return how many notes a graph beside them still needs.

        In a GAN that is the generator's forward, which outlives the discriminator's backward.
        """
        is_older = notes and self.nodes and notes[0].time < round.began
        if is_older and (first_call := note_of(notes, min(map(sequence_of, self.nodes)))):
            round.oldest_call = min(round.oldest_call, first_call.time)
        dropped = Dropped(notes, backward, round)
        for node in self.nodes:
            node.metadata[TAG] = dropped
        alive = []
        for note in notes:
            for ref in note.results:
                if (result := ref()) is None or not result.requires_grad:
                    continue
                if (fn := start_of(result)) is None:
                    return len(notes)  # a view that torch refuses, whose node cannot be read
                if TAG in fn.metadata:
                    continue
                if note.action in _SELECTIONS and _only_selects(fn):
                    fn.metadata[TAG] = Dropped(notes, None, round)
                else:
                    alive.append(fn)
        if not alive:
            return 0
        first = min(map(sequence_of, NotedGraph(alive).nodes))
        return len(notes) - bisect_right(notes, first, key=attrgetter("high"))


def _only_selects(fn: AutogradNode) -> bool:
    """Whether `fn` has one input, which needs no note."""
    parents = [parent for parent, _ in fn.next_functions]
    return len(parents) == 1 and parents[0] is not None and TAG in parents[0].metadata
