"""Small questions about tensors, answered for every kind of tensor without side effects."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from graphlab.recorder.interrupts import pass_on
from graphlab.trace.graph import Shape


def tensors_in(values: Iterable[Any], depth: int = 4) -> list[Tensor]:
    """The tensors among `values` and in the lists and tuples among them."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        # A long list that starts with a number is data, and is not worth reading.
        elif (
            isinstance(value, (list, tuple))
            and depth  # a list may hold itself
            and (len(value) < 64 or not isinstance(value[0], (int, float)))
        ):
            found += tensors_in(value, depth - 1)
    return found


def version_of(tensor: Tensor) -> int | None:
    try:
        return tensor._version
    except RuntimeError as error:  # inference tensors have no counter
        pass_on(error)
        return None


def shape_of(tensor: Tensor) -> Shape:
    """A lazy parameter has no `shape`, and a subclass's own `size` is the user's code."""
    return () if tensor.is_nested else tuple(Tensor.size(tensor))


def base_of(tensor: Tensor) -> Tensor:
    base = tensor._base
    return tensor if base is None else base


def is_refused_view(tensor: Tensor) -> bool:
    """Whether torch would raise on any use of it, because its base was written to."""
    try:
        _ = tensor.grad_fn
    except RuntimeError as error:
        pass_on(error)
        return True
    return False


def graph_holder(tensor: Tensor) -> Tensor:
    """The tensor whose `grad_fn` is safe to read: torch rebuilds a view's, and may raise."""
    base = tensor._base
    return base if base is not None and base.requires_grad else tensor


@cache
def label(dtype_or_device: torch.dtype | torch.device) -> str:
    return str(dtype_or_device).removeprefix("torch.")
