"""The names that a piece of code uses, among them those of the functions that it defines."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from types import CodeType

READS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS")


def names_in(code: CodeType, *instructions: str) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in instructions)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant, *instructions)
