"""Looking a loss over for slips, in the few rounds in which it may have changed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphlab.recorder.fast_path.policy import FastPath
from graphlab.recorder.observe.training.broadcasts import BROADCAST
from graphlab.recorder.observe.training.paths import PathFinder, Survey, roots_of
from graphlab.recorder.observe.training.squashings import squashings
from graphlab.recorder.observe.training.terms import Terms, share_an_optimizer
from graphlab.trace.light_events import CutTerm, Loss, Parameters, Slip

_MAX_SLIPS = 64
_MAX_SUMS = 20_000


@dataclass(slots=True)
class Looks:
    """When one loss is next looked over."""

    calls: int = 0  # of its backward
    known: tuple[int, int] = (-1, -1)  # how many lines had made a graph, and added a cut to one
    owed: bool = False  # a look, to be taken in its next round that is copied
    due: int | None = None  # the call after which a round is copied for a look


@dataclass
class Inspector:
    finder: PathFinder
    fast_path: FastPath

    def is_time(self, looks: Looks, known: tuple[int, int], is_copied: bool) -> bool:
        """Whether to look now, given a new line, or a copied round and a look that is owed."""
        if not is_copied:
            if known[1] != looks.known[1]:
                looks.due = looks.calls
            looks.owed, looks.known = True, known
            return False
        # After a new line it takes two looks: the first round may have been copied only in part.
        looks.owed, looks.known = known != looks.known, known
        self.fast_path.admission.is_settled |= not looks.owed
        if len(self.finder.cuts.sums) > _MAX_SUMS:
            self.finder.cuts.sums.clear()
        return True

    def look(self, loss: Loss, looks: Looks, outputs: Sequence[Any], reached: Parameters) -> None:
        survey = Survey(roots_of(outputs), self.finder.graph, self.finder.registry)
        terms = Terms(survey, self.finder, reached)
        cut_off = {(_line(t), id(t.joined.place), t.reaches): t for t in terms.cut_off()}
        is_in_doubt = terms.has_weightless or not all(map(_is_a_probe, cut_off.values()))
        lines = {key[0] for key in cut_off}
        for slip in loss.slips.values():
            if isinstance(slip, CutTerm) and _line(slip) not in lines:
                slip.was_joined_later |= terms.is_now_joined(slip)
        # A warm-up can raise a weight from 0, or join a term, with no new line to show for it.
        looks.due = looks.calls + 1 + looks.calls // 4 if is_in_doubt else None
        marked = (node.metadata.get(BROADCAST) for node in survey.nodes)
        found: list[tuple[object, Slip]] = [
            *cut_off.items(),
            *((id(each.first.place), each) for each in squashings(survey.nodes, self.finder.graph)),
            *(((id(each.place),), each) for each in marked if each),
        ]
        for key, slip in found:
            if len(loss.slips) < _MAX_SLIPS:
                loss.slips.setdefault(key, slip)

    def have_next_round_copied(self, looks: Looks) -> None:
        looks.due, looks.owed, self.fast_path.admission.is_settled = None, True, False
        if self.fast_path.is_noting:
            self.fast_path.catch_up()


def _line(term: CutTerm) -> object:
    return term.cut.place and term.cut.place.key


def _is_a_probe(term: CutTerm) -> bool:
    """It trains weights of its own, which share an optimizer with those behind the cut."""
    return share_an_optimizer(term.behind, term.reaches) and not term.is_lone_sample
