"""Exercises on steps that raise nothing and are wrong all the same."""

from __future__ import annotations

from functools import partial

import torch
import torch.nn.functional as F

from graphlab.chapters._models import regression
from graphlab.teaching.exercise import course_exercise
from graphlab.teaching.steps import exact_step


def _clipped_weights_start(model, optimizer, x, y):
    loss = F.mse_loss(model(x), y)
    for weight in model.parameters():
        weight.data.clamp_(-0.1, 0.1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _clipped_weights_solution(model, optimizer, x, y):
    with torch.no_grad():
        for weight in model.parameters():
            weight.clamp_(-0.1, 0.1)
    loss = F.mse_loss(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _clipped_weights_tempting(model, optimizer, x, y):
    loss = F.mse_loss(model(x), y)
    for weight in model.parameters():
        weight.data = weight.data.clamp(-0.1, 0.1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _clipped_weights_reference(model, optimizer, x, y):
    model.load_state_dict({name: w.clamp(-0.1, 0.1) for name, w in model.state_dict().items()})
    exact_step({optimizer: (model(x) - y).square().mean()})


CLIPPED_WEIGHTS = course_exercise(
    name="clipped_weights",
    task="Clip the weights to ±0.1, then take a step on the clipped model.",
    hints=[
        "The forward saved the weights by reference. What do they hold by the time backward reads "
        "them?",
        "Clip under torch.no_grad() instead of through .data, and torch shows you the mistake. "
        "Then clip before the forward.",
    ],
    build=regression,
    reference=_clipped_weights_reference,
    start=_clipped_weights_start,
    solution=_clipped_weights_solution,
    tempting_fix=_clipped_weights_tempting,
)


def _reused_buffer_start(model, optimizer, x, y):
    buffer = torch.empty_like(x[0])
    loss = x.new_zeros(())
    for batch, target in zip(x, y, strict=True):
        buffer.data.copy_(batch)
        loss = loss + F.mse_loss(model(buffer), target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _reused_buffer_solution(model, optimizer, x, y):
    loss = x.new_zeros(())
    for batch, target in zip(x, y, strict=True):
        loss = loss + F.mse_loss(model(batch), target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _reused_buffer_tempting(model, optimizer, x, y):
    buffer = torch.empty_like(x[0])
    loss = x.new_zeros(())
    for batch, target in zip(x, y, strict=True):
        buffer.data.copy_(batch)
        loss = loss + F.mse_loss(model(buffer.detach()), target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _reused_buffer_reference(model, optimizer, x, y):
    exact_step({optimizer: len(x) * (model(x) - y).square().mean()})


REUSED_BUFFER = course_exercise(
    name="reused_buffer",
    task="Sum the loss over three batches, and take one step.",
    hints=[
        "The first layer saves its input for backward. How many different inputs does it still "
        "have at the end?",
        "Give each batch its own memory, or run each backward before the buffer is refilled.",
    ],
    build=partial(regression, batches=(3,)),
    reference=_reused_buffer_reference,
    start=_reused_buffer_start,
    solution=_reused_buffer_solution,
    tempting_fix=_reused_buffer_tempting,
)


def _leftover_gradient_start(model, optimizer, x, y):
    optimizer.zero_grad()
    for batch, target in zip(x, y, strict=True):
        loss = F.mse_loss(model(batch), target)
        loss.backward()
        optimizer.step()


def _leftover_gradient_solution(model, optimizer, x, y):
    for batch, target in zip(x, y, strict=True):
        loss = F.mse_loss(model(batch), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def _leftover_gradient_tempting(model, optimizer, x, y):
    for batch, target in zip(x, y, strict=True):
        loss = F.mse_loss(model(batch), target)
        loss.backward()
        optimizer.zero_grad()
        optimizer.step()


def _leftover_gradient_reference(model, optimizer, x, y):
    for index in range(len(x)):
        exact_step({optimizer: (model(x[index]) - y[index]).square().mean()})


LEFTOVER_GRADIENT = course_exercise(
    name="leftover_gradient",
    task="Take one step for each of three batches, on that batch's gradient alone.",
    hints=[
        "The first step is right. What is in .grad when the second backward starts?",
        "backward adds to .grad, and step does not clear it.",
    ],
    build=partial(regression, batches=(3,)),
    reference=_leftover_gradient_reference,
    start=_leftover_gradient_start,
    solution=_leftover_gradient_solution,
    tempting_fix=_leftover_gradient_tempting,
)


EXERCISES = [CLIPPED_WEIGHTS, REUSED_BUFFER, LEFTOVER_GRADIENT]
