"""A gradient has no path to travel."""

from __future__ import annotations

from graphlab.rules.shared.phrases import (
    FUNCTIONAL_CALL,
    subject,
    subject_of,
    where,
)
from graphlab.rules.shared.rule import Rule
from graphlab.trace.events import Backward, Cut, Event, Failure, Op
from graphlab.trace.findings import Beat, Finding
from graphlab.trace.graph import ancestry
from graphlab.trace.messages import blames_output

_THROUGH_NUMBERS = "Python numbers and NumPy arrays have no history. Keep the computation in torch."
# What each kind of cut does, and what to do about it.
_CUTS = {
    "detach": (
        "drops the history",
        "Compute the loss from the tensor itself, and detach only what you log or store.",
    ),
    "no_grad": ("ran with gradients off", "Run this line with gradients on."),
    "discrete": (
        "gives integers, which have no gradient",
        "Compute the loss from the scores themselves (cross_entropy on the logits, say), and keep"
        " the discrete result for metrics.",
    ),
    "frozen": (
        "froze it",
        "Turn requires_grad back on, before the forward, for what should train.",
    ),
    "copy": (
        "copies the values without their history",
        "Join tensors with torch.stack or torch.cat, and copy one with .clone().",
    ),
    "grad": ("returns gradients with no history", "Pass create_graph=True to differentiate them."),
    "escape": ("takes the values out of torch", _THROUGH_NUMBERS),
    "rebuilt": ("builds a new tensor from plain numbers", _THROUGH_NUMBERS),
    "constant": (
        "makes a constant",
        "Skip the backward when there is nothing to learn from, or compute the zero from the"
        " model's output, as output.sum() * 0.",
    ),
}


class NoGradPath(Rule):
    kind = "no-grad-path"
    sign = '"does not require grad", "not have been used in the graph"'
    blames = "The line that cut the graph"

    def explain(self, event: Op | Backward, failure: Failure) -> list[Finding]:
        tensor, cuts = subject_of(failure), failure.cuts
        if blames_output(failure.message):
            headline = (
                f"{subject(tensor, 'The loss')} has no graph, so there is nothing to run backward."
            )
            unknown = (
                "Look for detach(), .item(), .numpy(), argmax or no_grad on the way to the loss."
            )
            trap = "Setting requires_grad=True on the loss stops the error, and trains nothing."
        elif "does not require grad" in failure.message:
            headline = (
                f"{subject(tensor, 'An input')} does not require grad, so no graph leads to it."
            )
            unknown = "Call requires_grad_() on it before the forward."
            trap = (
                "Setting it after the forward is too late: the graph is built as the forward runs."
            )
        else:
            headline = (
                f"No path leads from the output back to {subject(tensor, 'one of the inputs')}."
            )
            unknown = (
                "Pass the very tensor that the forward used, with requires_grad set before the"
                " forward. A slice, a reshape or a .to() of it made afterwards is another tensor."
            )
            trap = (
                "allow_unused=True returns None for it; that is right only if it really is unused."
            )
        notes: tuple[str, ...] = ()
        if len(cuts) > 1:
            lines = " and ".join(where(cut.place) for cut in cuts)
            notes = (f"The graph is cut at {lines}; which of them is unintended is not known.",)
        advice = dict.fromkeys(map(cut_advice, cuts)) or [unknown]
        if not cuts and _took_inner_step(event, self.timeline.events):
            advice = [FUNCTIONAL_CALL]
        finding = Finding(
            self.kind,
            tensor,
            None,
            cuts[0].place if len(cuts) == 1 else None,
            failure.place,
            headline,
            notes,
            (*map(cut_beat, cuts), Beat("needed", failure.place, event.time, "found no path")),
            (*advice, trap),
        )
        return [finding]


def cut_beat(cut: Cut) -> Beat:
    effect = _CUTS[cut.how][0]
    if cut.how == "no_grad":
        note = f"{effect} since {cut.switch}" if cut.switch else effect
    else:
        note = f"{(cut.action or '').strip(' =')} {effect}"
    return Beat("cut", cut.place, cut.time, note)


def _took_inner_step(event: Op | Backward, events: list[Event]) -> bool:
    """Whether this loss's weights were written to since a gradient was taken with its graph."""
    weights = {node.buffer for node in ancestry(getattr(event, "roots", ())) if node.buffer}
    calls = [each for each in events if isinstance(each, Backward) and each.time < event.time]
    if not (calls and calls[-1].create_graph):
        return False
    writes = (
        w for each in events if each.time > calls[-1].time for w in getattr(each, "writes", ())
    )
    return any(write.buffer in weights for write in writes)


def cut_advice(cut: Cut) -> str:
    if cut.action == "data =":
        return FUNCTIONAL_CALL
    if cut.how == "no_grad" and cut.switch and "checkpoint" in cut.switch.text:
        return "A reentrant checkpoint needs an input that requires grad. Pass use_reentrant=False."
    return _CUTS[cut.how][1]
