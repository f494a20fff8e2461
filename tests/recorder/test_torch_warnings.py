"""Torch's own warnings name the same line, as often, as they do when nothing watches."""

import warnings

import pytest
import torch
import torch.nn.functional as F

import graphlab


def from_python():
    F.mse_loss(torch.ones(8, 1, requires_grad=True), torch.ones(8))
    for _ in range(2):
        F.mse_loss(torch.ones(8, 1, requires_grad=True), torch.ones(8))


def from_native_code():
    torch.ones(1).std()
    torch.tensor(torch.ones(2))


def through_a_module():
    torch.nn.Softmax()(torch.ones(2, 2))
    torch.nn.L1Loss()(torch.ones(8, 1), torch.ones(8))


def from_an_attribute():
    return (torch.ones(2, requires_grad=True) * 2).grad


def from_a_hook():
    x = torch.ones(2, requires_grad=True)
    x.register_hook(lambda _: warnings.warn("the program's own", stacklevel=1))
    x.sum().backward()


def shown(program, action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter(action)
        program()
    return [(each.filename, each.lineno, each.category, str(each.message)) for each in caught]


@pytest.mark.parametrize("action", ["always", "default"])
@pytest.mark.parametrize(
    "program", [from_python, from_native_code, through_a_module, from_an_attribute, from_a_hook]
)
def test_a_warning_keeps_its_line(program, action):
    plain = shown(program, action)
    with graphlab.record():
        watched = shown(program, action)
    assert plain and watched == plain
