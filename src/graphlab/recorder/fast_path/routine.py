"""The fast path of training: a loop's `zero_grad`, backward and step are compared and counted.

Each of them is an *entry* for the ledger: one of its methods, with the facts that were read from
the program. An entry can therefore be made late, and it comes to the same. A *lap* is the entries
from one step up to the next that is like it. Once a lap has left the ledger as it found it, and
has told the rules nothing, equal laps are only counted. Whatever else happens *settles* them first.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from itertools import repeat
from typing import Any, Protocol

from graphlab.recorder.guard import Guard

Entry = tuple[Any, ...]
Due = tuple[Entry, int, int]  # with its time, and how many laps it stands for
_LONGEST_LAP = 256  # entries


class Books(Protocol):
    def is_at_rest(self) -> bool:
        """Whether entries may begin to wait."""

    def state(self) -> object:
        """All that decides what becomes of the next entry, and how much has been told."""

    def enter(self, due: deque[Due]) -> None:
        """Take them out one by one, and make them."""


class Routine:
    def __init__(self, guard: Guard, books: Books) -> None:
        self._guard, self._books = guard, books
        self.start_backward: Callable[[], object] | None = None  # one that is running as a repeat
        self._lap: list[Entry] = []
        self._times: list[int] = []
        self._last: Entry | None = None  # the step that ends a lap
        self._state: object = None  # after the latest lap that was entered
        self._proven: list[Entry] | None = None
        self._laps = 0  # that were equal to it
        self._latest_times: list[int] = []
        self._due: deque[Due] = deque()

    def resume(self) -> bool:
        """False if no entry can wait now."""
        if not self._guard.owed and self._books.is_at_rest():
            self._guard.owed = self.settle
        return bool(self._guard.owed) and not self.start_backward

    def add(self, entry: Entry, time: int, is_step: bool = False) -> None:
        lap = self._lap
        lap.append(entry)
        self._times.append(time)
        if is_step and self._last is None:
            self._last = entry
        if lap == self._proven:
            self._laps += 1
            self._lap, self._times, self._latest_times = [], [], self._times
        elif entry == self._last or len(lap) >= _LONGEST_LAP:
            self._enter()
            before, self._state = self._state, self._books.state()
            self._proven = lap if before == self._state else None

    def settle(self) -> None:
        """If this is cut short, the rest is still owed."""
        if not self._guard.owed:
            return
        self._last = self._state = None
        self._enter()
        start, self.start_backward, self._guard.owed = self.start_backward, None, None
        if start:
            start()

    def _enter(self) -> None:
        counted = zip(self._proven or (), self._latest_times, repeat(self._laps))
        self._due += (*(counted if self._laps else ()), *zip(self._lap, self._times, repeat(1)))
        self._proven, self._laps, self._lap, self._times = None, 0, [], []
        self._books.enter(self._due)
