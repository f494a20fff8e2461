"""Following the square that a column and a row make, to see whether a loss only totals it.

Pairs that are meant go on through a kernel, a hinge, a mask or another matrix. Only the few rounds
after a new line are followed.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from torch import Tensor, nn

from graphlab.recorder.call import Call
from graphlab.recorder.cuts.trails import PRODUCTS, SUMS
from graphlab.recorder.observe.training.live_graph import kind_of, parents_of
from graphlab.recorder.source.sites import Sites
from graphlab.recorder.state.storages import tick
from graphlab.recorder.state.tensors import base_of, shape_of, tensors_in, version_of
from graphlab.recorder.state.weak_table import WeakTable
from graphlab.recorder.torch_internals import autograd
from graphlab.trace.light_events import Broadcast

BROADCAST = "graphlab broadcast"  # in the metadata of the node that totals a square
_LOSSES = {
    *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"),
    *("poisson_nll_loss", "gaussian_nll_loss"),
}
_BENDS = {"pow", "pow_", "__pow__", "square", "square_", "abs", "abs_", "min", "minimum"}
_PASSES = {"neg", "detach", "data", "clone", "float", "double", "to", "squeeze", "flatten"}
_CLAMPS = {"clamp", "clip"}
_TOTALS = {"mean", "sum", "norm", "linalg_norm", "linalg_vector_norm"}
_MEETINGS = SUMS | PRODUCTS | _LOSSES
ON_SQUARES = frozenset(_MEETINGS | _BENDS | _PASSES | _CLAMPS | _TOTALS | {"exp"})
_ADDS_AN_AXIS = re.compile(r"None\s*\]|newaxis|unsqueeze|(view|reshape)\([^()]*,\s*1\)")
_ELEMENTWISE = {"Mul", "Div", "Add", "Sub", "Rsub", "Neg", "Pow", "Exp", "Log", "ToCopy"}


class _Square(NamedTuple):
    birth: Broadcast
    is_spelled_out: bool  # the program gave a vector its second axis, as in `a[:, None] - b`
    matters: bool  # the mean of `column + row` is still the mean of the N sums
    is_ratio: bool = False  # of two policies, as in `(log_prob - old).exp()`
    version: int | None = None


class Broadcasts:
    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self.squares: WeakTable[_Square] = WeakTable()

    def after_call(self, call: Call) -> None:
        """After one of the `ON_SQUARES`, whose result is a plain tensor."""
        result, action = call.result, call.action
        shape = shape_of(result)
        is_square = len(shape) == 2 and shape[0] == shape[1] > 1
        if not (is_square or action in _LOSSES or id(call.values[0]) in self.squares.entries):
            return
        operands = [each for each in tensors_in(call.values) if Tensor.numel(each) > 1]
        square = self._carried(call, operands) or self._born(call, operands)
        if square is None:
            return
        if action == "exp" and not square.matters:
            square = square._replace(is_ratio=True)
        elif action == "exp" or (action in _CLAMPS and not square.is_ratio):
            return  # a kernel, or a hinge
        is_reduced_loss = action in _LOSSES and not shape
        matters = square.matters or action in _LOSSES or action in _BENDS or "norm" in action
        matters |= action in PRODUCTS and len(operands) > 1
        if shape:
            self.squares.put(result, square._replace(matters=matters, version=version_of(result)))
        elif result.grad_fn and matters:
            # A loss function compares like with like, however the column came about.
            is_lopsided = is_reduced_loss and len({*map(shape_of, operands[:2])}) > 1
            if is_lopsided or not square.is_spelled_out:
                result.grad_fn.metadata[BROADCAST] = square.birth

    def _carried(self, call: Call, operands: list[Tensor]) -> _Square | None:
        written = {id(tensor): version for tensor, version in call.targets}
        found = []
        for tensor in operands:
            square = self.squares.get(tensor)
            if square and square.version == written.get(id(tensor), version_of(tensor)):
                found.append(square)
            elif sum(size > 1 for size in shape_of(tensor)) > 1:
                return None  # a matrix in its own right, such as a mask
        if not found or (call.action == "min" and len(operands) == 1):
            return None
        is_spelled_out = any(each.is_spelled_out for each in found)
        matters = any(each.matters for each in found)
        return found[0]._replace(is_spelled_out=is_spelled_out, matters=matters)

    def _born(self, call: Call, operands: list[Tensor]) -> _Square | None:
        if call.action not in _MEETINGS or len(operands) < 2:
            return None
        row, column = sorted(operands[:2], key=Tensor.dim)
        if row.dim() != 1 or shape_of(column) != (*shape_of(row), 1):
            return None
        if base_of(row) is base_of(column) or shape_of(row) == (0,):
            return None  # each with each other
        if any(isinstance(base_of(each), nn.Parameter) for each in (row, column)):
            return None  # weights are no batch, though they may be as many
        place = self._sites.here(call.frame)[0].place
        shapes = shape_of(operands[0]), shape_of(operands[1])
        is_spelled_out = _was_a_vector(column, place.text if place else "")
        return _Square(Broadcast(tick(), place, call.action, shapes), is_spelled_out, False)


def _was_a_vector(column: Tensor, line: str) -> bool:
    node = column.grad_fn
    if node is None:
        return base_of(column).dim() == 1 or _ADDS_AN_AXIS.search(line) is not None
    while kind_of(node) in _ELEMENTWISE:
        node = next(filter(None, parents_of(node)))
    parent = parents_of(node)[0] if kind_of(node) in ("Unsqueeze", "View", "UnsafeView") else None
    output = autograd.output_of(parent) if parent else None
    return output is not None and len(output.shape) == 1
