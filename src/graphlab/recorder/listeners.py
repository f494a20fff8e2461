"""Where the recorder's events go."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from graphlab.recorder.values.reader import ValueReader
from graphlab.trace.events import Event
from graphlab.trace.light_events import LightEvent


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

    def add(self, listener: Listener) -> None:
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
        for listener in self.all:
            listener.take_light(event)

    def skip(self, events: int, rounds: int) -> None:
        for listener in self.all:
            listener.skip(events, rounds)
