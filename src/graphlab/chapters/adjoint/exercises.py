"""Exercises on backwards that are compiled early, for dynamic shapes."""

from __future__ import annotations

import torch
import torch.nn.functional as F

from graphlab.chapters._models import regression
from graphlab.teaching.exercise import course_exercise
from graphlab.teaching.rules import (
    model_stays_compiled,
    patched_dynamic_compile,
)
from graphlab.teaching.steps import exact_step


def _short_last_batch_start(model, optimizer, x, y):
    compiled = torch.compile(model, backend="aot_eager")
    for batch, target in zip(x.split(10), y.split(10), strict=True):
        prediction = compiled(batch)
        optimizer.zero_grad()
        F.mse_loss(prediction, target).backward(retain_graph=True)
        prediction.abs().mean().backward()
        optimizer.step()


def _short_last_batch_solution(model, optimizer, x, y):
    compiled = torch.compile(model, backend="aot_eager")
    for batch, target in zip(x.split(10), y.split(10), strict=True):
        prediction = compiled(batch)
        optimizer.zero_grad()
        (F.mse_loss(prediction, target) + prediction.abs().mean()).backward()
        optimizer.step()


def _short_last_batch_tempting(model, optimizer, x, y):
    compiled = torch.compile(model, backend="aot_eager")
    for batch, target in zip(x.split(10)[:1], y.split(10)[:1], strict=True):
        prediction = compiled(batch)
        optimizer.zero_grad()
        F.mse_loss(prediction, target).backward(retain_graph=True)
        prediction.abs().mean().backward()
        optimizer.step()


def _short_last_batch_reference(model, optimizer, x, y):
    for rows in (slice(0, 10), slice(10, 16)):
        output = model(x[rows])
        exact_step({optimizer: (output - y[rows]).square().mean() + output.abs().mean()})


SHORT_LAST_BATCH = course_exercise(
    name="short_last_batch",
    task="Train on 16 examples in batches of 10 and 6, on the sum of two losses. The first batch "
    "works. Make the second work too, with the model still compiled.",
    hints=[
        "A second batch size makes torch recompile with dynamic shapes, and that backward donates "
        "from the start.",
        "Use the graph once, with one backward of the summed loss. dynamic=False also works, at "
        "one compile per size.",
    ],
    build=regression,
    reference=_short_last_batch_reference,
    start=_short_last_batch_start,
    solution=_short_last_batch_solution,
    tempting_fix=_short_last_batch_tempting,
    compiles=True,
    rules=[model_stays_compiled],
)


def _patch_too_short_start(model, optimizer, x, y):
    with torch._functorch.config.patch(donated_buffer=False):
        compiled = torch.compile(model, backend="aot_eager", dynamic=True)
    loss = F.mse_loss(compiled(x.requires_grad_()), y)
    (sensitivity,) = torch.autograd.grad(loss, x, retain_graph=True)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return sensitivity


def _patch_too_short_solution(model, optimizer, x, y):
    with torch._functorch.config.patch(donated_buffer=False):
        compiled = torch.compile(model, backend="aot_eager", dynamic=True)
        loss = F.mse_loss(compiled(x.requires_grad_()), y)
        (sensitivity,) = torch.autograd.grad(loss, x, retain_graph=True)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return sensitivity


def _patch_too_short_tempting(model, optimizer, x, y):
    with torch._functorch.config.patch(donated_buffer=False):
        compiled = torch.compile(model, backend="aot_eager", dynamic=True)
    loss = F.mse_loss(compiled(x.requires_grad_()), y)
    (sensitivity,) = torch.autograd.grad(loss, x)
    optimizer.zero_grad()
    loss.detach().requires_grad_().backward()
    optimizer.step()
    return sensitivity


def _patch_too_short_reference(model, optimizer, x, y):
    slope = torch.func.grad(lambda x: (model(x) - y).square().mean())(x)
    exact_step({optimizer: (model(x) - y).square().mean()})
    return slope


PATCH_TOO_SHORT = course_exercise(
    name="patch_too_short",
    task="Train on the loss, and return its gradient with respect to x. The author meant to "
    "switch donation off for this one model. Make the patch do that, and keep dynamic=True.",
    hints=[
        "torch.compile only wraps the model. When does the compile really happen?",
        "The flag is read at the first call, and again by each backward that retains the graph. "
        "Put them inside the patch.",
    ],
    build=regression,
    reference=_patch_too_short_reference,
    start=_patch_too_short_start,
    solution=_patch_too_short_solution,
    tempting_fix=_patch_too_short_tempting,
    compiles=True,
    rules=[model_stays_compiled, patched_dynamic_compile],
)


EXERCISES = [SHORT_LAST_BATCH, PATCH_TOO_SHORT]
