"""A loss broadcasts a column against a row by accident."""

from __future__ import annotations

from graphlab.rules.shared.phrases import beat
from graphlab.rules.shared.rule import Rule
from graphlab.rules.shared.training import loss_name, warning
from graphlab.trace.findings import Beat, Finding
from graphlab.trace.light_events import Broadcast, Loss, RunEnded
from graphlab.wording import shape_text


class BroadcastLoss(Rule):
    kind = "broadcast-loss"
    is_warning = True
    is_counted = False
    sign = "A loss pairs every example with every other, because `[N, 1]` met `[N]`"
    blames = "The line where the shapes met"
    rules_out = "a column that meets a row in a loss"

    def could_report(self) -> bool:
        differences = "MseLoss", "SmoothL1Loss", "HuberLoss", "SubBackward"
        return any(node.kind.startswith(differences) for node in self.nodes_run())

    def on_end(self, event: RunEnded) -> None:
        for loss in self.counts.calls_of:
            for slip in loss.slips.values():
                if isinstance(slip, Broadcast):
                    self.report(self._warning(loss, slip))

    def _warning(self, loss: Loss, slip: Broadcast) -> Finding:
        first, second = map(shape_text, slip.shapes)
        size = slip.shapes[0][0]
        square, column = shape_text((size, size)), shape_text((size, 1))
        return warning(
            self.kind,
            slip.place,
            f"Shapes {first} and {second} were broadcast to {square} in {loss_name(loss)}.",
            ["Each example is paired with the whole batch, rather than with its own partner."],
            [
                beat("met", slip, f"{first} with {second} gave {square}"),
                Beat("reached", loss.place, None, "trained on all of the pairs"),
            ],
            [
                f"Give both the same shape: call .squeeze(1) on the one that is {column}.",
                "If you mean every pair, say so by writing the row as row[None, :].",
            ],
        )
