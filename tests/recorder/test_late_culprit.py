"""The first write after a save stays the culprit, whatever happens to the tensor afterwards."""

import re

import pytest
import torch
from training_programs import program_of

import graphlab
from graphlab.recorder.state.storages import memory_of


@pytest.mark.parametrize("writes", [3, 40, 6000])
def test_a_late_fault_keeps_its_culprit_however_many_writes_follow(run, writes):
    program = f"""
        opt = sgd(net)
        for step in range(16):
            scale = torch.ones(16, 1)
            loss = (net(x) * scale).mean()  # saved
            if step == 15:
                scale += 1  # culprit
                for _ in range({writes}):
                    scale.mul_(1.0)
                    scale.add_(0.0)
            loss.backward()  # failed
            opt.step(); opt.zero_grad()
    """
    run(program_of(program)).finding("modified-in-place")


@pytest.mark.parametrize("when", [20, 21, 22, 23])
def test_a_step_that_was_only_noted_is_the_culprit_among_many_writes(run, when):
    program = f"""
        critic = nn.Conv1d(16, 1, 1)
        opt_g, opt_c = sgd(net), sgd(critic)
        for step in range(30):
            loss = critic(net(x)).mean()  # saved
            for is_late in (False, True):
                if is_late == (step == {when}):
                    opt_g.zero_grad(); loss.backward(); opt_g.step()  # failed
                for _ in range(0 if is_late else 12):
                    opt_c.zero_grad(); critic(y).mean().backward()
                    opt_c.step()  # culprit
                    with torch.no_grad():
                        critic.weight.clamp_(-1, 1)
    """
    outcome = run(program_of(program))
    outcome.finding("modified-in-place")
    before, after = re.search(r"version (\d+) → (\d+), by SGD", str(outcome.trace)).groups()
    assert int(after) == int(before) + 1


SPLIT = """
    v = nn.Parameter(torch.randn(4, 3))
    first, second, opt = torch.optim.SGD([v], 0.01), torch.optim.SGD([v], 0.01), sgd(net)
    for step in range(50):
        waiting = net(x).sum()
        first.zero_grad(); v.square().mean().backward(); first.step()
        top, bottom = v.chunk(2)
        for is_late in (False, True):
            if is_late == (step == 45):
                total = top.sum()  # failed
            if not is_late:
                second.step()  # culprit
        opt.zero_grad(); (waiting + total).backward(); opt.step()
"""


def test_a_noted_step_before_a_view_was_made_is_not_its_culprit(run):
    (finding,) = run(program_of(SPLIT)).trace.findings
    assert finding.culprit.text.startswith("second.step()")
    assert "Make the view anew after each step" in finding.message
    assert not run(program_of(SPLIT.replace("top.sum()", "v.chunk(2)[0].sum()"))).trace.findings


def test_a_refused_view_keeps_its_culprit_too(run):
    program = """
        whole = torch.ones(2, 3, requires_grad=True).clone()
        first, second = whole.unbind()
        whole += 1  # culprit
        for _ in range(40):
            whole *= 2
        first.sum()  # failed
    """
    (finding,) = run(program).trace.findings
    assert finding.culprit.text.endswith("# culprit")


def test_the_writes_of_finished_rounds_are_forgotten():
    weight, total = torch.ones(2, requires_grad=True), torch.zeros(2)
    with graphlab.record():
        for _ in range(200):
            loss = weight.exp().sum()
            total += 1
            loss.backward()
        assert len(memory_of(total).writes) <= 32


PACKED = """
    first, second = nn.Parameter(torch.ones(3)), nn.Parameter(torch.ones(3))
    def pack():
        flat = torch.ones(6)
        with torch._C.DisableTorchFunction():
            first.data, second.data = flat[:3], flat[3:]
    pack()
    loss = first.square().sum()  # saved
    {}
    with torch.no_grad():
        first -= 0.1  # culprit
        second -= 0.1
    loss.backward()  # failed
"""


@pytest.mark.parametrize("line", ["pass", "pack()"])
def test_a_weight_that_shares_a_storage_or_moves_to_another_unseen(run, line):
    """As those of an RNN do under cuDNN, in `flatten_parameters`."""
    assert run(PACKED.format(line)).finding("modified-in-place").tensor.name == "first"


def test_a_node_that_raises_has_not_read_another_alias_of_the_weight(run):
    program = """
        weight = nn.Parameter(torch.ones(3))
        alias = torch.empty(0).set_(weight.untyped_storage()).requires_grad_()
        loss = (weight * alias).sum()  # saved
        with torch.no_grad():
            weight -= 0.1  # culprit
        loss.backward()  # failed
    """
    outcome = run(program)
    assert outcome.trace.findings == [outcome.finding("modified-in-place")]
