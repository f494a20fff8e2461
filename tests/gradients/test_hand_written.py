"""Hand-written updates are compared as an optimizer's steps are."""

import copy
from functools import partial

import pytest
import torch
from torch import nn

import graphlab
from graphlab.gradients.comparing import compare


def train(update, factor=1.0, zero=True):
    model = nn.Sequential(nn.Linear(4, 8, bias=False), nn.Tanh(), nn.Linear(8, 1)).double()
    for x in torch.randn(3, 16, 4).double():
        if zero:
            model.zero_grad(set_to_none=False)
        update(list(model.parameters()), factor * model(x).square().mean())


def sgd(weights, loss, clip=None):
    loss.backward()
    if clip:
        nn.utils.clip_grad_value_(weights, clip)
    torch.optim.SGD(weights, lr=0.1).step()


def each(write):
    def update(weights, loss):
        loss.backward()
        with torch.no_grad():
            for weight in weights:
                write(weight)

    return update


def through_data(weight):
    weight.data -= 0.1 * weight.grad.data


def rebound(weight):
    weight.data = weight.data - 0.1 * weight.grad


def by_rows(weight):
    for row in range(len(weight)):
        weight[row] -= 0.1 * weight.grad[row]


def foreach(weights, loss):
    loss.backward()
    with torch.no_grad():
        torch._foreach_add_(weights, [weight.grad for weight in weights], alpha=-0.1)


def returned_gradients(weights, loss):
    for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
        weight.detach().sub_(0.1 * gradient)


WAYS = {
    "sub_": each(lambda weight: weight.sub_(0.1 * weight.grad)),
    "copy_": each(lambda weight: weight.copy_(weight - 0.1 * weight.grad)),
    "out": each(lambda weight: torch.add(weight, weight.grad, alpha=-0.1, out=weight)),
    **{write.__name__: each(write) for write in (through_data, rebound, by_rows)},
    **{update.__name__: update for update in (foreach, returned_gradients)},
}
REFERENCE = partial(train, sgd)


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_writing_it_is_seen_on_either_side(way):
    result = compare(partial(train, WAYS[way]), REFERENCE)
    ((name, network),) = result.networks.items()
    assert (result.verdict, result.notes, name, network.steps) == ("correct", (), "model", 3)
    assert network.optimizer == "hand-written update"
    wrong = compare(REFERENCE, partial(train, WAYS[way], factor=2))
    assert (wrong.verdict, wrong.gradient_error) == (
        "wrong-gradient",
        {"model": pytest.approx(0.5)},
    )


def test_a_missing_zero_grad_is_found_also_under_a_recording():
    with graphlab.record():
        result = compare(partial(train, WAYS["sub_"], zero=False), REFERENCE)
    assert (result.verdict, result.networks["model"].step) == ("wrong-gradient", 2)


def test_the_wrong_sign_is_wrong():
    def one_step(sign):
        weight = torch.ones(3, requires_grad=True)
        weight.square().sum().backward()
        weight.data -= sign * 0.1 * weight.grad

    result = compare(partial(one_step, -1), partial(one_step, 1))
    assert result.summary == "weight got the right gradient, but moved the other way."
    slower = compare(partial(one_step, 0.5), partial(one_step, 1))
    assert slower
    assert "learning rates" in slower.notes[0]


@pytest.mark.parametrize("clamp", ["clamp_", "clamp"])
def test_clipping_counts_in_place_or_not(clamp):
    clipped = each(lambda weight: weight.sub_(0.1 * getattr(weight.grad, clamp)(-0.01, 0.01)))
    assert compare(partial(train, clipped), partial(train, partial(sgd, clip=0.01)))
    assert not compare(partial(train, clipped), REFERENCE)


def with_extras(extras):
    """A model trained by an optimizer, amid writes that are no updates."""
    model = nn.Linear(4, 1)
    target, half = copy.deepcopy(model), copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in torch.randn(2, 8, 4):
        optimizer.zero_grad()
        (model(x.requires_grad_()) - target(x) + half(x)).sum().backward()
        if extras:
            with torch.no_grad():
                x += 0.1 * x.grad.sign()
                model.weight += model.weight.grad
                model.weight -= model.weight.grad
                half.weight.grad.norm()
        optimizer.step()
        if extras:
            with torch.no_grad():
                target.weight.lerp_(model.weight, 0.1)
                half.weight.copy_(model.weight)


def test_other_writes_are_no_updates():
    result = compare(partial(with_extras, True), partial(with_extras, False))
    assert (result.verdict, list(result.networks)) == ("correct", ["model"])


def test_a_forgotten_hand_written_update_beside_an_optimizer_is_wrong():
    def step(updates):
        model, temperature = nn.Linear(4, 1), torch.ones((), requires_grad=True)
        (model(torch.randn(8, 4)) / temperature).sum().backward()
        torch.optim.SGD(model.parameters()).step()
        if updates:
            temperature.data -= 0.1 * temperature.grad.item()

    result = compare(partial(step, False), partial(step, True))
    assert result.summary == "temperature got no gradient."
