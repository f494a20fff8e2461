"""The fast path of training: a loop's `zero_grad`, backward and step are compared and counted.

Each of them is an *entry* for the ledger: one of its methods, with the facts that were read from
the program. An entry can therefore be made late, and it comes to the same. A *lap* is the entries
from one step up to the next that is like it. Once a lap has left the ledger as it found it, and
has told the rules nothing, equal laps are only counted. Whatever else happens *settles* them first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from graphlab.recorder.guard import Guard

Entry = tuple[Any, ...]
_LONGEST_LAP = 256  # entries


class Books(Protocol):
    def is_at_rest(self) -> bool:
        """Whether entries may begin to wait."""

    def state(self) -> object:
        """All that decides what becomes of the next entry, and how much has been told."""

    def enter(self, entries: Sequence[Entry], times: Sequence[int], laps: int) -> None: ...


class Routine:
    def __init__(self, guard: Guard, books: Books) -> None:
        self._guard, self._books = guard, books
        self.unstarted: Callable[[], object] | None = None  # starts the backward that is running
        self._lap: list[Entry] = []
        self._times: list[int] = []
        self._last: Entry | None = None  # the step that ends a lap
        self._state: object = None  # after the latest lap that was entered
        self._proven: list[Entry] | None = None
        self._laps = 0  # that were equal to it
        self._latest_times: list[int] = []

    def is_on(self) -> bool:
        if not self._guard.owed and self._books.is_at_rest():
            self._guard.owed = self.settle
        return bool(self._guard.owed) and not self.unstarted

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
        if not self._guard.owed:
            return
        self._guard.owed = self._last = self._state = None
        start, self.unstarted = self.unstarted, None
        self._enter()
        if start:
            start()

    def _enter(self) -> None:
        proven, laps, lap, times = self._proven, self._laps, self._lap, self._times
        self._proven, self._laps, self._lap, self._times = None, 0, [], []
        if proven and laps:
            self._books.enter(proven, self._latest_times, laps)
        self._books.enter(lap, times, 1)
