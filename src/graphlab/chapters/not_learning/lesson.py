"""EvolveGCN: computed weights are wrapped in a parameter, so what computes them never learns."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from graphlab.teaching.lesson import Lesson
from graphlab.teaching.steps import exact_step
from graphlab.wording import CORRECT, RAISES, WRONG


def build() -> dict[str, Any]:
    """The layer's weight is computed, so the optimizer holds only its bias."""
    weight_net, layer = nn.Linear(2, 16), nn.Linear(4, 4)
    optimizer = torch.optim.SGD([*weight_net.parameters(), layer.bias], lr=0.1)
    return {"weight_net": weight_net, "layer": layer, "optimizer": optimizer}


def draw_batch() -> dict[str, Any]:
    """Traffic on a ring of four roads, now and later. Its direction turns with the clock."""
    angle = 2 * torch.pi * torch.rand(())
    clock = torch.stack([angle.cos(), angle.sin()])
    x = torch.randn(32, 4)
    flow = clock[0] * x.roll(1, dims=1) + clock[1] * x.roll(-1, dims=1)
    return {"clock": clock, "x": x, "y": 2 + flow + 0.1 * torch.randn(32, 4)}


def _loss(weight_net, layer, clock, x, y):
    weight = weight_net(clock).reshape(4, 4)
    return (torch.einsum("oi,bi->bo", weight, x) + layer.bias - y).square().mean()


def _reference(weight_net, layer, optimizer, clock, x, y):
    exact_step({optimizer: _loss(weight_net, layer, clock, x, y)})


lesson = Lesson(
    name="not_learning",
    title="The loss falls, and most of the model never learns",
    story="One network computes a layer's weight from the time of day. The result is wrapped in "
    "nn.Parameter to fit into the layer, and that cuts the graph. Nothing raises, and the loss "
    "even falls, but the network that computes the weight gets no gradient.",
    credit="After a bug report on EvolveGCN in benedekrozemberczki/pytorch_geometric_temporal.",
    build=build,
    draw_batch=draw_batch,
    references={"plain": _reference},
    evaluate=lambda optimizer, **parts: {"loss": _loss(**parts)},
    measured_steps=2,
    training_steps=150,
    training_note="With the graph cut the loss still falls, as the layer's bias learns, and then "
    "stays high. The right fixes go on down to the noise in the data. Without zero_grad the loss "
    "swings and never settles, and with zero_grad before the step it does not move.",
)


@lesson.variant(
    "The reported code",
    WRONG,
    "nn.Parameter makes a new leaf, with the same numbers and no history. The gradient stops in "
    "that leaf, and never reaches weight_net.",
)
def original(weight_net, layer, optimizer, clock, x, y):
    weight = weight_net(clock).view(4, 4)
    layer.weight = nn.Parameter(weight)
    loss = F.mse_loss(layer(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@lesson.variant(
    "Assign the weight as it is",
    RAISES,
    "A module accepts only an nn.Parameter in the place of a parameter. This error is what leads "
    "people to wrap the weight.",
)
def assign(weight_net, layer, optimizer, clock, x, y):
    weight = weight_net(clock).view(4, 4)
    layer.weight = weight
    loss = F.mse_loss(layer(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@lesson.variant(
    "Assign to .data",
    WRONG,
    "The layer keeps its own parameter and takes over the numbers, but not their history. The "
    "graph is cut as before.",
)
def assign_data(weight_net, layer, optimizer, clock, x, y):
    weight = weight_net(clock).view(4, 4)
    layer.weight.data = weight
    loss = F.mse_loss(layer(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@lesson.variant(
    "Call requires_grad_()",
    WRONG,
    "The new leaf required a gradient already. requires_grad_() can start a graph at a tensor, but "
    "cannot join the tensor to the graph that it was cut from.",
)
def require_grad(weight_net, layer, optimizer, clock, x, y):
    weight = weight_net(clock).view(4, 4)
    layer.weight = nn.Parameter(weight)
    layer.weight.requires_grad_()
    loss = F.mse_loss(layer(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@lesson.variant(
    "Pass the weight to F.linear",
    CORRECT,
    "The weight is an ordinary input of the operation, so the gradient runs on into weight_net. "
    "The project's own fix also passes the weight in.",
)
def pass_weight(weight_net, layer, optimizer, clock, x, y):
    weight = weight_net(clock).view(4, 4)
    loss = F.mse_loss(F.linear(x, weight, layer.bias), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@lesson.variant(
    "Use functional_call",
    CORRECT,
    "For this one call the layer uses the computed tensor, with its history, in place of its own "
    "weight. That works for any module.",
)
def functional_call(weight_net, layer, optimizer, clock, x, y):
    weight = weight_net(clock).view(4, 4)
    prediction = torch.func.functional_call(layer, {"weight": weight}, x)
    loss = F.mse_loss(prediction, y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@lesson.variant(
    "F.linear, with no zero_grad",
    WRONG,
    "The graph is whole, and the first step is right. Every later step also applies the gradients "
    "of all the steps before it.",
)
def never_zeroed(weight_net, layer, optimizer, clock, x, y):
    weight = weight_net(clock).view(4, 4)
    loss = F.mse_loss(F.linear(x, weight, layer.bias), y)
    loss.backward()
    optimizer.step()


@lesson.variant(
    "F.linear, with zero_grad after backward",
    WRONG,
    "The graph is whole and the gradient is right, but it is thrown away before the step. Not even "
    "the bias learns.",
)
def zeroed_late(weight_net, layer, optimizer, clock, x, y):
    weight = weight_net(clock).view(4, 4)
    loss = F.mse_loss(F.linear(x, weight, layer.bias), y)
    loss.backward()
    optimizer.zero_grad()
    optimizer.step()
