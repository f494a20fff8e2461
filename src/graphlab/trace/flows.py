"""Who trains whom: what became of each loss's gradient in each network, over a whole run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from graphlab.trace.places import Place


@dataclass(slots=True, eq=False)
class Flow:
    """One loss and one network that it reached. The numbers count backward calls."""

    loss: str
    place: Place | None  # of the backward
    network: str
    reached: int
    applied: int = 0
    thrown_away: int = 0
    read: int = 0  # cleared with no step, but only after the program had taken it
    appliers: tuple[str, ...] = ()  # the optimizers' names, or "hand"

    def to_dict(self) -> dict[str, Any]:
        """The row as `graphlab run --json` reports it."""
        return {
            "loss": self.loss,
            "file": self.place and self.place.file,
            "line": self.place and self.place.line,
            "network": self.network,
            "reached": self.reached,
            "applied": self.applied,
            "thrown_away": self.thrown_away,
            "read": self.read,
            "applied_by": list(self.appliers),
        }
