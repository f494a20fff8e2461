"""Advice that has no patch is followed here by hand, to the letter."""

import pytest
import torch

from graphlab.rules.shared.phrases import FUNCTIONAL_CALL

INNER_STEP = """
    net, x = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 1)), torch.randn(3, 2)
    shares = torch.zeros(3, requires_grad=True)
    inner = (shares * net(x)[:, 0].square()).sum()
    slopes = torch.autograd.grad(inner, list(net.parameters()), create_graph=True)
    weights = dict(net.named_parameters())
    for (name, weight), slope in zip(net.named_parameters(), slopes):
        {update}
    (influence,) = torch.autograd.grad({forward}.square().sum(), shares)
    assert influence.abs().min() > 0
"""


@pytest.mark.parametrize(
    "update",
    [
        "weight.data = weight.data - 0.1 * slope",
        "weight.data.sub_(0.1 * slope)",
        "with torch.no_grad(): weight.copy_(weight - 0.1 * slope)",
        "weight -= 0.1 * slope",
    ],
)
def test_an_inner_step_written_into_a_module_is_sent_to_functional_call(run, update):
    finding = run(INNER_STEP.format(update=update, forward="net(x)")).trace.findings[0]
    assert finding.advice[0] == FUNCTIONAL_CALL
    assert not any(remedy.edits for remedy in finding.remedies)


def test_functional_call_carries_the_gradient_through_an_inner_step(run):
    update = "weights[name] = weight - 0.1 * slope"
    forward = "torch.func.functional_call(net, weights, x)"
    run(INNER_STEP.format(update=update, forward=forward)).assert_healthy()


def test_the_call_that_is_advised_for_a_wrapped_weight_trains_what_computes_it(run):
    program = """
        maker, layer, x = nn.Linear(2, 2), nn.Linear(2, 2), torch.ones(1, 2)
        opt = torch.optim.SGD([*maker.parameters(), layer.bias], 0.1)
        weight = maker(torch.eye(2))
        {}.sum().backward()
        opt.step()
    """
    call = 'torch.func.functional_call(layer, {"weight": weight}, x)'
    (warning,) = run(program.format("layer.weight = nn.Parameter(weight); layer(x)")).trace.warnings
    assert call in warning.advice[0]
    run(program.format(call)).assert_no_warning()


@pytest.mark.parametrize("write", ["layer.weight.copy_(weight)", "layer.weight[:] = weight"])
def test_a_copy_into_a_weight_is_sent_to_functional_call(run, write):
    program = """
        maker, layer, x = nn.Linear(2, 2), nn.Linear(2, 2), torch.ones(1, 2)
        opt = torch.optim.SGD([*maker.parameters(), *layer.parameters()], 0.1)
        weight = maker(torch.eye(2))
        {}
        {}.sum().backward()
        opt.step()
    """
    (warning,) = run(program.format(f"with torch.no_grad(): {write}", "layer(x)")).trace.warnings
    assert warning.advice[0] == FUNCTIONAL_CALL
    call = 'torch.func.functional_call(layer, {"weight": weight}, x)'
    run(program.format("", call)).assert_no_warning()


SAMPLED = """
    from torch.distributions import *
    w = torch.zeros((), requires_grad=True)
    dist = {}
    sample = dist.{}((20_000,))
    cost = sample.float()
    (cost.mean(){}).backward()
    assert abs(w.grad - {}) < 0.02
"""


@pytest.mark.parametrize("dist", ["Normal(w, 1.0)", "Independent(Laplace(w, 1.0), 0)"])
def test_a_sample_is_sent_to_rsample(run, dist):
    (finding,) = run(SAMPLED.format(dist, "sample", "", 1)).trace.findings
    assert finding.advice[0].startswith("Call rsample() in place of sample().")
    run(SAMPLED.format(dist, "rsample", "", 1)).assert_healthy()


@pytest.mark.parametrize("dist", ["Bernoulli(logits=w)", "Categorical(logits=w * torch.arange(2))"])
def test_a_sample_that_has_no_rsample_is_sent_to_a_score_function(run, dist):
    term = "(dist.log_prob(sample) * cost.detach()).mean()"
    (finding,) = run(SAMPLED.format(dist, "sample", "", 0.25)).trace.findings
    assert term in finding.advice[0] and not finding.remedies
    run(SAMPLED.format(dist, "sample", f" + {term}", 0.25)).assert_healthy()


def test_what_a_line_says_does_not_make_its_cut_a_checkpoint_or_a_sample(run):
    (finding,) = run("""
        checkpoint = nn.Linear(2, 1)
        with torch.no_grad(): loss = checkpoint(torch.ones(2))  # not dist.sample()
        loss.backward()
    """).trace.findings
    assert finding.advice[0] == "Run this line with gradients on." and not finding.remedies


def test_a_write_that_is_no_step_is_not_called_one(run):
    finding = run("""
        new, old = (nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)) for _ in range(2))
        opt, x = torch.optim.SGD(new.parameters(), 0.1), torch.ones(1, 2)
        loss = F.mse_loss(new(x), old(x))  # saved
        old.load_state_dict(new.state_dict())  # culprit
        loss.backward()  # failed
    """).finding("modified-in-place")
    assert finding.advice[0].startswith("Move `old.load_state_dict(new.state_dict())` after")
    assert "step" not in finding.message and "other network" not in finding.message


def test_an_older_network_of_the_same_name_does_not_blur_the_advice(run):
    finding = run("""
        def build():
            nets = [nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)) for _ in range(2)]
            return *nets, *(torch.optim.SGD(net.parameters(), 0.1) for net in nets)

        def step(coarse, fine, opt_coarse, opt_fine):
            sketch = coarse(torch.ones(1, 2))  # saved
            loss = fine(sketch).sum()
            sketch.sum().backward(retain_graph=True)
            opt_coarse.step()  # culprit
            loss.backward()  # failed

        coarse, fine, opt_coarse, opt_fine = build()
        step(*build())
    """).finding("modified-in-place")
    assert finding.advice[0].startswith("This backward runs on past fine into coarse,")


def test_the_recompile_limit_is_as_the_advice_states_it():
    assert torch._dynamo.config.recompile_limit == 8


@pytest.mark.parametrize(
    ("advised", "edit", "expected"),
    [
        ("leave out .data and make a new tensor", "y = y / 2", 0.5),
        ("clone the tensor just before that line", "y = y.clone(); y.data /= 2", 1.0),
    ],
)
def test_both_ways_out_of_a_write_through_data_give_the_gradient_they_promise(
    run, advised, edit, expected
):
    program = """
        w = torch.zeros(1, requires_grad=True)
        y = w.exp()
        {}
        y.backward()
        assert w.grad == {}
    """
    (finding,) = run(program.format("y.data /= 2", 0.5)).trace.findings
    assert advised in " ".join(finding.advice) and "view" not in " ".join(finding.advice)
    run(program.format(edit, expected)).assert_healthy()


def test_no_grad_is_not_advised_for_the_only_weight_that_a_backward_reaches(run):
    outcome = run("""
        elsewhere = torch.optim.SGD(nn.Linear(2, 1).parameters(), 0.1)
        w = torch.tensor([3.0], requires_grad=True)
        loss = w.square().sum()
        w.data += 100
        loss.backward()
    """)
    advice = " ".join(outcome.trace.findings[0].advice)
    assert "Move `w.data += 100`" in advice and "no_grad" not in advice


@pytest.mark.parametrize(
    "critic",
    [
        "critic = nn.utils.spectral_norm(nn.Conv1d(3, 1, 1, bias=False))",
        "critic = nn.utils.parametrizations.spectral_norm(nn.Conv1d(3, 1, 1, bias=False))",
        "critic = nn.utils.parametrizations.weight_norm(nn.Linear(5, 2, bias=False))",
        "critic = nn.Conv1d(3, 1, 1, bias=False); w = critic.weight"
        "; critic.forward = lambda x: F.conv1d(x, w / w.norm())",
    ],
)
def test_a_loss_passes_through_a_critic_that_computes_its_weight(run, critic):
    finding = run(f"""
        maker = nn.Conv1d(2, 3, 1)
        {critic}
        maker_opt, critic_opt = (torch.optim.SGD(net.parameters(), 0.1) for net in (maker, critic))
        fake = maker(torch.randn(4, 2, 5))
        loss = critic(fake).mean() + fake.abs().mean()
        critic(fake.detach()).mean().backward()
        critic_opt.step()
        loss.backward()
    """).trace.findings[0]
    assert finding.advice[0].startswith("Take both gradients before either step")
    assert "detach" not in finding.advice[0]


HELPER = """
    maker, critic = nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    opt_m, opt_c = (torch.optim.SGD(net.parameters(), 0.1) for net in (maker, critic))
    def update(opt, loss):
        opt.zero_grad()
        loss.backward({})
        {}
    fake = maker(torch.ones(1, 2))
    loss_c, loss_m = critic(fake.detach()).sum(), -critic(fake).sum()
    {}
"""


@pytest.mark.parametrize(
    ("calls", "advised", "steps"),
    [
        (
            "update(opt_c, loss_c)\n    update(opt_m, loss_m)",
            "move `opt.step()` in the call `update(opt_c, loss_c)` after `loss.backward()` in the"
            " call `update(opt_m, loss_m)`.",
            "opt_c.step(); opt_m.step()",
        ),
        (
            "for opt, loss in (opt_c, loss_c), (opt_m, loss_m): update(opt, loss)",
            "move `opt.step()` into a loop of its own, after the last backward.",
            "for opt in opt_c, opt_m: opt.step()",
        ),
    ],
)
def test_two_calls_of_one_helper_are_told_apart(run, calls, advised, steps):
    assert advised in run(HELPER.format("", "opt.step()", calls)).trace.findings[0].advice[0]
    aim = "inputs=opt.param_groups[0]['params']"
    run(HELPER.format(aim, "", f"{calls}\n    {steps}")).assert_healthy()
