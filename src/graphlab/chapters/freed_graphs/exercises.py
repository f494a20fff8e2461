"""Exercises on graphs that two backwards share."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from graphlab.chapters._models import sgd, two_heads
from graphlab.teaching.exercise import course_exercise
from graphlab.teaching.steps import exact_step


def _shared_trunk_start(trunk, head_a, head_b, optimizer, x, y_a, y_b):
    features = trunk(x)
    loss_a = F.mse_loss(head_a(features), y_a)
    loss_b = F.mse_loss(head_b(features), y_b)
    optimizer.zero_grad()
    loss_a.backward()
    loss_b.backward()
    optimizer.step()


def _shared_trunk_solution(trunk, head_a, head_b, optimizer, x, y_a, y_b):
    features = trunk(x)
    loss_a = F.mse_loss(head_a(features), y_a)
    loss_b = F.mse_loss(head_b(features), y_b)
    optimizer.zero_grad()
    (loss_a + loss_b).backward()
    optimizer.step()


def _shared_trunk_tempting(trunk, head_a, head_b, optimizer, x, y_a, y_b):
    features = trunk(x)
    loss_a = F.mse_loss(head_a(features), y_a)
    loss_b = F.mse_loss(head_b(features.detach()), y_b)
    optimizer.zero_grad()
    loss_a.backward()
    loss_b.backward()
    optimizer.step()


def _shared_trunk_reference(trunk, head_a, head_b, optimizer, x, y_a, y_b):
    misses = head_a(trunk(x)) - y_a, head_b(trunk(x)) - y_b
    exact_step({optimizer: misses[0].square().mean() + misses[1].square().mean()})


SHARED_TRUNK = course_exercise(
    name="shared_trunk",
    task="Train both heads, each on its own target. The trunk should learn from both.",
    hints=[
        "The two losses share the trunk's part of the graph, and the first backward frees it.",
        "Gradients add up, so one backward of the summed loss gives the same result as two.",
    ],
    build=two_heads,
    reference=_shared_trunk_reference,
    start=_shared_trunk_start,
    solution=_shared_trunk_solution,
    tempting_fix=_shared_trunk_tempting,
)


def _carried_state_build() -> dict[str, Any]:
    cell = nn.GRUCell(4, 4)
    return {
        "cell": cell,
        "optimizer": sgd(cell),
        "x": torch.randn(3, 16, 4),
        "y": torch.randn(3, 16, 4),
    }


def _carried_state_start(cell, optimizer, x, y):
    state = torch.zeros_like(y[0])
    for piece, target in zip(x, y, strict=True):
        state = cell(piece, state)
        loss = F.mse_loss(state, target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def _carried_state_solution(cell, optimizer, x, y):
    state = torch.zeros_like(y[0])
    for piece, target in zip(x, y, strict=True):
        state = cell(piece, state.detach())
        loss = F.mse_loss(state, target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def _carried_state_tempting(cell, optimizer, x, y):
    state = torch.zeros_like(y[0])
    for piece, target in zip(x, y, strict=True):
        state = cell(piece, torch.zeros_like(state))
        loss = F.mse_loss(state, target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def _carried_state_reference(cell, optimizer, x, y):
    previous = None
    for index in range(len(x)):
        state = cell(x[index], previous)
        previous = state.detach().clone()
        exact_step({optimizer: (state - y[index]).square().mean()})


CARRIED_STATE = course_exercise(
    name="carried_state",
    task="Take one optimizer step for each piece of a sequence. The state's value carries over to "
    "the next piece, but no gradient flows back into the last one.",
    hints=[
        "The second loss reaches the first piece's graph through state.",
        "Keep the state's numbers and drop its history. retain_graph=True would only change the "
        "error.",
    ],
    build=_carried_state_build,
    reference=_carried_state_reference,
    start=_carried_state_start,
    solution=_carried_state_solution,
    tempting_fix=_carried_state_tempting,
)


EXERCISES = [SHARED_TRUNK, CARRIED_STATE]
