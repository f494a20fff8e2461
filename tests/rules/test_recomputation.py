"""Weights that change while checkpointing or hooks keep them from torch's version check."""

import pytest
import torch

import graphlab
from graphlab.recorder.torch_internals import autograd

SETUP = """
        from torch.utils.checkpoint import checkpoint
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        opt = torch.optim.SGD(net.parameters(), 0.5)
        x = torch.randn(5, 3, requires_grad=True)
        net(x).sum().backward()
        intended, x.grad = x.grad, None
"""
NEEDS_RAW = pytest.mark.skipif(not autograd.SHOWS_RAW_SAVED, reason="torch hides packed tensors")
CHECKPOINTS = [f"y = checkpoint(net, x, use_reentrant={flag})" for flag in (False, True)]
# On an accelerator these hooks save a copy, which no write can spoil.
HOOKS = pytest.param(
    "with torch.autograd.graph.save_on_cpu(): y = net(x)", marks=[NEEDS_RAW, pytest.mark.cpu_only]
)


@pytest.mark.parametrize("forward", [*CHECKPOINTS, HOOKS])
@pytest.mark.parametrize(
    "write",
    [
        "opt.step()",
        "opt.step(lambda: None)",
        "net[2].weight.data.mul_(2)",
        "with torch.no_grad(): net[2].weight.mul_(2)",
    ],
)
def test_a_weight_that_changes_before_the_backward(run, forward, write):
    outcome = run(f"""{SETUP}
        {forward}  # saved
        {write}  # culprit
        y.sum().backward()
        assert not torch.allclose(x.grad, intended)
    """)
    assert "net.2.weight" in outcome.finding("silent-overwrite").message


@pytest.mark.parametrize("forward", CHECKPOINTS)
@pytest.mark.parametrize(
    "write",
    [
        "net[2].bias.data.add_(1)",
        "net[2].weight.data.mul_(2); net[2].weight.data.div_(2)",
        "net[2].weight.register_post_accumulate_grad_hook(lambda w: [w.data.mul_(2), None][1])",
    ],
)
def test_a_change_that_leaves_the_gradient_right(run, forward, write):
    run(f"""{SETUP}
        {forward}
        {write}
        y.sum().backward()
        assert torch.allclose(x.grad, intended)
    """).assert_healthy()


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_teacher_outside_the_segment_may_change(run, reentrant):
    run(f"""{SETUP}
        teacher = nn.Linear(3, 1)
        with torch.no_grad():
            target = teacher(x)
        y = checkpoint(lambda h, t: (net(h) - t) ** 2, x, target, use_reentrant={reentrant})
        teacher.weight.data.mul_(0.9)
        y.sum().backward()
    """).assert_healthy()


@pytest.mark.parametrize("reentrant", [False, True])
def test_training_with_a_checkpoint_is_healthy(run, reentrant):
    run(f"""
        from torch.utils.checkpoint import checkpoint
        table = nn.Embedding(9, 4, max_norm=1.0)
        net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 4))
        opt = torch.optim.Adam([*net.parameters(), *table.parameters()])
        def block(h, rows):
            return net(h + table(rows))
        for _ in range(3):
            h = torch.randn(3, 4, requires_grad=True)
            for rows in torch.arange(6).view(2, 3):
                h = checkpoint(block, h, rows, use_reentrant={reentrant})
            opt.zero_grad()
            h.sum().backward()
            opt.step()
    """).assert_healthy()


def test_a_torch_that_hides_what_hooks_keep_says_so():
    with graphlab.record() as trace, torch.autograd.graph.save_on_cpu():
        torch.ones(2, requires_grad=True).exp().sum().backward()
    expected = [] if autograd.SHOWS_RAW_SAVED else [True]
    assert ["saved-tensor hooks" in notice for notice in trace.notices] == expected
