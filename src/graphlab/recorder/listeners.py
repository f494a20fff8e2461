"""Where the recorder's events go."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Protocol

from graphlab.recorder.values.reader import ValueReader
from graphlab.trace.events import Event
from graphlab.trace.light_events import LightEvent, Repeatable

_MAX_ROUTINES = 256


class Listener(Protocol):
    def take(self, event: Event, error: BaseException | None) -> None: ...

    @property
    def take_light(self) -> Callable[[LightEvent], None]: ...

    def skip(self, events: int, rounds: int) -> None:
        """Healthy rounds went by unrecorded. Negative counts take back some that now follow."""


class Listeners:
    """Passes each event to every recording that is open."""

    def __init__(self) -> None:
        self.all: tuple[Listener, ...] = ()
        self.value_readers: dict[Listener, ValueReader] = {}  # of those that asked for values
        self._told: set[Hashable] = set()
        self._repeats: dict[Hashable, Repeatable] = {}
        self.told_at_once = 0  # light events

    def add(self, listener: Listener) -> None:
        self.tell_repeats()
        self._told.clear()
        self.all += (listener,)

    def remove(self, listener: Listener) -> None:
        self.all = tuple(each for each in self.all if each is not listener)
        self.value_readers.pop(listener, None)

    def take(self, event: Event, error: BaseException | None) -> None:
        for listener in self.all:
            if listener in self.value_readers:
                self.value_readers[listener].take(event)
            listener.take(event, error)

    def take_light(self, event: LightEvent) -> None:
        if isinstance(event, Repeatable):
            self._told.clear()  # a rule may wait for what comes first after something unusual
        self._tell(event)

    def _tell(self, event: LightEvent) -> None:
        self.told_at_once += 1
        self.tell_repeats()
        for listener in self.all:
            listener.take_light(event)

    def take_routine(self, event: Repeatable, likeness: Hashable) -> None:
        """Take an event that no rule can object to. Once told, its like are only counted."""
        if (earlier := self._repeats.pop(likeness, None)) is not None:
            event.times += earlier.times
        elif likeness not in self._told:
            if len(self._told) >= _MAX_ROUTINES:
                self._told.clear()
            self._told.add(likeness)
            return self._tell(event)
        self._repeats[likeness] = event

    def tell_repeats(self) -> None:
        """The latest of each sort stands for all of them, and they keep their order."""
        while self._repeats:
            event = self._repeats.pop(next(iter(self._repeats)))
            for listener in self.all:
                listener.take_light(event)

    def skip(self, events: int, rounds: int) -> None:
        for listener in self.all:
            listener.skip(events, rounds)
