"""Measure the gradients that a training step consumed against those of a reference."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from graphlab.errors import GraphlabError
from graphlab.gradients.comparing import capture, measure
from graphlab.gradients.comparing.result import Comparison, NetworkResult, ParameterResult
from graphlab.gradients.random_state import seeded
from graphlab.gradients.repeating import repeatable
from graphlab.gradients.runs import Run
from graphlab.gradients.switches import switches_restored

__all__ = ["Comparison", "NetworkResult", "ParameterResult", "compare"]


def compare(
    candidate: Callable[[], object],
    reference: Callable[[], object],
    *,
    seed: int = 0,
    tolerance: float | None = None,
) -> Comparison:
    """Run two training steps from the same random state, and compare the gradients they consumed.

    Each function takes no arguments, builds its own models and steps its optimizers. The
    reference may return ``{network: {parameter: gradient}}`` instead of stepping. A candidate
    that raises, leaves a gradient out or produces a NaN gives a result, not an exception.

    ``tolerance`` is the largest relative error that counts as correct. By default it follows each
    gradient's type: 1e-6 for float64, 1e-4 for float32 and 5e-2 for half precision. Where a larger
    error could be rounding, both functions are called again to find out.
    """
    for role, function in (("candidate", candidate), ("reference", reference)):
        if not callable(function):
            raise GraphlabError(
                f"The {role} must be a function, not {type(function).__name__}: "
                "pass it without calling it."
            )
    if tolerance is not None and not tolerance >= 0:
        raise GraphlabError(f"The tolerance must be zero or more, not {tolerance}.")

    def run_both(disturbance: tuple[int, int] | None) -> list[Run]:
        settings = replace(capture.EXACT, disturbance=disturbance)
        with seeded(seed), switches_restored(), repeatable():
            expected = capture.capture_reference(reference, settings=settings)
        with seeded(seed), switches_restored(), repeatable():
            return [capture.capture(candidate, settings=settings), expected]

    actual, expected = run_both(None)
    return measure.measure(actual, expected, tolerance, run_both)
