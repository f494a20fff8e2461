"""How far apart two gradients are."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sums:
    """Squared norms and the dot product, which add up from parameters to their network."""

    actual: float = 0.0
    expected: float = 0.0
    difference: float = 0.0
    dot: float = 0.0

    def __add__(self, other: Sums) -> Sums:
        return Sums(
            self.actual + other.actual,
            self.expected + other.expected,
            self.difference + other.difference,
            self.dot + other.dot,
        )

    @property
    def distance(self) -> float:
        return math.sqrt(self.difference)

    @property
    def error(self) -> float:
        if not math.isfinite(self.difference):
            return math.nan
        return math.sqrt(self.difference / (self.expected or self.actual or 1.0))

    @property
    def cosine(self) -> float | None:
        lengths = math.sqrt(self.actual) * math.sqrt(self.expected)
        return max(-1.0, min(1.0, self.dot / lengths)) if 0 < lengths < math.inf else None


def between(actual: Tensor | None, expected: Tensor | None) -> Sums:
    """A tensor that is missing counts as zeros."""
    a, b = _flat(actual, like=expected), _flat(expected, like=actual)
    return Sums(float(a @ a), float(b @ b), float((a - b) @ (a - b)), float(a @ b))


def over_calls(actual: list[Tensor | None], expected: list[Tensor | None]) -> Sums:
    """Compare two steps' closure calls. The step with fewer stays at its last gradient.

    So a search that goes on after it has converged is no different, and one that stops early is.
    """
    pairs = (
        (actual[min(call, len(actual) - 1)], expected[min(call, len(expected) - 1)])
        for call in range(max(len(actual), len(expected)))
    )
    return sum((between(*pair) for pair in pairs), Sums())


def _flat(tensor: Tensor | None, like: Tensor | None) -> Tensor:
    if tensor is None:
        tensor = torch.zeros(0, device="cpu") if like is None else torch.zeros_like(like)
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.double().flatten()
