"""What counts as the gradient that an update consumed."""

import random
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

import graphlab
from graphlab.gradients.comparing import compare


def clip(optimizer, *_):
    nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 0.01)


def train(step, make=torch.optim.SGD):
    model = nn.Linear(4, 2)
    optimizer = make(model.parameters(), lr=0.1)
    for x in torch.randn(2, 8, 4):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        step(optimizer)


def plain(optimizer):
    optimizer.step()


def inline(optimizer):
    clip(optimizer)
    optimizer.step()


def own_hook(optimizer):
    with optimizer.register_step_pre_hook(clip):
        optimizer.step()


def global_hook(optimizer):
    with register_optimizer_step_pre_hook(clip):
        optimizer.step()


def in_closure(optimizer):
    optimizer.step(lambda: clip(optimizer))


def closure_from_hook(optimizer):
    with optimizer.register_step_pre_hook(lambda *_: ((optimizer, lambda: clip(optimizer)), {})):
        optimizer.step()


def compiled(optimizer):
    with optimizer.register_step_pre_hook(clip):
        torch.compile(lambda: optimizer.step(), backend="eager")()


def subclass(parent_has_had_an_instance):
    class Parent(torch.optim.Optimizer):
        def __init__(self, parameters, lr):
            super().__init__(parameters, {"lr": lr})

        def step(self):
            for weight in self.param_groups[0]["params"]:
                weight.data -= self.defaults["lr"] * weight.grad

    class Clipping(Parent):
        def step(self):
            clip(self)
            super().step()
            self.zero_grad()

    if parent_has_had_an_instance:
        Parent([torch.ones(1)], 1)
    return Clipping


class Wrapper(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {})
        self.inner = torch.optim.SGD(self.param_groups[0]["params"], lr)

    def step(self):
        inline(self.inner)


CLIPPING = {
    **{step.__name__: partial(train, step) for step in (own_hook, global_hook, in_closure)},
    **{step.__name__: partial(train, step) for step in (closure_from_hook, compiled)},
    "subclass": lambda: train(plain, subclass(True)),
    "subclass of an unused class": lambda: train(plain, subclass(False)),
    "wrapper": partial(train, plain, Wrapper),
}


@pytest.mark.parametrize("watching", [nullcontext, graphlab.record])
@pytest.mark.parametrize("way", CLIPPING)
def test_clipping_is_seen_wherever_it_is_done(way, watching):
    with watching():
        result = compare(CLIPPING[way], partial(train, inline))
        assert (result.verdict, result.networks["model"].steps) == ("correct", 2)
        assert compare(CLIPPING[way], partial(train, plain)).verdict == "wrong-gradient"


def test_what_a_step_does_to_the_gradient_afterwards_is_not_consumed():
    def cleared_by_a_hook(optimizer):
        with optimizer.register_step_post_hook(lambda *_: optimizer.zero_grad()):
            optimizer.step()

    assert compare(partial(train, cleared_by_a_hook), partial(train, plain))


def test_a_step_that_raised_and_was_retried_counts_once():
    def retried(optimizer):
        with pytest.raises(ZeroDivisionError):
            optimizer.step(lambda: 1 / 0)
        optimizer.step()
        assert not optimizer._optimizer_step_pre_hooks

    assert compare(partial(train, retried), partial(train, plain))


def search(max_iter, dtype=torch.float64, **options):
    model, x = nn.Linear(3, 1).to(dtype), torch.randn(16, 3).to(dtype)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=max_iter, **options)

    def closure():
        optimizer.zero_grad()
        loss = (model(x) - 1).square().mean()
        loss.backward()
        return loss.detach()

    optimizer.step(closure)


@pytest.mark.parametrize(("ours", "theirs"), [(1, 4), (4, 1), (3, 4)])
def test_a_search_that_stops_at_another_point_is_wrong(ours, theirs):
    result = compare(partial(search, ours), partial(search, theirs))
    assert not result
    assert result.notes == (
        f"Calls of the closure in step 1 of optimizer: {ours} here, {theirs} in the reference.",
    )


def test_a_search_that_goes_on_after_converging_is_right_with_a_note():
    longer = partial(search, 50, tolerance_grad=1e-13, tolerance_change=0)
    result = compare(longer, partial(search, 50, tolerance_grad=1e-7, tolerance_change=0))
    assert result
    assert "Calls of the closure" in result.notes[0]


def noisy(extra_draw=lambda: None, factor=1):
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5))
    optimizer = torch.optim.SGD(model.parameters())
    for x in torch.randn(3, 8, 4):
        optimizer.zero_grad()
        (factor * random.random() * model(x).sum()).backward()
        optimizer.step()
        extra_draw()


@pytest.mark.parametrize("draw", [random.random, partial(torch.rand, 1)])
def test_another_random_stream_is_pointed_out(draw):
    (note,) = compare(partial(noisy, draw), noisy).notes
    assert note.startswith("By step 2 the two had drawn different random numbers")


def test_the_random_stream_is_not_blamed_for_an_earlier_mistake():
    assert compare(partial(noisy, random.random, factor=2), noisy).notes == ()


def test_the_random_stream_of_a_device_is_followed_and_restored(accelerator):
    def step(draws):
        weight = torch.ones(3, device=accelerator, requires_grad=True)
        noise = [torch.rand(3, device=accelerator) for _ in range(draws)]
        (weight * noise[-1]).sum().backward()
        torch.optim.SGD([weight]).step()

    before = torch.get_device_module(accelerator).get_rng_state()
    assert "random numbers" in compare(partial(step, 2), partial(step, 1)).notes[0]
    assert torch.equal(torch.get_device_module(accelerator).get_rng_state(), before)
