"""Which of the writes to a saved tensor still stand, told from fingerprints of its bytes."""

from __future__ import annotations

from typing import NamedTuple

from graphlab.recorder.state.fingerprint import Fingerprint, undoes
from graphlab.trace.graph import Write

_REMEMBERED = 32


class _Change(NamedTuple):
    write: Write | None  # None for whatever went unobserved
    before: int
    after: int


class ByteHistory:
    """A write that was undone, as a finite difference undoes its nudge, is forgotten."""

    def __init__(self, original: Fingerprint) -> None:
        self.original = original
        self._latest = original
        self._waiting: list[
            tuple[Write | None, Fingerprint]
        ] = []  # to compare is to wait for a GPU
        self._standing: list[_Change] = []
        self._lost_track = False

    @property
    def is_full(self) -> bool:
        """So many changes stand that later ones are not worth a fingerprint each."""
        return len(self._standing) >= _REMEMBERED

    def add(self, write: Write | None, now: Fingerprint) -> None:
        self._waiting.append((write, now))
        if len(self._waiting) >= _REMEMBERED:
            self._compare()

    def skip(self, write: Write | None) -> None:
        """Another line than the one that stands accused may have undone its work."""
        accused = self._standing[0].write
        self._lost_track |= bool(write and accused and _line(write) != _line(accused))

    def culprit(self, now: Fingerprint) -> Write | None:
        """The first write that still stands, now that the bytes differ from the original."""
        self._waiting.append((None, now))
        self._compare()
        return self._standing[0].write if self._standing and not self._lost_track else None

    def reset(self) -> None:
        """The bytes are the original ones again."""
        self._latest, self._lost_track = self.original, False
        self._waiting, self._standing = [], []

    def _compare(self) -> None:
        waiting, self._waiting = self._waiting, []
        for write, after in waiting:
            change = _Change(write, int(self._latest), int(after))
            if change.after == int(self.original):
                self.reset()
            elif change.after != change.before:
                self._take(change)
                self._latest = change.after

    def _take(self, change: _Change) -> None:
        for position, earlier in enumerate(self._standing):
            if change.after == earlier.before:
                del self._standing[position:]
                return
            if undoes((change.before, change.after), (earlier.before, earlier.after)):
                del self._standing[position]
                return
        self._standing.append(change)


def _line(write: Write) -> object:
    return write.place and write.place.key
