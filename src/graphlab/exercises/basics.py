"""Exercises on graphs, version counters and freed graphs."""

# The steps carry no annotations because students read, edit and copy them as they stand.
# mypy: allow-untyped-defs

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from graphlab.exercises._exercise import course_exercise
from graphlab.exercises._models import mlp, regression, sgd, two_heads
from graphlab.lessons._steps import exact_step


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


def _residual_add_start(model, optimizer, x, y):
    prediction = torch.tanh(model(x))
    prediction += x
    loss = F.mse_loss(prediction, y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _residual_add_solution(model, optimizer, x, y):
    prediction = torch.tanh(model(x))
    prediction = prediction + x
    loss = F.mse_loss(prediction, y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _residual_add_tempting(model, optimizer, x, y):
    prediction = torch.tanh(model(x))
    prediction.data += x
    loss = F.mse_loss(prediction, y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _residual_add_reference(model, optimizer, x, y):
    exact_step({optimizer: (x + model(x).tanh() - y).square().mean()})


RESIDUAL_ADD = course_exercise(
    name="residual_add",
    task="The prediction is x plus a correction between -1 and 1. Train it towards y.",
    hints=[
        "tanh saves its own output for backward. Which line changes that output?",
        "a += b writes into a. a = a + b makes a new tensor.",
    ],
    build=regression,
    reference=_residual_add_reference,
    start=_residual_add_start,
    solution=_residual_add_solution,
    tempting_fix=_residual_add_tempting,
)


def _write_through_view_start(model, optimizer, x, y):
    probabilities = model(x).softmax(dim=1)
    first = probabilities[:, 0]
    first *= 2
    loss = F.mse_loss(probabilities, y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _write_through_view_solution(model, optimizer, x, y):
    probabilities = model(x).softmax(dim=1).clone()
    first = probabilities[:, 0]
    first *= 2
    loss = F.mse_loss(probabilities, y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _write_through_view_tempting(model, optimizer, x, y):
    probabilities = model(x).softmax(dim=1)
    first = probabilities.data[:, 0]
    first *= 2
    loss = F.mse_loss(probabilities, y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _write_through_view_reference(model, optimizer, x, y):
    scale = x.new_tensor([2, 1, 1, 1])
    exact_step({optimizer: (scale * model(x).softmax(dim=1) - y).square().mean()})


WRITE_THROUGH_VIEW = course_exercise(
    name="write_through_view",
    task="Double the first of the four probabilities, then train all four towards y.",
    hints=[
        "A slice is a view: it shares memory, and a version counter, with the tensor it came from.",
        "softmax needs its own output in backward. Write into a clone of it.",
    ],
    build=regression,
    reference=_write_through_view_reference,
    start=_write_through_view_start,
    solution=_write_through_view_solution,
    tempting_fix=_write_through_view_tempting,
)


def _detached_preview_start(model, optimizer, x, y):
    image = torch.sigmoid(model(x))
    loss = F.mse_loss(image, y)
    preview = image.detach()
    preview *= 255
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return preview


def _detached_preview_solution(model, optimizer, x, y):
    image = torch.sigmoid(model(x))
    loss = F.mse_loss(image, y)
    preview = image.detach() * 255
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return preview


def _detached_preview_tempting(model, optimizer, x, y):
    image = torch.sigmoid(model(x))
    loss = F.mse_loss(image, y)
    preview = image.data
    preview *= 255
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return preview


def _detached_preview_reference(model, optimizer, x, y):
    image = model(x).sigmoid()
    exact_step({optimizer: (image - y).square().mean()})
    return 255 * image.detach()


DETACHED_PREVIEW = course_exercise(
    name="detached_preview",
    task="Train the image towards y, and return a preview of it scaled to 255.",
    hints=[
        "detach() cuts the graph, but does not copy the numbers.",
        "Scale the preview out of place, or clone it first.",
    ],
    build=regression,
    reference=_detached_preview_reference,
    start=_detached_preview_start,
    solution=_detached_preview_solution,
    tempting_fix=_detached_preview_tempting,
)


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


GRAPHS = [SUMMED_LOSSES, FROZEN_JUDGE]
VERSIONS = [RESIDUAL_ADD, WRITE_THROUGH_VIEW, DETACHED_PREVIEW]
FREED_GRAPHS = [SHARED_TRUNK, CARRIED_STATE]
