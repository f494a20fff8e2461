"""Turning records that refer to each other into rows of JSON, and back, with no recursion."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from graphlab.trace import events, findings, graph, places

_RECORDS: dict[str, type] = {
    record.__name__: record
    for record in (
        *(places.Line, places.Place, places.Moment),
        *(graph.Module, graph.Buffer, graph.Write, graph.Change, graph.Saved),
        *(graph.Region, graph.Node),
        *(events.Cut, events.Use, events.Failure, events.FlagReading, events.Gradient),
        *(events.Op, events.Backward, events.Step, events.Look),
        *(findings.NamedTensor, findings.Beat, findings.Finding),
    )
}


class Writer:
    """A record is written after all that it refers to, as {"Node": 7} refers to row 7 of Node."""

    def __init__(self) -> None:
        self.tables: dict[str, list[dict[str, Any]]] = {}
        self.files: set[str] = set()
        self._references: dict[int, dict[str, int]] = {}

    def write(self, record: Any) -> dict[str, int]:
        stack = [record]
        while stack:
            top = stack[-1]
            if id(top) in self._references:
                stack.pop()
            elif waiting := [each for each in _referents(top) if id(each) not in self._references]:
                stack += waiting
            else:
                self._add_row(stack.pop())
        return self._references[id(record)]

    def _add_row(self, record: Any) -> None:
        name = type(record).__name__
        rows = self.tables.setdefault(name, [])
        self._references[id(record)] = {name: len(rows)}
        rows.append(
            {
                field.name: self._encode(value)
                for field in fields(record)
                if (value := getattr(record, field.name)) != field.default
            }
        )
        if isinstance(record, places.Line):
            self.files.add(record.file)

    def _encode(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [self._encode(item) for item in value]
        return self._references[id(value)] if is_dataclass(value) else value


def _referents(record: Any) -> Iterator[Any]:
    for field in fields(record):
        value = getattr(record, field.name)
        yield from filter(is_dataclass, value if isinstance(value, tuple) else (value,))


class Reader:
    """Builds only the known records, and checks every value against its declared type."""

    def __init__(self, tables: dict[str, list[dict[str, Any]]]) -> None:
        self._rows: dict[str, list[Any]] = {
            name: [object.__new__(_RECORDS[name]) for _ in rows] for name, rows in tables.items()
        }
        for name, rows in tables.items():
            kinds = _field_types(name)
            for record, row in zip(self._rows[name], rows, strict=True):
                record.__init__(**{key: self.read(value, kinds[key]) for key, value in row.items()})
        for index, row in enumerate(tables.get("Node", ())):
            if any(parent and parent["Node"] >= index for parent in row.get("parents", ())):
                raise ValueError("a node comes before its parent")

    def read(self, value: Any, kind: Any) -> Any:
        options = get_args(kind) if isinstance(kind, UnionType) else (kind,)
        if isinstance(value, list):
            for option in options:
                if (container := get_origin(option)) in (tuple, list):
                    return container(self.read(item, get_args(option)[0]) for item in value)
        elif isinstance(value, dict):
            ((name, index),) = value.items()
            if index >= 0 and any(option in _RECORDS[name].__mro__ for option in options):
                return self._rows[name][index]
        elif type(value) in options:
            return value
        raise TypeError(f"a {type(value).__name__} stands where {kind} belongs")


@cache
def _field_types(name: str) -> dict[str, Any]:
    return get_type_hints(_RECORDS[name])
