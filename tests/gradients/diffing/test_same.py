"""`diff` says "same" only if all that a step leaves is the same, and then it does say so."""

import copy
import random
from functools import partial

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn

import graphlab
from graphlab.gradients.forgiving import forgiven

Adam = partial(torch.optim.AdamW, weight_decay=0)


def train(make=Adam, momentum=0.1, decay=1.0, each_step=lambda model: None, scale=1):
    model = nn.Sequential(nn.Linear(3, 6), nn.BatchNorm1d(6, momentum=momentum), nn.Linear(6, 1))
    optimizer = make(model.parameters())
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, decay)
    for _ in range(6):
        optimizer.zero_grad()
        (model(torch.randn(8, 3)).square().mul(scale).mean() / scale).backward()
        each_step(model)
        optimizer.step()
        schedule.step()


@pytest.mark.parametrize(
    ("edit", "step", "words"),
    [
        ({"make": partial(Adam, weight_decay=0.01)}, 1, "another update"),
        ({"decay": 0.99}, 2, "another update"),
        ({"decay": 0.9, "scale": 3}, 2, "another update"),
        ({"momentum": 0.2}, 1, "other values in 1.running_mean and 1.running_var."),
        ({"each_step": lambda model: model(torch.ones(2, 3))}, 1, "1.num_batches_tracked"),
    ],
)
def test_the_same_gradient_with_another_effect_is_a_change(edit, step, words):
    (model,) = graphlab.diff(train, partial(train, **edit)).networks
    assert (model.change, model.step, model.error) == ("other", step, 0)
    assert words in model.causes[0]


@pytest.mark.parametrize("edit", [{"make": partial(Adam, fused=True)}, {"scale": 3}])
def test_an_update_that_only_rounds_differently_is_the_same(edit):
    assert graphlab.diff(train, partial(train, **edit))


def test_a_step_that_moves_past_a_forward_and_a_draw_is_not_blamed_for_them():
    def program(is_late, weight=1):
        critic = nn.Sequential(nn.BatchNorm1d(2, affine=False), nn.Linear(2, 1))
        actor = nn.Linear(2, 2)
        opt_c, opt_a = (torch.optim.SGD(net.parameters()) for net in (critic, actor))
        for _ in range(3):
            opt_c.zero_grad(), opt_a.zero_grad()
            (weight * critic(torch.randn(4, 2)).square().mean()).backward()
            is_late or opt_c.step()
            critic[0](actor(torch.randn(4, 2))).exp().mean().backward()
            is_late and opt_c.step()
            opt_a.step()

    assert graphlab.diff(partial(program, False), partial(program, True))
    critic, _ = graphlab.diff(partial(program, False), partial(program, True, 2)).networks
    assert (critic.change, critic.causes) == ("other", ())


def test_a_decay_below_one_steps_rounding_shows_in_the_sum():
    def program(decay):
        line = nn.Linear(4, 4)
        optimizer = Adam(line.parameters(), lr=2e-5, weight_decay=decay)
        for _ in range(30):
            optimizer.zero_grad()
            line(torch.randn(8, 4)).square().mean().backward()
            optimizer.step()

    assert not graphlab.diff(partial(program, 0), partial(program, 0.01))


def test_a_frozen_weight_keeps_its_place_among_the_steps():
    def program(trains_at, freezes):
        line = nn.Linear(2, 2)
        optimizer = torch.optim.SGD(line.parameters())
        for step in range(4):
            line.weight.requires_grad_(step == trains_at or not freezes)
            weight = line.weight if step == trains_at else line.weight.detach()
            optimizer.zero_grad()
            (weight.square().sum() + line.bias.sum()).backward()
            optimizer.step()

    for judge in graphlab.diff, graphlab.compare:
        assert judge(partial(program, 2, True), partial(program, 2, False))
        assert not judge(partial(program, 0, True), partial(program, 3, True))


@pytest.mark.parametrize(
    "buffer",
    [
        lambda: torch.tensor(random.SystemRandom().random()),
        lambda: torch.eye(2).to_sparse(),
        lambda: torch.empty(0),
        lambda: None,
    ],
    ids=["restless", "sparse", "empty", "absent"],
)
def test_an_odd_buffer_is_no_change_and_hides_none(buffer):
    program = partial(train, each_step=lambda model: model.register_buffer("odd", buffer()))
    assert graphlab.diff(program, program)
    assert not graphlab.diff(train, partial(program, momentum=0.5))


def test_every_call_of_a_closure_counts():
    def program(zeroes):
        line, x = nn.Linear(3, 1), torch.randn(8, 3)
        optimizer = torch.optim.LBFGS(line.parameters(), max_iter=3)

        def closure():
            zeroes and optimizer.zero_grad()
            (loss := line(x).square().mean()).backward()
            return loss

        optimizer.step(closure)

    assert graphlab.diff(partial(program, True), partial(program, False)).verdict == "changed"


@pytest.mark.parametrize(
    "draw", [lambda: np.random.default_rng().random(), lambda: random.Random().random()]
)
def test_generators_with_no_seed_repeat_but_only_while_they_are_measured(draw):
    drawn = []

    def program():
        drawn.append((draw(), draw()))
        train(each_step=lambda model: model[2].weight.grad.mul_(draw()))

    assert graphlab.diff(program, program) and graphlab.compare(program, program)
    assert len(set(drawn)) == 1 and len({*drawn[0], draw(), draw()}) == 4


def test_tf32_is_off_whatever_the_program_asks_and_is_as_it_was_afterwards():
    def flags():
        return torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32

    def program():
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
        torch.set_float32_matmul_precision("high")
        seen.add(flags())
        train()

    seen, before = set(), flags()
    assert graphlab.diff(program, program) and graphlab.compare(program, program)
    assert seen == {(False, False)} and flags() == before == (True, False)


def test_last_bits_that_training_magnifies_are_no_change():
    def program():
        weight = torch.full((4,), 0.3, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=1)
        for _ in range(40):
            optimizer.zero_grad()
            (1.45 * weight**2 - 1.3 * weight**3).neg().sum().backward()  # the logistic map
            noise = [random.SystemRandom().uniform(-1, 1) for _ in range(4)]
            weight.grad *= 1 + 2e-7 * torch.tensor(noise)
            optimizer.step()

    diff = graphlab.diff(program, program)
    assert diff and "round differently" in str(diff)


def test_a_forgiven_run_keeps_the_strides_of_what_it_saves():
    mask = torch.rand(3, 8)[:, :3].expand(2, 3, 3)
    with forgiven():
        saved = (torch.ones(1, requires_grad=True) * mask).grad_fn._saved_other
    assert saved.stride() == (0, 8, 1) and saved.equal(mask)
    assert saved.data_ptr() != mask.data_ptr()


def test_sharded_parameters_are_measured():
    from torch.distributed.fsdp import fully_shard

    def program(scale):
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))
        fully_shard(model[0], mesh=mesh), fully_shard(model, mesh=mesh)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            optimizer.zero_grad()
            (scale * model(torch.randn(3, 4)).square().mean()).backward()
            optimizer.step()

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        mesh = dist.device_mesh.init_device_mesh("cpu", (1,))
        assert graphlab.diff(partial(program, 1), partial(program, 1))
        (model,) = graphlab.diff(partial(program, 1), partial(program, 3)).networks
        assert (model.change, model.error) == ("other", pytest.approx(2))
    finally:
        dist.destroy_process_group()


def by_hand(update, scale=1, steps=12):
    model = nn.Sequential(nn.Linear(3, 40), nn.Tanh(), nn.Linear(40, 1))
    for _ in range(steps):
        model.zero_grad()
        (model(torch.randn(8, 3)).square().mul(scale).mean() / scale).backward()
        with torch.no_grad():
            for p in model.parameters():
                update(p)


@pytest.mark.parametrize(
    ("whole", "split"),
    [
        (
            lambda p: p.copy_((p - 0.1 * p.grad).clamp(-0.1, 0.1)),
            lambda p, k=1: p.sub_(0.1 * p.grad).clamp_(-0.1 * k, 0.1 * k),
        ),
        (
            lambda p: p.sub_(0.1 * p.grad + 0.05 * p),
            lambda p, k=1: p.data.mul_(0.95 * k).sub_(0.1 * p.grad),
        ),
    ],
    ids=["clipped after", "decayed before"],
)
def test_an_update_may_be_split_into_several_writes(whole, split):
    before = partial(by_hand, whole)
    assert graphlab.diff(before, partial(by_hand, split, scale=3))
    assert not graphlab.diff(before, partial(by_hand, partial(split, k=1.01), scale=3))


def written(write, scale=1, steps=8):
    model = nn.Sequential(nn.Linear(3, 200), nn.Tanh(), nn.Linear(200, 1))
    ema = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        (model(torch.randn(8, 3)).square().mul(scale).mean() / scale).backward()
        optimizer.step()
        for p, average in zip(model.parameters(), ema.parameters(), strict=True):
            write(p.data, average.data)


@pytest.mark.parametrize("scale", [1, 3])
def test_a_clip_after_the_last_step_that_touches_few_weights_is_a_change(scale):
    before = partial(written, lambda p, _: None, steps=1)
    after = partial(written, lambda p, _: p.clamp_(max=0.57), scale, steps=1)
    (model,) = graphlab.diff(before, after).networks
    assert model.causes == ("After step 1, other values are written to its weights.",)


@pytest.mark.parametrize(
    ("write", "is_same"),
    [
        (lambda p, average: average.mul_(0.999).add_(p, alpha=0.001), True),
        (lambda p, average: average.lerp_(p, 0.002), False),
        (lambda p, average: None, False),
    ],
)
def test_an_average_that_no_step_updates_is_compared(write, is_same):
    before = partial(written, lambda p, average: average.lerp_(p, 0.001))
    diff = graphlab.diff(before, partial(written, write, scale=3))
    assert diff.changes == {"model": "same"} | ({} if is_same else {"ema": "other"})
