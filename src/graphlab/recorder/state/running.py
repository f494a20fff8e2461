"""What the rest of the recorder may ask of a backward that has not ended yet."""

from __future__ import annotations

from typing import Protocol


class RunningBackward(Protocol):
    def read_graph(self) -> None:
        """Its graph was only noted, and has now been copied after all."""

    def guard_reads(self) -> None:
        """A hook or a custom backward is about to write to memory that it may have yet to read."""
