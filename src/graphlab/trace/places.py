"""Where and when something happened."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(slots=True)
class Line:
    """One line of source. `label` is the file's short name: `train.py`, or `In[3]` for a cell."""

    file: str
    line: int
    function: str
    label: str
    text: str

    def __str__(self) -> str:
        return f"{self.label}:{self.line}"

    @property
    def key(self) -> tuple[str, int]:
        return self.file, self.line


@dataclass(slots=True)
class Place(Line):
    """The innermost line of the user's own code, with its callers from the inside out."""

    callers: tuple[Line, ...] = ()
    library: Line | None = None  # where an installed library other than torch did the work

    @property
    def chain(self) -> tuple[Line, ...]:
        return self, *self.callers

    def from_caller(self, depth: int) -> Place:
        """The place of `chain[depth]`."""
        line, *callers = self.chain[depth:]
        outer = Place(line.file, line.line, line.function, line.label, line.text, tuple(callers))
        return outer if depth else self


@dataclass(slots=True, eq=False)
class Moment:
    """Something that happened. Times only order things; what was not observed is None."""

    time: int
    place: Place | None
    action: str | None  # "linear", "backward", "Adam"


UNOBSERVED = Moment(0, None, None)
