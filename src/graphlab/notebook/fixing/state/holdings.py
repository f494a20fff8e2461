"""Which objects one object holds in its slots, attributes and items, and putting them back."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Mapping
from itertools import chain
from operator import is_
from typing import Any

from graphlab.notebook.fixing.state.kinds import Kind

_EMPTY = object()  # a slot with no value


class Holdings:
    """It goes past the methods of a subclass, which may forbid a change or react to it."""

    __slots__ = ("_base", "_fields", "_items", "_owner", "_values")

    def __init__(self, owner: Any, kind: Kind) -> None:
        self._owner, self._fields = owner, kind.fields
        self._values = [_read(field, owner) for field in kind.fields]
        self._base: Any = kind.container
        self._items = self._items_now()

    def held(self) -> list[Any]:
        return [each for each in self._values if each is not _EMPTY] + self._items

    def put(self, stand_ins: Mapping[int, object] | None = None) -> None:
        """Make it hold what it held, or the stand-in for each object whose id is given."""
        owner, items = self._owner, self._items
        for field, kept in zip(self._fields, self._values, strict=True):
            value = stand_ins.get(id(kept), kept) if stand_ins else kept
            if _read(field, owner) is not value:
                field.__delete__(owner) if value is _EMPTY else field.__set__(owner, value)
        if stand_ins:
            items = [stand_ins.get(id(each), each) for each in items]
        if not _are_same(self._items_now(), items):
            self._refill(items)

    def _items_now(self) -> list[Any]:
        """Keys and values take turns."""
        owner, base = self._owner, self._base
        if base is type:
            return list(chain.from_iterable(vars(owner).items()))
        if base in (dict, OrderedDict):
            return list(chain.from_iterable(base.items(owner)))
        return list(base.__iter__(owner)) if base else []

    def _refill(self, items: list[Any]) -> None:
        owner, base = self._owner, self._base
        if base in (list, deque, set):
            base.clear(owner)
            (set.update if base is set else base.extend)(owner, items)
            return
        keys, now = items[::2], self._items_now()
        put, drop = (
            (type.__setattr__, type.__delattr__)
            if base is type
            else (base.__setitem__, base.__delitem__)
        )
        # Only what differs is touched, since a namespace must not be empty even for a moment.
        wanted = set(map(id, keys))
        staying = {
            id(key): each
            for key, each in zip(now[::2], now[1::2], strict=True)
            if id(key) in wanted
        }
        if base is not type:
            in_order = 0
            for key, present in zip(keys, staying, strict=False):
                if id(key) != present:
                    break
                in_order += 1
            staying = {id(key): staying[id(key)] for key in keys[:in_order]}
        for key in now[::2]:
            if id(key) not in staying:
                drop(owner, key)
        for key, value in zip(keys, items[1::2], strict=True):
            if staying.get(id(key), _EMPTY) is not value:
                put(owner, key, value)


def _read(field: Any, owner: object) -> object:
    try:
        return field.__get__(owner)
    except (AttributeError, ValueError):
        return _EMPTY


def _are_same(some: list[Any], others: list[Any]) -> bool:
    return len(some) == len(others) and all(map(is_, some, others))
