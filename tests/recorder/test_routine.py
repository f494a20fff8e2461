"""A loop that is only counted gets the report of one that is followed call by call."""

import math
import random

import pytest
import torch
from interrupts import interrupt_at

import graphlab
from graphlab.recorder.fast_path import policy
from graphlab.recorder.observe.training.ledger import Ledger
from graphlab.recorder.torch_internals import autograd

pytestmark = pytest.mark.skipif(not autograd.SHOWS_RAW_SAVED, reason="this torch copies more")

STEPS = 62  # the last steps whose vitals are measured are the 41st and the 51st
SETUP = """
import torch
from torch import nn
torch.manual_seed(0)
a = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 3))
b = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
opt_a, opt_b = torch.optim.SGD(a.parameters(), 0.01), torch.optim.AdamW(b.parameters())
data, kept, w = torch.randn(5, 3), [], b[0].weight
"""
LOOPS = {
    "plain": """
        opt_b.zero_grad()
        loss = b(data).square().mean()
        loss.backward()
        opt_b.step()
    """,
    "logged": """
        loss = b(a(data)).square().mean()
        loss.backward()
        opt_a.step()
        opt_b.step()
        opt_a.zero_grad()
        opt_b.zero_grad()
        logged = loss.item()
    """,
    "accumulating": """
        opt_b.zero_grad()
        for part in range(3): loss = b(data).square().mean(); loss.backward()
        opt_b.step()
    """,
    "gan": """
        fake = a(data)
        loss = b(fake.detach()).mean() - b(data).mean()
        opt_b.zero_grad()
        loss.backward()
        opt_b.step()
        loss = -b(fake).mean()
        opt_a.zero_grad()
        loss.backward()
        opt_a.step()
    """,
    "the generator now and then": """
        opt_b.zero_grad()
        loss = b(a(data).detach()).mean() - b(data).mean()
        loss.backward()
        opt_b.step()
        if step % 3 == 0: opt_a.zero_grad(); loss = -b(a(data)).mean(); loss.backward()
        if step % 3 == 0: opt_a.step()
    """,
}
# None makes a node, since a new line would end the fast path by itself.
DEVIATIONS = [
    *("opt_a.step()", "opt_b.step()", "opt_a.zero_grad()", "opt_b.zero_grad()", "b.zero_grad()"),
    *("opt_b.zero_grad(set_to_none=False)", "w.grad = None", "kept.append(loss)"),
    *("b[0].requires_grad_(False)", "opt_b.param_groups[0]['lr'] = 0", "b.eval()"),
    *("data = data * torch.nan", "w.register_hook(lambda gradient: gradient * torch.nan)"),
    *("w.register_hook(lambda gradient: 1 / 0)", "w.register_hook(lambda _: opt_b.step())"),
    *("nn.utils.clip_grad_norm_(b.parameters(), 0.1)", "w.grad is None or w.grad.zero_()"),
    *("w.grad is None or w.grad.numpy().fill(0)", "opt_b.step(lambda: None)"),
    "len(opt_b.param_groups) > 1 or opt_b.add_param_group({'params': a[0].parameters()})",
    "opt_b = torch.optim.AdamW(b.parameters())",
    "torch.utils.swap_tensors(b[2].bias, nn.Parameter(torch.ones(1)))",
    "with torch.no_grad(): w.mul_(0.9)",
]


def planted(seed):
    """A loop that loses, gains or moves a line, at one late step or from that step on."""
    rng = random.Random(seed)
    body = [line.strip() for line in rng.choice([*LOOPS.values()]).strip().splitlines()]
    when = f"step {rng.choice(['==', '>='])} {rng.randrange(42, STEPS - 1)}"
    tools = [line for line in body if line.startswith("opt_")]
    extra, how = rng.choice(DEVIATIONS), rng.random()
    if how < 0.35:
        extra = rng.choice(tools)
        body[body.index(extra)] = f"if not {when}: {extra}"
    if how > 0.2:
        body.insert(rng.randrange(len(body) + 1), f"if {when}:\n        {extra}")
    return f"{SETUP}for step in range({STEPS}):\n    " + "\n    ".join(body)


def outcome(source):
    scope, error = {}, None
    try:
        with graphlab.record() as trace:
            exec(compile(source, "loop.py", "exec"), scope)
    except (RuntimeError, ZeroDivisionError) as raised:
        error = raised.args
    assert trace.notices == [], source
    faults = [fault.to_dict() for fault in (*trace.findings, *trace.warnings)]
    weights = [str(each.tolist()) for net in "ab" for each in scope[net].parameters()]
    return faults, repr(trace.flows), trace.checks, str(trace), error, weights, trace.backward_count


@pytest.mark.parametrize("seeds", [40, pytest.param(600, marks=pytest.mark.sweep)])
def test_a_late_deviation_gets_the_same_report(monkeypatch, seeds):
    kinds = set()
    for source in map(planted, range(seeds)):
        counted = outcome(source)
        with monkeypatch.context() as patched:
            patched.setattr(policy, "ROUNDS_IN_FULL", math.inf)
            assert counted == outcome(source), source
        kinds.update(fault["kind"] for fault in counted[0])
    assert kinds >= {"stale-gradient", "non-finite"}


def test_a_gradient_of_zeros_is_not_stale_beside_one_that_accumulates():
    loop = """for step in range(100):
        (b(data).square().mean() + 0 * a(data).sum()).backward()
        opt_a.step()
        if step % 4 == 3: opt_b.step(); opt_b.zero_grad()
    """
    assert "stale-gradient" not in {fault["kind"] for fault in outcome(SETUP + loop)[0]}


def test_an_interrupt_while_the_count_is_told_raises_no_false_alarm():
    for number in range(45):
        weight = torch.ones(2, requires_grad=True)
        optimizer = torch.optim.SGD([weight], 0.01)
        with graphlab.record() as trace:
            write = torch.ones(1).neg_().neg_  # once, so that the function is known
            for step in range(STEPS):
                optimizer.zero_grad()
                weight.square().sum().backward()
                if step == STEPS - 3:
                    interrupt_at(number, write)
                optimizer.step()
        assert trace.warnings == [] and trace.backward_count == STEPS, number


@pytest.mark.parametrize("loop", LOOPS)
def test_a_healthy_loop_is_counted_rightly(monkeypatch, loop):
    source, entered, step = f"{SETUP}for step in range(300):{LOOPS[loop]}", [], Ledger._step
    monkeypatch.setattr(Ledger, "_step", lambda *args: entered.append(None) or step(*args))
    counted, few = outcome(source), len(entered)
    monkeypatch.setattr(policy, "ROUNDS_IN_FULL", math.inf)
    assert counted == outcome(source) and counted[0] == []
    assert few < 0.4 * (len(entered) - few) or loop == "the generator now and then"
