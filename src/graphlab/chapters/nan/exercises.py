"""Exercises on a NaN: born in the forward, born in the backward, and entered with the data."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphlab.chapters._models import regression
from graphlab.teaching.exercise import course_exercise
from graphlab.teaching.steps import exact_step


def _classifier_with_outlier(label_of: Callable[[Tensor], Tensor]) -> dict[str, Any]:
    """The first example's scores lie 2,000 apart, so softmax gives 0 and 1 even in float64."""
    model = nn.Linear(4, 3)
    x, labels = torch.randn(8, 4), torch.randint(3, (8,))
    with torch.no_grad():
        best, second, _ = (model.weight @ x[0]).sort(descending=True).values
        x[0] *= 2000 / (best - second)
        labels[0] = label_of(model(x[0]))
    # Small steps, so that the outlier is still one in the next call.
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-5)
    return {"model": model, "optimizer": optimizer, "x": x, "labels": labels}


def _surprises(model, x, labels):
    """Minus the logarithm of each label's probability, with no probability ever formed."""
    rows = zip(model(x), labels.tolist(), strict=True)
    return torch.stack([(scores - scores[label]).logsumexp(dim=0) for scores, label in rows])


def _sure_and_wrong_start(model, optimizer, x, labels):
    probabilities = model(x).softmax(dim=1)
    log_probabilities = probabilities.log()
    loss = F.nll_loss(log_probabilities, labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _sure_and_wrong_solution(model, optimizer, x, labels):
    log_probabilities = model(x).log_softmax(dim=1)
    loss = F.nll_loss(log_probabilities, labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _sure_and_wrong_tempting(model, optimizer, x, labels):
    probabilities = model(x).softmax(dim=1)
    log_probabilities = probabilities.clamp(min=1e-8).log()
    loss = F.nll_loss(log_probabilities, labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _sure_and_wrong_reference(model, optimizer, x, labels):
    exact_step({optimizer: _surprises(model, x, labels).mean()})


SURE_AND_WRONG = course_exercise(
    name="sure_and_wrong",
    task="Train the model on the mean cross-entropy of all eight examples. It is very sure about "
    "the first one, and wrong. It must learn from that one too.",
    hints=[
        "The first example's label has a probability so small that it rounds to 0. A constant or a "
        "clamp makes the loss finite, but what gradient does that example then send?",
        "The logarithm of that probability is an ordinary number. log_softmax computes it from the "
        "scores, without ever forming the probability.",
    ],
    build=partial(_classifier_with_outlier, torch.argmin),
    reference=_sure_and_wrong_reference,
    start=_sure_and_wrong_start,
    solution=_sure_and_wrong_solution,
    tempting_fix=_sure_and_wrong_tempting,
)


def _sure_and_right_start(model, optimizer, x, labels):
    losses = F.cross_entropy(model(x), labels, reduction="none")
    doubt = 1 - torch.exp(-losses)
    focus = doubt**0.5
    loss = (focus * losses).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _sure_and_right_solution(model, optimizer, x, labels):
    losses = F.cross_entropy(model(x), labels, reduction="none")
    doubt = 1 - torch.exp(-losses)
    focus = doubt.clamp(min=1e-8) ** 0.5
    loss = (focus * losses).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _sure_and_right_tempting(model, optimizer, x, labels):
    losses = F.cross_entropy(model(x), labels, reduction="none")
    doubt = 1 - torch.exp(-losses)
    focus = doubt.detach() ** 0.5
    loss = (focus * losses).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _sure_and_right_reference(model, optimizer, x, labels):
    others = _surprises(model, x[1:], labels[1:])
    exact_step({optimizer: others @ (1 - 1 / others.exp()).sqrt() / len(x)})


SURE_AND_RIGHT = course_exercise(
    name="sure_and_right",
    task="Train the model on the mean of focus * losses over all eight examples, with the gradient "
    "going through both factors. The model is sure about the first example, and right, so that one "
    "adds 0 to the loss and to the gradient.",
    hints=[
        "The loss is finite, so look for a slope that is not. What is the first example's doubt?",
        "A power of 0.5 is a root. Keep its input above 0, by so little that the other examples do "
        "not notice.",
    ],
    build=partial(_classifier_with_outlier, torch.argmax),
    reference=_sure_and_right_reference,
    start=_sure_and_right_start,
    solution=_sure_and_right_solution,
    tempting_fix=_sure_and_right_tempting,
)


def _missing_readings_build() -> dict[str, Any]:
    arguments = regression(outputs=3)
    arguments["y"][[1, 4, 4, 9], [0, 0, 2, 1]] = torch.nan
    return arguments


def _missing_readings_start(model, optimizer, x, y):
    errors = (model(x) - y).square()
    loss = errors.nanmean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _missing_readings_solution(model, optimizer, x, y):
    known = ~y.isnan()
    errors = (model(x)[known] - y[known]).square()
    loss = errors.mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _missing_readings_tempting(model, optimizer, x, y):
    errors = (model(x) - y.nan_to_num()).square()
    loss = errors.mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _missing_readings_reference(model, optimizer, x, y):
    pairs = zip(model(x).flatten(), y.flatten().tolist(), strict=True)
    errors = [(guess - reading) ** 2 for guess, reading in pairs if not math.isnan(reading)]
    exact_step({optimizer: torch.stack(errors).mean()})


MISSING_READINGS = course_exercise(
    name="missing_readings",
    task="Each row of y holds three readings, and a missing one is NaN. Train the model on the "
    "mean squared error over the readings that are there: all of those, and no others.",
    hints=[
        "nanmean sends a gradient of 0 to each missing reading. The backward of square multiplies "
        "that by the difference that it saved. What is that difference?",
        "Pick the known readings before you square, with the mask ~y.isnan(). If you fill the gaps "
        "instead, keep them out of both the sum and the count.",
    ],
    build=_missing_readings_build,
    reference=_missing_readings_reference,
    start=_missing_readings_start,
    solution=_missing_readings_solution,
    tempting_fix=_missing_readings_tempting,
)


EXERCISES = [SURE_AND_WRONG, SURE_AND_RIGHT, MISSING_READINGS]
