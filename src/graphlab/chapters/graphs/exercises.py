"""Exercises on graphs that are cut."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

from graphlab.chapters._models import mlp, regression
from graphlab.teaching.exercise import course_exercise
from graphlab.teaching.steps import exact_step


def _summed_losses_start(model, optimizer, x, y):
    prediction = model(x)
    squared = F.mse_loss(prediction, y)
    absolute = F.l1_loss(prediction, y)
    loss = torch.tensor([squared.item(), absolute.item()]).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _summed_losses_solution(model, optimizer, x, y):
    prediction = model(x)
    squared = F.mse_loss(prediction, y)
    absolute = F.l1_loss(prediction, y)
    loss = squared + absolute
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _summed_losses_tempting(model, optimizer, x, y):
    prediction = model(x)
    squared = F.mse_loss(prediction, y)
    absolute = F.l1_loss(prediction, y)
    loss = torch.tensor([squared.item(), absolute.item()], requires_grad=True).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _summed_losses_reference(model, optimizer, x, y):
    miss = model(x) - y
    exact_step({optimizer: miss.square().mean() + miss.abs().mean()})


SUMMED_LOSSES = course_exercise(
    name="summed_losses",
    task="Train the model on the sum of its squared error and its absolute error.",
    hints=[
        "Print loss.grad_fn. What does the new tensor know about where its numbers came from?",
        "item() gives a Python number, which has no graph. Combine the tensors themselves.",
    ],
    build=regression,
    reference=_summed_losses_reference,
    start=_summed_losses_start,
    solution=_summed_losses_solution,
    tempting_fix=_summed_losses_tempting,
)


def _frozen_judge_build() -> dict[str, Any]:
    return {**regression(), "judge": mlp(4, 3).requires_grad_(False)}


def _frozen_judge_start(model, judge, optimizer, x, y):
    prediction = model(x)
    with torch.no_grad():
        wanted = judge(y)
        seen = judge(prediction)
    loss = F.mse_loss(seen, wanted)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _frozen_judge_solution(model, judge, optimizer, x, y):
    prediction = model(x)
    with torch.no_grad():
        wanted = judge(y)
    seen = judge(prediction)
    loss = F.mse_loss(seen, wanted)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _frozen_judge_tempting(model, judge, optimizer, x, y):
    prediction = model(x)
    with torch.no_grad():
        wanted = judge(y)
        seen = judge(prediction)
    loss = F.mse_loss(seen.requires_grad_(), wanted)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _frozen_judge_reference(model, judge, optimizer, x, y):
    exact_step({optimizer: (judge(model(x)) - judge(y)).square().mean()})


FROZEN_JUDGE = course_exercise(
    name="frozen_judge",
    task="The judge is a fixed network. Train the model so that the judge sees the same features "
    "in its prediction as in y.",
    hints=[
        "The gradient has to pass through the judge to reach the model, even though the judge "
        "does not learn.",
        "The judge's weights already have requires_grad=False. Only the target may be computed "
        "under no_grad.",
    ],
    build=_frozen_judge_build,
    reference=_frozen_judge_reference,
    start=_frozen_judge_start,
    solution=_frozen_judge_solution,
    tempting_fix=_frozen_judge_tempting,
)


EXERCISES = [SUMMED_LOSSES, FROZEN_JUDGE]
