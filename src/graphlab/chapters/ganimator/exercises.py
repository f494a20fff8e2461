"""Exercises on stages that feed each other but learn from their own losses."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from graphlab.chapters._models import mlp, sgd
from graphlab.teaching.exercise import course_exercise
from graphlab.teaching.steps import exact_step


def _three_stages_build() -> dict[str, Any]:
    stages = nn.ModuleList(mlp(4, 4) for _ in range(3))
    return {
        "stages": stages,
        "optimizers": [sgd(stage) for stage in stages],
        "x": torch.randn(16, 4),
        "y": torch.randn(16, 4),
    }


def _three_stages_start(stages, optimizers, x, y):
    estimate = x
    for stage, optimizer in zip(stages, optimizers, strict=True):
        estimate = estimate + stage(estimate)
        optimizer.zero_grad()
        F.mse_loss(estimate, y).backward(retain_graph=True)
        optimizer.step()


def _three_stages_solution(stages, optimizers, x, y):
    estimate = x
    for stage, optimizer in zip(stages, optimizers, strict=True):
        estimate = estimate.detach()
        estimate = estimate + stage(estimate)
        optimizer.zero_grad()
        F.mse_loss(estimate, y).backward()
        optimizer.step()


def _three_stages_tempting(stages, optimizers, x, y):
    estimate = x
    for stage, optimizer in zip(stages, optimizers, strict=True):
        estimate = estimate + stage(estimate)
        optimizer.zero_grad()
        F.mse_loss(estimate, y).backward(retain_graph=True)
    for optimizer in optimizers:
        optimizer.step()


def _three_stages_reference(stages, optimizers, x, y):
    losses, estimate = {}, x
    for index, stage in enumerate(stages):
        estimate = stage(estimate) + estimate
        losses[optimizers[index]] = (estimate - y).square().mean()
    exact_step(losses)


THREE_STAGES = course_exercise(
    name="three_stages",
    task="Each of three stages refines the last one's estimate, and learns from its own loss only.",
    hints=[
        "Count the routes from one stage's loss back into the stage before it.",
        "One detach is enough, if it comes before the two routes part.",
    ],
    build=_three_stages_build,
    reference=_three_stages_reference,
    start=_three_stages_start,
    solution=_three_stages_solution,
    tempting_fix=_three_stages_tempting,
)


def _hidden_route_build() -> dict[str, Any]:
    drafter, refiner = mlp(4, 4), mlp(4, 4)
    return {
        "drafter": drafter,
        "refiner": refiner,
        "opt_drafter": sgd(drafter),
        "opt_refiner": sgd(refiner),
        "x": torch.randn(16, 4),
        "y": torch.randn(16, 4),
    }


def _hidden_route_start(drafter, refiner, opt_drafter, opt_refiner, x, y):
    draft = drafter(x)
    loss_draft = F.mse_loss(draft, y)
    loss_refine = F.mse_loss(refiner(draft.detach()), y - draft)
    opt_drafter.zero_grad()
    loss_draft.backward(retain_graph=True)
    opt_drafter.step()
    opt_refiner.zero_grad()
    loss_refine.backward()
    opt_refiner.step()


def _hidden_route_solution(drafter, refiner, opt_drafter, opt_refiner, x, y):
    draft = drafter(x)
    loss_draft = F.mse_loss(draft, y)
    loss_refine = F.mse_loss(refiner(draft.detach()), y - draft.detach())
    opt_drafter.zero_grad()
    loss_draft.backward()
    opt_drafter.step()
    opt_refiner.zero_grad()
    loss_refine.backward()
    opt_refiner.step()


def _hidden_route_tempting(drafter, refiner, opt_drafter, opt_refiner, x, y):
    draft = drafter(x)
    loss_draft = F.mse_loss(draft, y)
    loss_refine = F.mse_loss(refiner(draft.detach()), y - draft)
    opt_drafter.zero_grad()
    loss_draft.backward(retain_graph=True)
    opt_refiner.zero_grad()
    loss_refine.backward()
    opt_drafter.step()
    opt_refiner.step()


def _hidden_route_reference(drafter, refiner, opt_drafter, opt_refiner, x, y):
    draft = drafter(x)
    final = draft + refiner(draft)
    exact_step({opt_drafter: (draft - y).square().mean(), opt_refiner: (final - y).square().mean()})


HIDDEN_ROUTE = course_exercise(
    name="hidden_route",
    task="The refiner learns to predict what the draft got wrong. Each network learns from its "
    "own loss only. Someone has already detached the refiner's input.",
    hints=[
        "A loss sends gradient into both of its arguments.",
        "The refiner's target is computed from the draft. Detach that too.",
    ],
    build=_hidden_route_build,
    reference=_hidden_route_reference,
    start=_hidden_route_start,
    solution=_hidden_route_solution,
    tempting_fix=_hidden_route_tempting,
)


EXERCISES = [THREE_STAGES, HIDDEN_ROUTE]
