"""Following tensors that are computed from fresh constants alone, as an empty batch's loss is."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from graphlab.recorder.call import Call
from graphlab.recorder.state.weak_table import WeakTable
from graphlab.trace.events import Cut

_LINES_REMEMBERED = 4
_ZEROS = {"zeros", "zeros_like", "new_zeros"}
_FILLED = {"ones", "ones_like", "new_ones", "full", "full_like", "new_full"}
_FROM_DATA = {"tensor", "new_tensor", "as_tensor", "asarray", "scalar_tensor"}
MAKERS = _ZEROS | _FILLED | _FROM_DATA
_TAKE_NUMBERS_IN = {"__setitem__", "fill_", "add", "add_", "__radd__", "__iadd__"}


def kind_made(action: str, args: Sequence[object], result: Tensor) -> str | None:
    """What a call with no input tensor made: "zero", "constant", or nothing worth following."""
    if action in _ZEROS:
        return "zero" if result.is_floating_point() else None
    if action in _FROM_DATA and args and type(args[0]) in (int, float) and args[0] == 0:
        return "zero"
    is_constant = action in _FILLED or action in _FROM_DATA
    return "constant" if is_constant and result.is_floating_point() else None


def is_literal(call: Call, value: object) -> bool:
    return any(value is each for each in call.frame.f_code.co_consts)


def has_zero(table: WeakTable[tuple[Cut, ...]], values: Sequence[object]) -> bool:
    """Whether one of `values` is known to be 0, with no tensor being read."""
    for value in values:
        if isinstance(value, (int, float)) and value == 0:
            return True
        if id(value) in table.entries and {cut.how for cut in table.get(value) or ()} == {"zero"}:
            return True
    return False


def pass_on(
    table: WeakTable[tuple[Cut, ...]], call: Call, inputs: list[Tensor], outputs: list[Tensor]
) -> None:
    """Integers beside them do not count: a sum of zeros may be divided by a count."""
    if not any(id(each) in table.entries for each in inputs):
        return
    floating = [each for each in inputs if each.is_floating_point()]
    found = [None if each.requires_grad else table.get(each) for each in floating or inputs]
    # After `total += number`, the number matters and the constant does not.
    takes_number = call.action in _TAKE_NUMBERS_IN and any(
        isinstance(value, float) and not is_literal(call, value) for value in call.values
    )
    lines = {id(cut.place): cut for cuts in found for cut in cuts or ()}
    for output in outputs:
        if all(found) and not takes_number:
            table.put(output, tuple(lines.values())[-_LINES_REMEMBERED:])
        else:
            table.discard(output)
