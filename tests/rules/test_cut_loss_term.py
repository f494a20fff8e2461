"""A term of a loss that trains nothing."""

import textwrap

import pytest
import torch
from device_support import count_host_waits
from torch.utils._python_dispatch import TorchDispatchMode
from training_programs import each, program_of

import graphlab


def loop(body, before="opt = sgd(net)", steps=4):
    """A loop that trains on the `loss` of `body`. It may use `out` and its squared error `fit`."""
    body = f"out = net(x); fit = F.mse_loss(out, y)\n{textwrap.dedent(body).strip()}"
    return (
        f"{before}\nfor step in range({steps}):\n{textwrap.indent(body, '    ')}\n"
        "    opt.zero_grad(); loss.backward(); opt.step()\n"
    )


TWO = "head = mlp(1, 1); opt = sgd(net, head)"
CRITIC = "critic = mlp(1, 1); opt, opt_c = sgd(net), sgd(critic)"
CRITICS_TURN = (
    "opt_c.zero_grad(); (critic(out.detach()) - critic(y)).tanh().mean().backward(); opt_c.step()\n"
)
NORMAL = "q = torch.distributions.Normal(out, 1.0)\n"
NO_GRAD_TERM = "with torch.no_grad():\n    size = out.abs().mean()  # culprit\nloss = fit + size"
PENALTY = """
    point = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(net(point).sum(), point)  # culprit
    loss = fit + 10 * (slope.norm(dim=1) - 1).square().mean()
"""
VAE = f"{NORMAL}z = q.sample()  # culprit\nloss = F.mse_loss(head(z), y) + out.square().mean()"

BROKEN = {
    "detached": loop("size = out.abs().mean().detach()  # culprit\nloss = fit + 0.1 * size"),
    "detached early": loop("kept = out.detach()  # culprit\nloss = fit + kept.abs().mean()"),
    "added in place": loop("loss = fit\nloss += out.abs().mean().data  # culprit"),
    "under no_grad": loop(NO_GRAD_TERM),
    "a second forward under no_grad": loop(NO_GRAD_TERM.replace("out.", "net(-x).")),
    "a bonus": loop("bonus = out.std().detach()  # culprit\nloss = fit - 0.01 * bonus"),
    "a number": loop("size = out.abs().mean().item()  # culprit\nloss = fit + 0.1 * size"),
    "a number beside weights that stay the same": loop(
        "size = out.std().item()  # culprit\nloss = 0.5 * fit + 0.1 * size"
    ),
    "an entropy bonus beside a value head": loop(
        "bonus = out.std().detach()  # culprit\nloss = fit + head(out).mean() - 0.01 * bonus", TWO
    ),
    "numbers added up": loop("""
        decay = 0
        for p in net.parameters():
            decay += p.norm().item()  # culprit
        loss = fit + 1e-3 * decay
    """),
    "a number made a tensor": loop("""
        size = out.abs().mean().item()  # culprit
        loss = fit + torch.tensor(size)
    """),
    "a tensor that is told to require grad": loop("""
        size = out.abs().mean().item()  # culprit
        loss = fit + torch.tensor(size, requires_grad=True)
    """),
    "through numpy": loop("""
        values = out.detach().numpy()  # culprit
        loss = fit + torch.from_numpy(abs(values).mean(0))
    """),
    "a penalty in numpy": loop("""
        weights = net[0].weight.detach().numpy()  # culprit
        loss = fit + 0.1 * abs(weights).sum()
    """),
    "a number whose weight rises from 0": loop(
        "size = out.std().item()  # culprit\nloss = fit + max(step - 20, 0) * size", steps=30
    ),
    "an adversarial term whose weight rises from 0": loop(
        f"{CRITICS_TURN}score = critic(out.detach()).mean()  # culprit\n"
        "loss = fit - (0.1 if step > 12 else 0.0) * score",
        CRITIC,
        steps=20,
    ),
    "a list made a tensor": loop("""
        sizes = torch.tensor([p.detach().norm() for p in net.parameters()])  # culprit
        loss = fit + sizes.sum()
    """),
    "weight decay on data": loop("""
        decay = sum(p.data.square().sum() for p in net.parameters())  # culprit
        loss = (fit + decay) / 2
    """),
    "an error rate": loop("""
        guess = out.argmax(0)  # culprit
        loss = fit + (guess != 3).float().mean()
    """),
    "stacked": loop("size = out.std().detach()  # culprit\nloss = torch.stack([fit, size]).sum()"),
    "for each example": loop("""
        size = out.abs().detach()  # culprit
        loss = ((out - y).square() + size).mean()
    """),
    "a gradient penalty": loop(PENALTY),
    "after a cast of the model": loop(NO_GRAD_TERM, "net.double().float(); opt = sgd(net)"),
    "an adversarial term": loop(
        f"{CRITICS_TURN}score = critic(out.detach())  # culprit\nloss = fit - score.mean()", CRITIC
    ),
    "a frozen judge": loop(
        "score = judge(out.detach())  # culprit\nloss = fit + score.mean()",
        "judge = mlp(1, 1).double().float().requires_grad_(False); opt = sgd(net)",
    ),
    "a judge in eval mode": loop(
        "seen = judge(out.detach())  # culprit\nloss = fit + F.l1_loss(seen, judge(y))",
        "judge = mlp(1, 3).eval(); opt = sgd(net)",
    ),
    "a VAE": loop(VAE, TWO),
    "a VAE with a sampled KL": loop(VAE.replace("out.square()", "q.log_prob(z)"), TWO),
    "a soft actor": loop(
        f"{CRITICS_TURN}{NORMAL}action = q.sample()  # culprit\n"
        "loss = (0.2 * q.log_prob(action) - critic(action)).mean()",
        CRITIC,
    ),
    "joins late": loop(
        "loss = fit\nif step >= 20:\n    loss = fit + out.std().detach()  # culprit", steps=24
    ),
    "a number that joins late": loop(
        "loss = fit\nif step >= 20:\n    loss = fit + out.std().item()  # culprit", steps=24
    ),
    "joins late with no new node": loop(
        """
        size = 0
        if step >= 20:
            with torch.no_grad():
                size = net(-x).abs().mean()  # culprit
        loss = fit + size
        """,
        steps=24,
    ),
    "joins late with no new line": loop(
        "size = out.std().detach()  # culprit\nloss = fit\nloss += size if step >= 20 else 0",
        steps=24,
    ),
    "a weight that rises from 0": loop(
        "size = out.std().detach()  # culprit\nloss = fit + max(step - 20, 0) * size", steps=30
    ),
}

HEALTHY = {
    "a target": loop("loss = fit + F.mse_loss(out, net(-x).detach())"),
    "a target's entropy": loop("""
        p = net(-x).softmax(0).detach()
        loss = (p * p.log()).sum() - (p * out.log_softmax(0)).sum()
    """),
    "kl_div": loop("""
        p = (2 * out).softmax(0).detach()
        loss = fit + F.kl_div(out.log_softmax(0), p, reduction="batchmean")
    """),
    "a moving average's own loss": loop(
        """
        with torch.no_grad():
            for slow, fast in zip(teacher.parameters(), net.parameters()):
                slow.lerp_(fast, 0.1)
        loss = fit + F.mse_loss(teacher(x), y)
        """,
        "teacher = copy.deepcopy(net).requires_grad_(False); opt = sgd(net)",
    ),
    "a frozen network's loss": loop(
        "loss = fit + other(x).square().mean().detach()",
        "other = mlp().requires_grad_(False); opt = sgd(net)",
    ),
    "a baseline": loop("loss = -(out.tanh() - net(-x).detach()).mean()"),
    "a mean baseline": loop("loss = net(-x).mean().detach() - out.tanh().mean()"),
    "a baseline from a head on the same trunk": loop(
        "value = head(out)\n"
        "loss = F.mse_loss(value, y) - (out.tanh().mean() - value.median().detach())",
        TWO,
    ),
    "a baseline from a head with an optimizer of its own": loop(
        """
        opt_c.step(); opt_c.zero_grad()
        value = critic(out)
        loss = F.mse_loss(value, y) - (out.tanh().mean() - value.mean().item())
        """,
        CRITIC,
    ),
    "a likelihood's constant": loop(
        "import math; v = out.var().item()\nloss = fit / v + math.log(v)"
    ),
    "a likelihood's constant in a tensor": loop("""
        v = out.var().item()
        loss = torch.tensor(v).log() + ((out - y).square() / (2 * v)).mean()
    """),
    "weight 0 in a buffer": loop("loss = fit + (x[0, 0] - x[0, 0]) * out.std().detach()"),
    "an adversarial term with weight 0 in a buffer": loop(
        f"{CRITICS_TURN}loss = fit - (x[0, 0] - x[0, 0]) * critic(out.detach()).mean()", CRITIC
    ),
    "an old policy": loop("old = out.detach()\nloss = fit + (old - net(x).tanh()).mean()"),
    "REINFORCE": loop(
        f"{NORMAL}action = q.sample(); value = head(action); reward = -action.square()\n"
        "loss = F.mse_loss(value, reward) - (q.log_prob(action) * value.detach()).mean()",
        TWO,
    ),
    "a surrogate with its cost": loop(
        f"{NORMAL}action = q.sample(); cost = action.square()\n"
        "loss = (q.log_prob(action) * cost + cost).mean()"
    ),
    "a sample beside an rsample": loop(
        f"{NORMAL}loss = F.mse_loss(head(q.sample()), y) - head(q.rsample()).mean()", TWO
    ),
    "VQ-VAE": loop(
        """
        near = codes((out - codes.weight.T).abs().argmin(1))
        passed = out + (near - out).detach()
        loss = F.mse_loss(head(passed), y) + F.mse_loss(near, out.detach())
        loss = loss + 0.25 * F.mse_loss(out, near.detach())
        """,
        "head, codes = mlp(1, 1), nn.Embedding(5, 1); opt = sgd(net, head, codes)",
    ),
    "straight through": loop("loss = fit + (out.sign().mean() - fit).detach()", steps=14),
    "another value": loop("loss = out.abs().mean().detach() + fit - fit.detach()"),
    "less itself": loop("loss = fit - fit.detach()"),
    "less its number": loop("loss = fit - fit.item()"),
    "over itself": loop("size = out.std()\nloss = fit / fit.detach() + size / size.item()"),
    "a stable logsumexp": loop(
        "top = out.max().detach()\nloss = (out - top).exp().sum().log() + top"
    ),
    "a number as a weight": loop("""
        weight, limit = out.std().item(), 0.5
        loss = fit + weight * (out.abs().mean() - limit)
    """),
    "pairs matched in numpy": loop("""
        order = out.detach().numpy().argsort(0)[:, 0]
        loss = torch.zeros(())
        loss = loss + F.mse_loss(out[order], y)
    """),
    "weight 0": loop("loss = fit + 0.0 * out.std().detach() + 0 * out.var().item()"),
    "weight 0 in a tensor": loop("loss = fit + torch.tensor(0.0) * out.std().detach()"),
    "an adversarial term with weight 0": loop(
        f"{CRITICS_TURN}loss = fit - 0.0 * critic(out.detach()).mean()", CRITIC
    ),
    "a logged metric": loop(
        "loss = fit + 1.0\nshown = loss + out.std().detach() + out.var().item()"
    ),
    "a probe": loop("loss = fit + F.mse_loss(head(out.detach()), y)", TWO),
    "a GAN": loop(f"{CRITICS_TURN}loss = fit - critic(out).mean()", CRITIC),
    "one total for two networks in turn": """
        critic = mlp(1, 1)
        def total():
            out = net(x)
            return F.mse_loss(out, y) + critic(out.detach()).square().mean()
        opt, opt_c = sgd(net), sgd(critic)
        for step in range(4):
            opt.zero_grad(); total().backward(); opt.step()
            opt_c.zero_grad(); total().backward(); opt_c.step()
    """,
    "a term with a backward of its own": """
        opt = sgd(net)
        for step in range(4):
            first, second = net(x).square().mean(), net(-x).abs().mean()
            (first + second.detach()).backward()
            (second + first.item()).backward()
            opt.step(); opt.zero_grad()
    """,
    "detached for a warm-up": loop(
        "size = out.std()\nloss = fit + (size.detach() if step < 15 else size)", steps=24
    ),
    "straight through, as a new line turns up": loop(
        """
        loss = fit + (out.abs().mean() - fit).detach()
        if step == 15:
            loss = loss * 2
        """,
        steps=18,
    ),
}


@each(BROKEN)
def test_broken(run, program):
    run(program).warning("cut-loss-term")


@each(HEALTHY)
def test_healthy(run, program):
    run(program).assert_no_warning()


@pytest.mark.parametrize(
    ("name", "advice", "old", "new"),
    [
        ("detached", "from the tensor itself", ".detach()", ""),
        ("detached", "leave it out of the loss", " + 0.1 * size", ""),
        ("an adversarial term", "from the tensor itself", "out.detach())  #", "out)  #"),
        ("under no_grad", "with gradients on", "no_grad", "enable_grad"),
        ("a number", "Keep the computation in torch", ".item()", ""),
        ("a gradient penalty", "create_graph=True", "point)  #", "point, create_graph=True)  #"),
        ("a VAE", "rsample()", ".sample()", ".rsample()"),
    ],
)
def test_the_advice_mends_it(run, name, advice, old, new):
    program = program_of(BROKEN[name])
    assert advice in " ".join(run(program).warning("cut-loss-term").advice)
    run(program.replace(old, new)).assert_no_warning()


def test_a_probe_stays_on_the_fast_path(run):
    plain, probed = (
        run(program_of(loop(f"loss = fit + head({seen}).square().mean()", TWO, steps=40))).trace
        for seen in ("y", "out.detach()")
    )
    assert probed.dropped == plain.dropped > 0


@pytest.mark.parametrize("zero", ["hit.float().sum()", "hit.sum()"])
def test_a_zero_for_an_empty_batch_is_no_term(run, zero):
    body = f"hit = out > 99\nloss = fit + (out[hit].mean() if hit.any() else {zero})"
    run(program_of(loop(body, steps=14))).assert_no_warning()


def test_the_operands_are_read_with_no_wait_of_their_own(accelerator):
    net, x = torch.nn.Linear(4, 1).to(accelerator), torch.ones(4, device=accelerator)
    opt = torch.optim.SGD(net.parameters(), 0.01)
    with graphlab.record() as trace, count_host_waits() as waits:
        for _ in range(4):
            out = net(x)
            (out.square().sum() * x[0] + out.abs().sum().detach()).backward()
            opt.step(), opt.zero_grad()
    assert (waits.count, [each.kind for each in trace.warnings]) == (4, ["cut-loss-term"])


def test_a_dispatch_mode_sees_no_read_of_an_operand():
    class Counter(TorchDispatchMode):
        reads = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            self.reads += "local_scalar" in str(function)
            return function(*args, **(kwargs or {}))

    weight = torch.nn.Parameter(torch.randn(4))
    with graphlab.record() as trace, Counter() as counter:
        (torch.tensor(2.0) * weight.sum() + weight.std().detach()).backward()
    assert (counter.reads, trace.backward_count) == (0, 1)


def test_what_no_gradient_tells_is_not_repeated(run):
    source = loop("extra = head(out).square().mean().detach()  # culprit\nloss = fit + extra", TWO)
    run(program_of(source)).warning("no-gradient")


def test_of_two_cuts_neither_is_blamed(run):
    source = loop("""
        one = out.detach()
        other = net(-x).detach()
        loss = fit + F.mse_loss(one, other)  # culprit
    """)
    warning = run(program_of(source)).warning("cut-loss-term")
    assert [beat.role for beat in warning.story] == ["cut", "cut", "added"]
    assert "is not known" in warning.message
