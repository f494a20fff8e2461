"""Finished graphs pile up, step after step."""

from __future__ import annotations

from graphlab.rules.shared.rule import Rule
from graphlab.rules.shared.training import remember, warning
from graphlab.trace.edits import DetachKept
from graphlab.trace.findings import Beat, Finding
from graphlab.trace.light_events import BackwardRan, GraphsPiled, RunEnded
from graphlab.trace.remedies import Remedy
from graphlab.wording import counted


class GraphKept(Rule):
    kind = "graph-kept"
    is_warning = True
    sign = "Finished graphs pile up, step after step"
    blames = "The line that keeps them"
    rules_out = "graphs that pile up"
    needs_steps = 5

    def __init__(self) -> None:
        self._piles: dict[GraphsPiled, None] = {}
        self._last_backward = 0

    def on_backward(self, event: BackwardRan) -> None:
        self._last_backward = max(self._last_backward, event.time)

    def on_pile(self, event: GraphsPiled) -> None:
        remember(self._piles, event, None)

    def on_end(self, event: RunEnded) -> None:
        told: set[object] = set()
        for pile in self._piles:
            causes = {pile.holder, pile.keeping.key if pile.keeping else pile}
            if told.isdisjoint(causes) and not (pile.is_harmless or self._still_waits(pile)):
                told |= causes
                self.report(self._warning(pile) if pile.holder else self._unexplained(pile))

    def _still_waits(self, pile: GraphsPiled) -> bool:
        """The run ended in the middle of an episode, whose like have had their backward."""
        if pile.loss or not pile.place or pile.time < self._last_backward:
            return False
        return any(node.place is pile.place for node in self.nodes_run())

    def _unexplained(self, pile: GraphsPiled) -> Finding:
        return warning(
            self.kind,
            None,
            f"The graphs of {counted(pile.most, 'step')} were alive at once.",
            ["Each step adds one. No variable leads to them, so what keeps them is unknown."],
            [Beat("finished", pile.place, pile.time, "is done with the graph")],
            [
                "Pass .item() or .detach() to whatever logs or stores a result. In a custom"
                " Function, keep tensors with ctx.save_for_backward rather than as attributes."
            ],
            count=pile.most,
        )

    def _warning(self, pile: GraphsPiled) -> Finding:
        if pile.is_chain:
            whose = "this step's" if pile.loss else "each"
            note = f"ties {whose} graph to {pile.holder}"
            advice = (
                "Keep only the value on that line: use .item() for a number, and .detach() for a"
                " tensor."
            )
        else:
            note = f"puts a tensor with its graph into {pile.holder}"
            advice = "Store only the value: .item() for a number, and .detach() for a tensor."
        if pile.loss is None:
            return self._never_used(pile, note, advice)
        growth = counted(pile.nodes, "node")
        if pile.nbytes:
            growth += f" and {_size(pile.nbytes)} of saved tensors"
        edits = (DetachKept(pile.keeping),) if pile.keeping else ()
        return warning(
            self.kind,
            pile.keeping,
            f"{pile.holder} kept the graphs of {counted(pile.most, 'step')} alive at once.",
            [f"A tensor holds the whole graph that made it, so each step adds {growth}."],
            [
                Beat("finished", pile.place, pile.time, "is done with the graph"),
                Beat("kept", pile.keeping, None, note),
            ],
            [advice],
            count=pile.most,
            remedies=[Remedy("Keep the value without its graph", advice, edits)],
        )

    def _never_used(self, pile: GraphsPiled, note: str, advice: str) -> Finding:
        return warning(
            self.kind,
            pile.keeping,
            f"{pile.holder} kept the graphs of at least {counted(pile.most, 'forward')} alive at"
            " once, and no backward used them.",
            ["A forward with gradients on saves its activations for a backward."],
            [
                Beat("built", pile.place, pile.time, "runs with gradients on"),
                Beat("kept", pile.keeping, None, note),
            ],
            ["Run a loop that only evaluates under `with torch.no_grad():`.", advice],
            count=pile.most,
        )


def _size(nbytes: int) -> str:
    for unit, power in (("GB", 9), ("MB", 6), ("kB", 3)):
        if nbytes >= 10**power:
            return f"{nbytes / 10**power:.1f} {unit}"
    return counted(nbytes, "byte")
