"""Exercises on compiled backwards and their donated buffers."""

from __future__ import annotations

from functools import partial

import torch
import torch.nn.functional as F

from graphlab.chapters._models import regression, two_heads
from graphlab.teaching.exercise import course_exercise
from graphlab.teaching.rules import (
    flag_left_alone,
    model_stays_compiled,
    stays_compiled,
)
from graphlab.teaching.steps import exact_step


def _logged_norm_start(model, optimizer, x, y):
    compiled = torch.compile(model, backend="aot_eager")
    optimizer.zero_grad()
    F.mse_loss(compiled(x[0]), y[0]).backward()
    optimizer.step()

    loss = F.mse_loss(compiled(x[1]), y[1])
    (gradient,) = torch.autograd.grad(loss, model[-1].weight, retain_graph=True)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return gradient.norm()


def _logged_norm_solution(model, optimizer, x, y):
    compiled = torch.compile(model, backend="aot_eager")
    optimizer.zero_grad()
    F.mse_loss(compiled(x[0]), y[0]).backward()
    optimizer.step()

    loss = F.mse_loss(compiled(x[1]), y[1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return model[-1].weight.grad.norm()


def _logged_norm_tempting(model, optimizer, x, y):
    compiled = torch.compile(model, backend="aot_eager")
    optimizer.zero_grad()
    F.mse_loss(compiled(x[0]), y[0]).backward()
    optimizer.step()

    loss = F.mse_loss(compiled(x[1]), y[1])
    (gradient,) = torch.autograd.grad(loss, model[-1].weight)
    optimizer.zero_grad()
    optimizer.step()
    return gradient.norm()


def _logged_norm_reference(model, optimizer, x, y):
    for index in range(2):
        exact_step({optimizer: (model(x[index]) - y[index]).square().mean()})
    return model[2].weight.grad.square().sum().sqrt()


LOGGED_NORM = course_exercise(
    name="logged_norm",
    task="Train on two batches, and return the gradient norm of the last layer's weight for the "
    "second. Keep the model compiled, and leave the flag alone.",
    hints=[
        "The first backward was compiled with donation, so no later one may retain the graph.",
        "The backward that you run anyway leaves the same gradient in .grad.",
    ],
    build=partial(regression, batches=(2,)),
    reference=_logged_norm_reference,
    start=_logged_norm_start,
    solution=_logged_norm_solution,
    tempting_fix=_logged_norm_tempting,
    compiles=True,
    rules=[model_stays_compiled, flag_left_alone],
)


def _balanced_tasks_start(trunk, head_a, head_b, optimizer, x, y_a, y_b):
    compiled = torch.compile(trunk, backend="aot_eager")
    optimizer.zero_grad()
    F.mse_loss(head_a(compiled(x)), y_a).backward()
    optimizer.step()

    features = compiled(x)
    loss_a = F.mse_loss(head_a(features), y_a)
    loss_b = F.mse_loss(head_b(features), y_b)
    (pull_a,) = torch.autograd.grad(loss_a, trunk[2].weight, retain_graph=True)
    (pull_b,) = torch.autograd.grad(loss_b, trunk[2].weight, retain_graph=True)
    loss = loss_a + pull_a.norm() / pull_b.norm() * loss_b
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _balanced_tasks_solution(trunk, head_a, head_b, optimizer, x, y_a, y_b):
    compiled = torch.compile(trunk[:2], backend="aot_eager")
    optimizer.zero_grad()
    F.mse_loss(head_a(trunk[2:](compiled(x))), y_a).backward()
    optimizer.step()

    features = trunk[2:](compiled(x))
    loss_a = F.mse_loss(head_a(features), y_a)
    loss_b = F.mse_loss(head_b(features), y_b)
    (pull_a,) = torch.autograd.grad(loss_a, trunk[2].weight, retain_graph=True)
    (pull_b,) = torch.autograd.grad(loss_b, trunk[2].weight, retain_graph=True)
    loss = loss_a + pull_a.norm() / pull_b.norm() * loss_b
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _balanced_tasks_tempting(trunk, head_a, head_b, optimizer, x, y_a, y_b):
    compiled = torch.compile(trunk, backend="aot_eager")
    optimizer.zero_grad()
    F.mse_loss(head_a(compiled(x)), y_a).backward()
    optimizer.step()

    features = compiled(x)
    loss_a = F.mse_loss(head_a(features), y_a)
    loss_b = F.mse_loss(head_b(features), y_b)
    (pull_a,) = torch.autograd.grad(loss_a, features, retain_graph=True)
    (pull_b,) = torch.autograd.grad(loss_b, features, retain_graph=True)
    loss = loss_a + pull_a.norm() / pull_b.norm() * loss_b
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _balanced_tasks_reference(trunk, head_a, head_b, optimizer, x, y_a, y_b):
    exact_step({optimizer: (head_a(trunk(x)) - y_a).square().mean()})
    losses = [(head(trunk(x)) - y).square().mean() for head, y in ((head_a, y_a), (head_b, y_b))]
    a, b = (torch.autograd.grad(loss, trunk[2].weight, retain_graph=True)[0] for loss in losses)
    exact_step({optimizer: losses[0] + losses[1] * a.norm() / b.norm()})


BALANCED_TASKS = course_exercise(
    name="balanced_tasks",
    task="After a warm-up step on task a, weight task b so that both losses pull equally hard on "
    "the trunk's last linear layer, trunk[2]. Keep at least the layers before it compiled.",
    hints=[
        "The two norms need a backward from each loss as far as trunk[2], and no further.",
        "Compile trunk[:2] only, and run trunk[2:] eagerly on its output.",
    ],
    build=two_heads,
    reference=_balanced_tasks_reference,
    start=_balanced_tasks_start,
    solution=_balanced_tasks_solution,
    tempting_fix=_balanced_tasks_tempting,
    compiles=True,
    rules=[stays_compiled("trunk[:2]", lambda arguments: arguments["trunk"][:2])],
)


EXERCISES = [LOGGED_NORM, BALANCED_TASKS]
