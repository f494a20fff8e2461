"""The loop that turns a variant into learning curves."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch

from graphlab.errors import GraphlabError
from graphlab.teaching.arguments import Arguments, Step, bind
from graphlab.trace.credentials import masked


@dataclass
class Training:
    """Learning curves: for each metric, its value on a fixed batch after each step so far.

    ``done`` counts up to ``steps``, unless ``error`` says why the run ended early.
    """

    variant: str
    steps: int
    done: int = 0
    curves: dict[str, list[float]] = field(default_factory=dict, repr=False)
    error: str | None = None


def run_training(
    training: Training,
    step: Step,
    models: Arguments,
    draw_batch: Callable[[], Arguments],
    evaluate: Callable[..., dict[str, torch.Tensor]],
    progress: Callable[[Training], object] | None,
) -> None:
    """Fill in ``training``, one step on a new batch at a time."""
    measure = bind(evaluate, {**models, **draw_batch()})  # on a batch that no step sees
    while training.done < training.steps:
        take_step = bind(step, {**models, **draw_batch()})
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # A measurement reports these.
                take_step()
        except (Exception, SystemExit) as error:
            training.error = masked(f"{type(error).__name__}: {error}")
            return
        for metric, value in metrics_of(measure).items():
            training.curves.setdefault(metric, []).append(value)
        training.done += 1
        if progress is not None:
            progress(training)


def metrics_of(evaluate: Callable[[], object]) -> dict[str, float]:
    with torch.no_grad():
        metrics = evaluate()
    if not isinstance(metrics, Mapping) or any(
        torch.as_tensor(v).numel() != 1 for v in metrics.values()
    ):
        raise GraphlabError('evaluate must return one number for each metric, as in {"loss": 0.5}.')
    return {metric: float(value) for metric, value in metrics.items()}
