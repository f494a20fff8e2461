"""Small stand-ins for gradients and weights, so that many steps of a large model fit in memory."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Vector = NDArray[np.floating]

_EARLY_STEPS = 12
_EARLY_SLOTS, _LATE_SLOTS = 2**15, 2**8
_SAMPLED_WEIGHTS = 32


def sketch(gradient: Tensor, step: int) -> Vector:
    """The gradient as a flat vector, folded if it is long. `step` counts from 0.

    Folding gives each element a fixed random sign and adds it to one of a few slots. That is
    linear, so sums stay sums, and it keeps lengths to within about 1 / sqrt(slots).
    """
    values = _as_vector(gradient)
    return refold(values * _signs(len(values)), step)


def refold(vector: Vector, step: int) -> Vector:
    """The sketch that a gradient of an earlier step has at this one."""
    slots = _EARLY_SLOTS if step < _EARLY_STEPS else _LATE_SLOTS
    if len(vector) <= slots:
        return vector
    return np.pad(vector, (0, -len(vector) % slots)).reshape(-1, slots).sum(0)


def sample(weights: Tensor) -> Vector:
    flat = weights.detach().to_dense().flatten()
    return _as_vector(flat[:: max(1, len(flat) // _SAMPLED_WEIGHTS)]).copy()


def length(vector: Vector) -> float:
    return float(np.linalg.norm(vector))


def _as_vector(tensor: Tensor) -> Vector:
    dense = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg()
    real = torch.view_as_real(dense) if dense.is_complex() else dense
    return (real if real.dtype == torch.float64 else real.float()).numpy().ravel()


@lru_cache(maxsize=64)
def _signs(count: int) -> NDArray[np.int8]:
    return np.random.default_rng(0).integers(2, size=count, dtype=np.int8) * 2 - 1
