"""A teacher's own exercises."""

import dataclasses
from collections import namedtuple
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from graphlab.errors import GraphlabError
from graphlab.exercises import Exercise, exact_step

Batch = namedtuple("Batch", "x y")


def build():
    """Networks, weights and data in the containers that people use."""
    layers = [nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 1)]
    layers[2].bias.requires_grad_(False)
    layers[2].mask = torch.ones(8)
    gain, extra = torch.ones(1, requires_grad=True), {"shift": nn.Parameter(torch.zeros(1))}
    weights = [gain, extra["shift"], *(p for layer in layers for p in layer.parameters())]
    return {
        "layers": layers,
        "gain": gain,
        "extra": extra,
        "optimizer": torch.optim.Adagrad(weights, lr=0.1),
        "data": SimpleNamespace(batches=[Batch(torch.randn(8, 4), torch.randn(8, 1))]),
    }


def loss_of(layers, gain, extra, data):
    x, y = data.batches[0].x, data.batches[0].y
    features = layers[1](layers[0](x)).tanh() * layers[2].mask
    return (gain * layers[2](features) + extra["shift"] - y).square().mean()


def reference(optimizer, layers, gain, extra, data):
    exact_step({optimizer: loss_of(layers, gain, extra, data)})


def answer(zero=True, gain_of=lambda gain: gain, then=lambda layers, gain: None):
    def step(optimizer, layers, gain, extra, data):
        if zero:
            optimizer.zero_grad()
        loss_of(layers, gain_of(gain), extra, data).backward()
        optimizer.step()
        then(layers, gain)

    return step


HOMEWORK = Exercise("homework", build, reference, steps=3)


def test_lists_of_modules_bare_leaves_and_adagrad_are_judged_on_any_device(device):
    arguments = HOMEWORK.setup(device)
    assert {weight.device.type for weight in arguments["optimizer"].state} == {device}
    assert HOMEWORK.check(answer(), device)
    assert "zero_grad" in HOMEWORK.check(answer(zero=False), device).summary
    assert "no gradient" in HOMEWORK.check(answer(gain_of=torch.detach), device).summary
    wiped = HOMEWORK.check(answer(then=lambda layers, gain: gain.data.zero_()), device)
    assert wiped.summary.endswith("gain is changed after its last update.")
    thawed = answer(then=lambda layers, gain: layers[2].bias.add_(1))
    assert "layers[2].bias" in HOMEWORK.check(thawed, device).summary


def test_a_teachers_own_data_stay_where_they_are(accelerator):
    batches = [torch.ones(2)]
    moved = Exercise("homework", lambda: {"batches": batches}, reference).setup(accelerator)
    assert (moved["batches"][0].device.type, batches[0].device.type) == (accelerator, "cpu")


def test_with_one_step_an_answer_needs_no_zero_grad():
    assert Exercise("homework", build, reference).check(answer(zero=False), "cpu")


@pytest.mark.parametrize("steps", [0, 1.5, "2"])
def test_a_bad_number_of_steps_gets_a_sentence(steps):
    with pytest.raises(GraphlabError, match="steps must be a whole number"):
        dataclasses.replace(HOMEWORK, steps=steps)


def line():
    model = nn.Linear(2, 1, bias=False)
    return {"model": model, "sgd": torch.optim.SGD(model.parameters(), 0.1), "x": torch.randn(5, 2)}


def returns_gradients(x):
    return {"model": {"weight": x.sum(dim=0, keepdim=True)}}


def steps_its_own(model, x):
    exact_step({torch.optim.Adam(model.parameters()): model(x).sum()})


@pytest.mark.parametrize("reference", [returns_gradients, steps_its_own])
def test_a_reference_that_does_not_show_the_weights_still_refuses_wiping_them(reference):
    def step(model, sgd, x, factor=1):
        model(x).sum().backward()
        sgd.step()
        model.weight.data *= factor

    homework = Exercise("homework", line, reference)
    assert homework.check(step, "cpu")
    assert homework.check(lambda **given: step(**given, factor=0), "cpu").verdict == "incomplete"


def test_a_reference_that_returns_gradients_can_judge_several_steps():
    def reference(model, x):
        (gradient,) = torch.autograd.grad(model(x).exp().sum(), model.weight)
        return {"model": {"weight": gradient}}

    def step(model, sgd, x, zero=True):
        if zero:
            sgd.zero_grad()
        model(x).exp().sum().backward()
        sgd.step()

    homework = Exercise("homework", line, reference, steps=3)
    assert homework.check(step, "cpu")
    assert "zero_grad" in homework.check(partial(step, zero=False), "cpu").summary


def test_a_write_that_the_reference_makes_too_is_demanded():
    def clipped(model, sgd, x, limit=0.01):
        exact_step({sgd: model(x).sum()})
        model.weight.data.clamp_(-limit, limit)

    homework = Exercise("homework", line, clipped)
    assert homework.check(clipped, "cpu")
    assert not homework.check(lambda **given: clipped(**given, limit=9), "cpu")
