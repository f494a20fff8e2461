"""Torch refused a write to a leaf that requires grad."""

from __future__ import annotations

from graphlab.rules.shared import in_place
from graphlab.rules.shared.phrases import (
    Advice,
    operation,
    subject,
    subject_of,
)
from graphlab.rules.shared.rule import Rule
from graphlab.trace.events import Backward, Failure, Op
from graphlab.trace.findings import Beat, Finding
from graphlab.trace.graph import LEAF, Node, ancestry
from graphlab.trace.places import Place
from graphlab.trace.remedies import Edit, Remedy

_EITHER = (
    "To initialise or update it, put the write under `with torch.no_grad():`. If the change is part"
    " of the model, write to a .clone() of it, or compute a new tensor: a = a / b, not a /= b."
)


class LeafInPlace(Rule):
    kind = "leaf-in-place"
    sign = '"a leaf Variable that requires grad…"'
    blames = "The in-place operation"

    def explain(self, event: Op | Backward, failure: Failure) -> list[Finding]:
        tensor = subject_of(failure)
        finding = Finding(
            self.kind,
            tensor,
            None,
            failure.place,
            failure.place,
            f"{subject(tensor, 'A tensor')} is a leaf that requires grad,"
            " so torch refused a write.",
            ("After a write in place, its gradient would belong to a value that is gone.",),
            (Beat("refused", failure.place, event.time, operation(event.action)),),
        )
        caution = "Avoid .data: it also hides the writes that do spoil a gradient."
        if failure.leaf is None or failure.place is None or not isinstance(event, Op):
            return [Advice((), _EITHER, caution).give(finding)]
        return [Advice(_remedies(event, failure, failure.place), caution).give(finding)]


def _remedies(event: Op, failure: Failure, at: Place) -> list[Remedy]:
    """A write is either a change to the leaf itself, or a part of what is computed from it."""
    leaf, action = failure.leaf, event.action
    name = failure.name or "it"
    sources = [
        node for node in ancestry(failure.operands) if node.kind == LEAF and node is not leaf
    ]
    is_parameter = leaf is not None and leaf.module is not None
    advice = "To initialise or update it, put the write under `with torch.no_grad():`."
    no_grad = Remedy("Write under no_grad", advice, (Edit("under_no_grad", at),))
    if is_parameter or failure.has_grad:
        computed = (
            "If the change is part of the model, compute a new tensor: a = a / b, not a /= b."
        )
        if sources and event.module:
            no_grad.edits = ()  # a forward that mixes trained values in may be meant to train them
        return [no_grad, Remedy("Compute a new tensor", computed)]
    # An input that a function scales, or a tensor that trained values are collected in.
    is_computed = event.module is not None or (at.callers and not in_place.is_refill(action))
    if not (sources or is_computed or in_place.is_activation(action)):
        return [no_grad]
    clone = f"Clone {name} just before the write, and write to the clone."
    if in_place.is_in_library(at, action, event.module):
        remedies = [in_place.pass_clone(at, (failure.name,) if failure.name else ())]
        remedies[0].advice += " If a layer makes it, clone that layer's output in a forward hook."
    elif in_place.is_refill(action):
        remedies = [in_place.write_to_clone(at, clone)]
    else:
        copy = in_place.write_to_clone(at, "", is_fallback=True)
        remedies = [in_place.out_of_place(at, action, event.module), copy]
    if sources:
        trained = " and ".join(dict.fromkeys(map(_owner, sources[:3])))
        remedies[0].advice += f" Under no_grad it would run too, but leave {trained} untrained."
        return remedies
    no_grad.is_fallback = True
    return [*remedies, no_grad]


def _owner(leaf: Node) -> str:
    return (leaf.module and leaf.module.path) or leaf.name or "what is written"
