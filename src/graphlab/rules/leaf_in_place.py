"""Torch refused a write to a leaf that requires grad."""

from __future__ import annotations

from graphlab.rules.shared.phrases import (
    operation,
    subject,
    subject_of,
)
from graphlab.rules.shared.rule import Rule
from graphlab.trace.events import Backward, Failure, Op
from graphlab.trace.findings import Beat, Finding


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
            (
                "To initialise or update it, put the write under `with torch.no_grad():`."
                " If the change is part of the model, compute a new tensor: a = a / b, not a /= b.",
                "Avoid .data: it also hides the writes that do spoil a gradient.",
            ),
        )
        return [finding]
