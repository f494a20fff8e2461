"""Counting the repeats of a loop tells the rules just what telling each event would."""

import random

import pytest
from training_programs import program_of

from graphlab.recorder.listeners import Listeners

START = """
gen, critic = mlp(4, 4), mlp()
opt, opt_g, opt_c = sgd(net), sgd(gen), sgd(critic)
def forward(): return F.mse_loss(net(x), y)
def accumulate(calls, dropped=0):
    for call in range(dropped + calls):
        forward().backward()
        if call < dropped: opt.zero_grad()
    opt.step(); opt.zero_grad()
def cut_short():
    forward().backward()
    opt.zero_grad()
def uncleared():
    forward().backward(); opt.step()
def idle():
    opt.zero_grad(); opt.step()
def by_hand():
    net.zero_grad(); forward().backward()
    for p in net.parameters(): p.data -= 0.01 * p.grad
    net.zero_grad()
def gan(leaks=False, reads=False, replaces=False):
    opt_c.zero_grad(); opt_g.zero_grad()
    fake = gen(x)
    critic(fake if leaks else fake.detach()).mean().backward()
    opt_c.step()
    critic(gen(x)).neg().mean().backward()
    for p in gen.parameters():
        if reads: p.grad.norm()
        if replaces: p.grad = p.grad.clamp(-1, 1)
    opt_g.step()
TURNS = [
    lambda n: accumulate(1 + n % 3),
    lambda n: accumulate(1 + n % 2, dropped=n == 7),
    lambda n: accumulate(2) if n < 7 else cut_short(),
    lambda n: accumulate(1) if n < 6 else (uncleared, idle)[n % 2](),
    lambda n: by_hand() if n < 3 else accumulate(1),
    lambda n: gan(leaks=n == 7, reads=n % 2),
    lambda n: gan(leaks=n > 1, reads=True, replaces=n % 2),
]
"""


def told(trace):
    warnings = [(w.kind, w.count, w.headline, w.culprit and w.culprit.line) for w in trace.warnings]
    flows = [
        (f.network, f.place.line, f.reached, f.applied, f.thrown_away, f.read, f.appliers)
        for f in trace.flows
    ]
    return warnings, flows, trace.checks, str(trace).partition("\n")[0]


@pytest.mark.cpu_only
@pytest.mark.parametrize("seed", range(14, 28))
def test_the_report_is_the_same(run, monkeypatch, seed):
    choose = random.Random(seed)
    turns = [seed % 7, choose.randrange(7)]
    plan = [(choose.choice(turns), choose.randrange(8)) for _ in range(40)]
    program = program_of(f"{START}for turn, n in {plan}: TURNS[turn](n)")
    counted = told(run(program).trace)
    monkeypatch.setattr(Listeners, "take_routine", lambda self, event, _: self.take_light(event))
    assert told(run(program).trace) == counted
