"""A table keyed by identity that keeps none of its keys alive."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from graphlab.recorder.torch_internals.autograd import OwnRef

Value = TypeVar("Value")


class _Entry(OwnRef):
    __slots__ = ("key", "value")
    key: int
    value: Any


class WeakTable(Generic[Value]):
    """Unlike WeakKeyDictionary it never calls a key's `==`, and runs no Python when a key dies.

    Python code in a weakref callback could swallow a KeyboardInterrupt, or be compiled by Dynamo.
    """

    def __init__(self) -> None:
        self.entries: dict[int, _Entry] = {}
        self._dead: list[_Entry] = []
        self._bury = self._dead.append

    def get(self, key: object) -> Value | None:
        entry = self.entries.get(id(key))
        return entry.value if entry is not None and entry() is key else None

    def put(self, key: object, value: Value) -> None:
        if self._dead:
            self.sweep()
        entry = _Entry(key, self._bury)
        entry.value = value
        entry.key = id(key)
        self.entries[entry.key] = entry

    def items(self) -> list[tuple[Any, Value]]:
        return [(key, e.value) for e in list(self.entries.values()) if (key := e()) is not None]

    def discard(self, key: object) -> None:
        self.entries.pop(id(key), None)

    def sweep(self) -> None:
        while self._dead:
            entry = self._dead.pop()
            if self.entries.get(entry.key) is entry:
                del self.entries[entry.key]

    def clear(self) -> None:
        self.entries.clear()
        self._dead.clear()
