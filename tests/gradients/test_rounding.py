"""Rounding is never called a mistake, and a small mistake is never called rounding."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from graphlab.gradients.comparing import compare

TYPES = [torch.float64, torch.float32, torch.bfloat16, torch.float16]


def two_heads(dtype, weight, target=1.0):
    model = nn.ModuleDict({"main": nn.Linear(8, 1), "small": nn.Linear(8, 1)}).to(dtype)
    x = torch.randn(16, 8).to(dtype)
    main = (model["main"](x) - 10).square().mean()
    (main + weight * (model["small"](x) - target).square().mean()).backward()
    torch.optim.SGD(model.parameters()).step()


@pytest.mark.parametrize(
    ("dtype", "weight"), list(zip(TYPES, [1e-9, 1e-8, 1e-3, 1e-2], strict=True))
)
@pytest.mark.parametrize(("factor", "target"), [(-1, 1), (0, 1), (1.5, 1), (1, 2)])
def test_a_mistake_in_a_small_head_is_found(dtype, weight, factor, target):
    wrong = partial(two_heads, dtype, factor * weight, target)
    parameters = compare(wrong, partial(two_heads, dtype, weight)).networks["model"].parameters
    assert [each.name for each in parameters if not each.correct] == ["small.weight", "small.bias"]


def convolutions(dtype, layout=torch.contiguous_format, spoil=lambda model: None):
    model = nn.Sequential(
        *(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4)),
        *(nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 4)),
    ).to(dtype)
    x, y = torch.randn(16, 3, 24, 24).to(dtype, memory_format=layout), torch.randint(4, (16,))
    F.cross_entropy(model(x), y).backward()
    spoil(model)
    torch.optim.SGD(model.parameters()).step()


@pytest.mark.parametrize("dtype", TYPES[:2])
def test_a_bias_before_batch_norm_is_all_rounding(dtype):
    candidate, reference = (
        partial(convolutions, dtype, torch.channels_last),
        partial(convolutions, dtype),
    )
    result = compare(candidate, reference)
    assert result.summary.endswith("of the reference, apart from rounding.")
    assert compare(candidate, partial(convolutions, torch.float64))
    assert not compare(partial(candidate, lambda model: model[0].bias.grad.add_(1e-4)), reference)


def squares(prediction, y):
    return (prediction - y).square().mean()


def by_rows(prediction, y):
    return sum((row * row).sum() / y.numel() for row in prediction / 3 * 3 - y)


def descent(loss, dtype, steps, start_at_minimum=False, late_factor=1.0):
    x = torch.randn(12, 2).to(dtype)
    y = x @ torch.randn(2, 1).to(dtype) + 0.1 * torch.randn(12, 1).to(dtype)
    weight = torch.linalg.lstsq(x, y).solution if start_at_minimum else x.new_zeros(2, 1)
    optimizer = torch.optim.SGD([weight.requires_grad_()], lr=0.3)
    for step in range(steps):
        optimizer.zero_grad()
        (loss(x @ weight, y) * (late_factor if step >= 10 else 1)).backward()
        optimizer.step()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("dtype", TYPES[:2])
@pytest.mark.parametrize("options", [{"steps": 30}, {"steps": 1, "start_at_minimum": True}])
def test_a_gradient_near_a_minimum_is_all_rounding(options, dtype, seed):
    candidate, reference = (partial(descent, loss, dtype, **options) for loss in (by_rows, squares))
    assert compare(candidate, reference, seed=seed)


def test_a_mistake_on_the_way_to_a_minimum_is_found():
    reference = partial(descent, squares, torch.float32, 15)
    assert compare(partial(reference, late_factor=1.5), reference).networks["weight"].step == 11


def test_each_network_has_the_tolerance_of_its_own_type():
    def train(factor, first_type=torch.bfloat16, connected=False):
        first, second, x = nn.Linear(4, 4).to(first_type), nn.Linear(4, 1), torch.randn(16, 4)
        features = first(x.to(first_type)).float()
        (features.sum() + factor * second(features if connected else x).exp().sum()).backward()
        torch.optim.SGD(first.parameters()).step()
        torch.optim.SGD(second.parameters()).step()

    networks = compare(partial(train, 1.01), partial(train, 1)).networks
    assert (networks["first"].correct, networks["second"].correct) == (True, False)
    connected = partial(train, 1, connected=True)
    assert compare(connected, partial(connected, torch.float32))


def test_a_strict_tolerance_allows_no_rounding():
    single, double = (partial(two_heads, dtype, 1) for dtype in (torch.float32, torch.float64))
    assert compare(single, double)
    assert not compare(single, double, tolerance=1e-9)


def test_data_that_change_from_call_to_call_do_not_pass_for_rounding():
    calls = itertools.count(1)
    assert not compare(*[lambda: two_heads(torch.float32, 1e-3 * next(calls))] * 2)


def test_functions_that_run_only_once_are_judged_by_the_usual_rounding():
    layouts = iter([torch.contiguous_format, torch.channels_last])
    assert compare(*[lambda: convolutions(torch.float32, next(layouts))] * 2)


def test_a_plain_mistake_needs_no_rerun_and_a_rerun_prints_nothing(capsys):
    calls = []

    def train(weight):
        calls.append(weight)
        print("trained")
        two_heads(torch.float32, weight)

    assert not compare(partial(train, -1), partial(train, 1))
    assert calls == [1, -1]
    assert not compare(partial(train, -1e-5), partial(train, 1e-5))
    assert len(calls) > 4
    assert capsys.readouterr().out == "trained\n" * 4
