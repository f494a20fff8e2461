"""Exercises on loops that run, and leave a model or a part of it untrained."""

# mypy: disable-error-code="assignment, attr-defined"

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from graphlab.chapters._models import mlp, regression, sgd, two_heads
from graphlab.teaching.exercise import course_exercise
from graphlab.teaching.rules import keeps_no_graphs
from graphlab.teaching.steps import exact_step

_six_batches = partial(regression, batches=(6,))


def _logged_loss_start(trunk, head_a, head_b, optimizer, x, y_a, y_b):
    features = trunk(x)
    loss_a = F.mse_loss(head_a(features), y_a)
    loss_b = F.mse_loss(head_b(features), y_b).item()
    loss = loss_a + loss_b
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss_b


def _logged_loss_solution(trunk, head_a, head_b, optimizer, x, y_a, y_b):
    features = trunk(x)
    loss_a = F.mse_loss(head_a(features), y_a)
    loss_b = F.mse_loss(head_b(features), y_b)
    loss = loss_a + loss_b
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss_b.item()


def _logged_loss_tempting(trunk, head_a, head_b, optimizer, x, y_a, y_b):
    features = trunk(x)
    loss_a = F.mse_loss(head_a(features), y_a)
    loss_b = F.mse_loss(head_b(features), y_b).item()
    loss = loss_a + torch.tensor(loss_b, requires_grad=True)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss_b


def _logged_loss_reference(trunk, head_a, head_b, optimizer, x, y_a, y_b):
    errors = [(head(trunk(x)) - y).square().mean() for head, y in ((head_a, y_a), (head_b, y_b))]
    exact_step({optimizer: errors[0] + errors[1]})
    return errors[1].detach()


LOGGED_LOSS = course_exercise(
    name="logged_loss",
    task="Train the trunk and both heads on the sum of the two losses, and return the second loss "
    "for the log.",
    hints=[
        "What kind of object is loss_b when it is added to loss_a? Does it have a history?",
        "Add the two tensors, and take the number out only for the return.",
    ],
    build=two_heads,
    reference=_logged_loss_reference,
    start=_logged_loss_start,
    solution=_logged_loss_solution,
    tempting_fix=_logged_loss_tempting,
)


def _teacher_and_student() -> dict[str, Any]:
    parts, student = regression(batches=(3,)), nn.Linear(4, 4)
    teacher, opt_t = parts.pop("model"), parts.pop("optimizer")
    return {"teacher": teacher, "student": student, "opt_t": opt_t, "opt_s": sgd(student), **parts}


def _idle_student_start(teacher, student, opt_t, opt_s, x, y):
    for batch, target in zip(x, y, strict=True):
        answer = teacher(batch)
        loss_t = F.mse_loss(answer, target)
        opt_t.zero_grad()
        loss_t.backward()
        opt_t.step()

        loss_s = F.mse_loss(student(batch), answer.detach())
        opt_t.zero_grad()
        loss_s.backward()
        opt_t.step()


def _idle_student_solution(teacher, student, opt_t, opt_s, x, y):
    for batch, target in zip(x, y, strict=True):
        answer = teacher(batch)
        loss_t = F.mse_loss(answer, target)
        opt_t.zero_grad()
        loss_t.backward()
        opt_t.step()

        loss_s = F.mse_loss(student(batch), answer.detach())
        opt_s.zero_grad()
        loss_s.backward()
        opt_s.step()


def _idle_student_tempting(teacher, student, opt_t, opt_s, x, y):
    for batch, target in zip(x, y, strict=True):
        answer = teacher(batch)
        loss_t = F.mse_loss(answer, target)
        opt_t.zero_grad()
        loss_t.backward()
        opt_t.step()

        loss_s = F.mse_loss(student(batch), answer.detach())
        opt_t.zero_grad()
        loss_s.backward()
        opt_s.step()


def _idle_student_reference(teacher, student, opt_t, opt_s, x, y):
    for index in range(len(x)):
        taught, copied = teacher(x[index]), student(x[index])
        exact_step(
            {opt_t: (taught - y[index]).square().mean(), opt_s: (copied - taught).square().mean()}
        )


IDLE_STUDENT = course_exercise(
    name="idle_student",
    task="For each batch, the teacher takes one step towards the target, and the student takes one "
    "towards the answer that the teacher gave before its step.",
    hints=[
        "The student gets a gradient. Which optimizer holds the student, and where is it used?",
        "Two lines were copied from the teacher's half and never changed.",
    ],
    build=_teacher_and_student,
    reference=_idle_student_reference,
    start=_idle_student_start,
    solution=_idle_student_solution,
    tempting_fix=_idle_student_tempting,
)


def _trunk_and_head() -> dict[str, Any]:
    trunk, head = mlp(4, 4), nn.Linear(4, 1)
    data = {"x": torch.randn(3, 16, 4), "y": torch.randn(3, 16, 1)}
    return {"trunk": trunk, "head": head, "optimizer": sgd(trunk, head), **data}


def _added_head_start(trunk, head, optimizer, x, y):
    for batch, target in zip(x, y, strict=True):
        loss = F.mse_loss(head(trunk(batch)), target)
        trunk.zero_grad()
        loss.backward()
        optimizer.step()


def _added_head_solution(trunk, head, optimizer, x, y):
    for batch, target in zip(x, y, strict=True):
        loss = F.mse_loss(head(trunk(batch)), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def _added_head_tempting(trunk, head, optimizer, x, y):
    head.zero_grad()
    for batch, target in zip(x, y, strict=True):
        loss = F.mse_loss(head(trunk(batch)), target)
        trunk.zero_grad()
        loss.backward()
        optimizer.step()


def _added_head_reference(trunk, head, optimizer, x, y):
    for index in range(len(x)):
        exact_step({optimizer: (head(trunk(x[index])) - y[index]).square().mean()})


ADDED_HEAD = course_exercise(
    name="added_head",
    task="A head has been added to the trunk, and the optimizer holds both. Take one step for each "
    "batch, on that batch's gradient alone.",
    hints=[
        "The first step is right. Whose .grad is cleared before the second, and whose is not?",
        "A module's zero_grad clears that module. An optimizer's clears all that it will step.",
    ],
    build=_trunk_and_head,
    reference=_added_head_reference,
    start=_added_head_start,
    solution=_added_head_solution,
    tempting_fix=_added_head_tempting,
)


def _three_at_a_time_start(model, optimizer, x, y):
    for index in range(len(x)):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x[index]), y[index])
        (loss / 3).backward()
        if index % 3 == 2:
            optimizer.step()


def _three_at_a_time_solution(model, optimizer, x, y):
    for index in range(len(x)):
        loss = F.mse_loss(model(x[index]), y[index])
        (loss / 3).backward()
        if index % 3 == 2:
            optimizer.step()
            optimizer.zero_grad()


def _three_at_a_time_tempting(model, optimizer, x, y):
    optimizer.zero_grad()
    for index in range(len(x)):
        loss = F.mse_loss(model(x[index]), y[index])
        (loss / 3).backward()
        if index % 3 == 2:
            optimizer.step()


def _three_at_a_time_reference(model, optimizer, x, y):
    for batches, targets in zip(x.split(3), y.split(3), strict=True):
        exact_step({optimizer: (model(batches) - targets).square().mean()})


THREE_AT_A_TIME = course_exercise(
    name="three_at_a_time",
    task="There are six batches. Take one step after every third, on the mean gradient of those "
    "three.",
    hints=[
        "When the step comes, how many of the three gradients are still in .grad?",
        "Clear the gradients once for each step, and not once for each batch.",
    ],
    build=_six_batches,
    reference=_three_at_a_time_reference,
    start=_three_at_a_time_start,
    solution=_three_at_a_time_solution,
    tempting_fix=_three_at_a_time_tempting,
)


def _epoch_loss_start(model, optimizer, x, y):
    total = 0
    for batch, target in zip(x, y, strict=True):
        loss = F.mse_loss(model(batch), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss
    return total / len(x)


def _epoch_loss_solution(model, optimizer, x, y):
    total = 0
    for batch, target in zip(x, y, strict=True):
        loss = F.mse_loss(model(batch), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    return total / len(x)


def _epoch_loss_tempting(model, optimizer, x, y):
    total = 0
    for batch, target in zip(x, y, strict=True):
        loss = F.mse_loss(model(batch), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss
    return total.item() / len(x)


def _epoch_loss_reference(model, optimizer, x, y):
    errors = x.new_zeros(len(x))
    for index in range(len(x)):
        error = (model(x[index]) - y[index]).square().mean()
        exact_step({optimizer: error})
        errors[index] = error.detach()
    return errors.mean()


EPOCH_LOSS = course_exercise(
    name="epoch_loss",
    task="Take one step for each batch, and return the mean of their losses. Keep no graph once "
    "its step is done.",
    hints=[
        "The gradients are right. What kind of object is total, and what does it lead to?",
        "Take the number out of each loss before you add it. At the end of the loop is too late.",
    ],
    build=_six_batches,
    reference=_epoch_loss_reference,
    start=_epoch_loss_start,
    solution=_epoch_loss_solution,
    tempting_fix=_epoch_loss_tempting,
    rules=[keeps_no_graphs],
)


EXERCISES = [LOGGED_LOSS, IDLE_STUDENT, ADDED_HEAD, THREE_AT_A_TIME, EPOCH_LOSS]
