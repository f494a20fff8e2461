"""What is kept of a gradient or a weight: an exact copy, or a sketch so that many steps fit.

Sketches are NumPy's arrays, which are lighter than tensors. Exact copies need no NumPy.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from numpy.typing import NDArray

Vector: TypeAlias = "NDArray[Any]"
Values: TypeAlias = "Tensor | Vector"

_EARLY_STEPS = 12
_EARLY_SLOTS, _LATE_SLOTS = 2**10, 2**8
_SAMPLED_WEIGHTS = 32


def can_be_trained(tensor: Tensor) -> bool:
    is_inexact = tensor.is_floating_point() or tensor.is_complex()
    return is_inexact and not (tensor.is_meta or nn.parameter.is_lazy(tensor))


def local(tensor: Tensor) -> Tensor:
    """The tensor's own memory, which for a `DTensor` is this rank's shard."""
    return getattr(tensor.detach(), "to_local", tensor.detach)()


def cpu_copy(tensor: Tensor | None, scale: Tensor | None = None) -> Tensor | None:
    if tensor is None:
        return None
    copy = local(tensor).to_dense().to("cpu", copy=True)
    return copy if scale is None else copy / scale.item()


def sketch(gradient: Tensor, step: int) -> Vector:
    """The gradient as a flat vector, folded if it is long. `step` counts from 0.

    Folding gives each element a fixed random sign and adds it to one of a few slots. That is
    linear, so sums stay sums, and it keeps lengths to within about 1 / sqrt(slots).
    """
    values = _real(local(gradient).to_dense())
    return refold((values * _signs(len(values))).numpy(), step).copy()


def refold(vector: Vector, step: int) -> Vector:
    """The sketch that a gradient of an earlier step has at this one."""
    slots = _EARLY_SLOTS if step < _EARLY_STEPS else _LATE_SLOTS
    if len(vector) <= slots:
        return vector
    rest = len(vector) % slots
    folded: Vector = vector[: len(vector) - rest].reshape(-1, slots).sum(0)
    folded[:rest] += vector[len(vector) - rest :]
    return folded


def sample(weights: Tensor, count: int = _SAMPLED_WEIGHTS) -> Tensor:
    """At least `count` of them if there are so many, evenly spread."""
    dense = local(weights).to_dense()
    is_freed = type(dense) is Tensor and not dense.untyped_storage().nbytes()  # as FSDP leaves it
    flat = dense.new_empty(0) if is_freed else dense.flatten()
    stride = max(1, len(flat) // count)
    while math.gcd(stride, len(flat)) > 1:  # or all could lie in one column
        stride -= 1
    return _real(flat[::stride]).clone()


def outline(weights: Tensor) -> Vector:
    """A sample, and the least and the greatest weight, which are the first to be clipped."""
    values, whole = sample(weights), local(weights)
    if 0 < len(values) < whole.numel() and not whole.is_complex():
        values = torch.cat([values, _real(torch.stack(whole.to_dense().aminmax()))])
    return values.numpy().copy()


def _real(tensor: Tensor) -> Tensor:
    dense = tensor.cpu().resolve_conj().resolve_neg()
    real = torch.view_as_real(dense) if dense.is_complex() else dense
    return (real if real.dtype == torch.float64 else real.float()).flatten()


@lru_cache(maxsize=64)
def _signs(count: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(2, (count,), generator=generator, dtype=torch.int8, device="cpu") * 2 - 1
