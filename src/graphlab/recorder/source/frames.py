"""Reading frames and bytecode without changing them."""

from __future__ import annotations

import dis
import inspect
import sys
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType, TracebackType
from typing import Any

RETURNED = "return"  # a keyword, so no variable has this name
_PADDING = {"EXTENDED_ARG", "NOP", "NOT_TAKEN"}
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def positions_of(error: BaseException) -> list[tuple[FrameType, int]]:
    """Each frame with its instruction, from where `error` was raised outwards."""
    inner: list[tuple[FrameType, int]] = []
    link: TracebackType | None = error.__traceback__
    while link is not None:
        inner.append((link.tb_frame, link.tb_lasti))
        link = link.tb_next
    callers = outwards(inner[0][0].f_back) if inner else ()
    return [*reversed(inner), *((frame, frame.f_lasti) for frame in callers)]


def variables(frame: FrameType) -> dict[str, Any]:
    """A copy of a frame's local variables."""
    snapshot = frame.f_locals
    copy = dict(snapshot)
    code = frame.f_code
    # Before Python 3.13 the frame keeps this snapshot, which would keep deleted tensors alive.
    # It is ours to empty unless the program holds it too, from locals().
    is_function = code.co_flags & inspect.CO_OPTIMIZED
    if type(snapshot) is dict and is_function and sys.getrefcount(snapshot) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return copy


def line_of(code: CodeType, offset: int) -> int:
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return next(lines, None) or code.co_firstlineno


def destination(code: CodeType, offset: int) -> str | None:
    """The variable that takes the result of the instruction at `offset`, or `RETURNED`."""
    instructions = _instructions(code)
    following = bisect_right(instructions, offset, key=lambda instruction: instruction.offset)
    following += instructions[following - 1].opname == "PRECALL"
    if following >= len(instructions):
        return None
    instruction = instructions[following]
    if instruction.opname == "RETURN_VALUE":
        return RETURNED
    return _stored(instruction)[0] if instruction.opname.startswith(_STORES) else None


@lru_cache(maxsize=256)
def loop_variables(code: CodeType) -> frozenset[str]:
    names: set[str] = set()
    in_target = False
    for instruction in _instructions(code):
        if in_target and instruction.opname.startswith(_STORES):
            names.update(_stored(instruction))
        elif instruction.opname != "UNPACK_SEQUENCE":
            in_target = instruction.opname == "FOR_ITER"
    return frozenset(names)


def _stored(instruction: dis.Instruction) -> tuple[str, ...]:
    names = instruction.argval
    if instruction.opname == "STORE_FAST_LOAD_FAST":
        return names[:1]
    return names if isinstance(names, tuple) else (names,)


@lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname not in _PADDING]
