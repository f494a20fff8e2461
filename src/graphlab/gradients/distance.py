"""How far apart two gradients are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from graphlab.gradients.sketch import Values


@dataclass(slots=True)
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


def between(actual: Values | None, expected: Values | None) -> Sums:
    """What is missing counts as zeros."""
    if actual is None or expected is None:
        given = expected if actual is None else actual
        size = 0.0 if given is None else _square(_flat(given))
        return Sums(0.0, size, size) if actual is None else Sums(size, 0.0, size)
    a, b = _flat(actual), _flat(expected)
    return Sums(_square(a), _square(b), _square(a - b), float(a @ b))


def over_calls(actual: Sequence[Values | None], expected: Sequence[Values | None]) -> Sums:
    """Compare two steps' closure calls. The step with fewer stays at its last gradient.

    So a search that goes on after it has converged is no different, and one that stops early is.
    """
    if len(actual) == len(expected) == 1:
        return between(actual[0], expected[0])
    pairs = (
        (actual[min(call, len(actual) - 1)], expected[min(call, len(expected) - 1)])
        for call in range(max(len(actual), len(expected)))
    )
    return sum((between(*pair) for pair in pairs), Sums())


def length(values: Values | None) -> float:
    return between(values, None).distance


def _square(vector: Any) -> float:
    return float(vector @ vector)


def _flat(values: Values) -> Any:
    if not isinstance(values, Tensor):
        return values.astype(float)
    if values.is_complex():
        values = torch.view_as_real(values.resolve_conj())
    return values.double().flatten()
