"""Torch refused a write to a view whose history it cannot follow."""

from __future__ import annotations

from graphlab.remedies import in_place
from graphlab.remedies.phrases import Advice, place_of
from graphlab.rules.shared.phrases import beat, operation, subject, subject_of
from graphlab.rules.shared.rule import Rule
from graphlab.trace.edits import SplitIntoSlices
from graphlab.trace.events import Backward, Failure, Op
from graphlab.trace.findings import Beat, Finding
from graphlab.trace.graph import Write
from graphlab.trace.messages import blames_earlier_write
from graphlab.trace.remedies import Remedy

_EITHER = (
    "Make the operation out of place (inplace=False, or a = a + b for a += b),"
    " or .clone() the view as soon as it is made."
)
_AFTER_THE_STEP = (
    "A step has to write in place. Make the view anew after each step, in the forward that uses it."
)


class ViewInPlace(Rule):
    kind = "view-in-place"
    needs_backward = False
    blames = "The in-place operation"

    def explain(self, event: Op | Backward, failure: Failure) -> list[Finding]:
        tensor, write = subject_of(failure), failure.write
        if blames_earlier_write(failure.message):
            culprit = place_of(write)
            by = f"by {operation(write.action)}" if write else "not observed"
            headline = (
                f"{subject(tensor, 'A tensor')} is a view whose memory was written to in place."
            )
            story: tuple[Beat, ...] = (
                beat("changed", write, by),
                Beat("needed", failure.place, event.time, "uses the view"),
            )
        else:
            culprit = failure.place
            headline = (
                f"{subject(tensor, 'A tensor')} is a view that may not be written to in place."
            )
            story = (Beat("refused", culprit, event.time, operation(event.action)),)
        finding = Finding(
            self.kind,
            tensor,
            None,
            culprit,
            failure.place,
            headline,
            (_origin(failure.message),),
            story,
        )
        by_whom = write if blames_earlier_write(failure.message) else event
        return [_advice(by_whom, failure).give(finding)]


def _advice(write: Write | Op | Backward | None, failure: Failure) -> Advice:
    if not (isinstance(write, Write | Op) and write.place and write.action):
        return Advice((), _EITHER)
    if isinstance(write, Write) and write.via == "optimizer":
        return Advice((), _AFTER_THE_STEP)
    name = failure.name if isinstance(write, Op) else None
    remedies = in_place.computed_anew(write.place, write.action, write.module, name)
    if "no_grad" in failure.message and isinstance(write, Op) and not failure.operands:
        remedies.append(in_place.under_no_grad(write.place, is_fallback=True))
    if "multiple views" not in failure.message or isinstance(write, Write):
        return Advice(remedies)
    advice = (
        "If the tensor that it was split from should change too, take the pieces by slicing or"
        " with tensor_split, whose views may be written to."
    )
    edits = (SplitIntoSlices(write.place),)
    return Advice([*remedies, Remedy("Split it into slices", advice, edits, is_fallback=True)])


def _origin(message: str) -> str:
    if "BackwardHookFunction" in message:
        return "A full backward hook on a module turns its inputs and outputs into such views."
    if "custom Function" in message:
        return "A custom Function returned it, and the write would bypass that Function's backward."
    if "no_grad" in message or "inference mode" in message:
        return "It was made with gradients off, so torch cannot tell whether to track the write."
    return "It is one of several views from one call (split, chunk, unbind), which share one node."
