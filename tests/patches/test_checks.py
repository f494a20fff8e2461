"""What a patch must show before it is offered, and what is said of one that cannot show it."""

from dataclasses import replace

import pytest

from graphlab.patches import report, search
from graphlab.patches.files import Files
from graphlab.programs import Script
from graphlab.trace.edits import DetachUses

CRITIC = """
    maker, critic = nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 1))
    maker_opt, critic_opt = (torch.optim.SGD(net.parameters(), 0.1) for net in (maker, critic))
    for step in range(2):
        maker_opt.zero_grad()
        fake = maker(torch.randn(4, 2))
        score = critic(fake)
        critic_opt.zero_grad()
        critic(fake.detach()).square().mean().backward()
        critic_opt.step()
        {}
        maker_opt.step()
"""


def find(script):
    return search.find_patches(Script(script), Files().read)


@pytest.mark.parametrize(
    "backward",
    [
        "(fake.abs().mean() - score.mean()).backward()",
        pytest.param(
            "fake.abs().mean().backward(retain_graph=True)\n"
            "        (critic[2].bias.sum() - score.mean()).backward()",
            marks=pytest.mark.sweep,
        ),
    ],
)
def test_a_remedy_that_takes_away_a_loss_of_the_network_does_not_hold(
    write_program, monkeypatch, backward
):
    def mistaken(fault):
        edits = (DetachUses(fault.failed, ("score",)),)
        return [replace(each, edits=edits) for each in fault.remedies[:1]]

    monkeypatch.setattr(search, "_remedies", mistaken)
    outcome = find(write_program(CRITIC.format(f"{backward}  # graphlab: ignore[cut-loss-term]")))
    assert outcome.patches == []
    (reason,) = outcome.rejected.values()
    assert reason == "It runs, but takes its own loss, or a term of it, away from maker."


@pytest.mark.sweep
def test_a_patch_has_no_hunk_that_it_does_not_need(write_program):
    script = write_program(CRITIC.format("(-score.mean()).backward()"))
    simultaneous, alternating = (patch.sources[str(script)] for patch in find(script).patches)
    assert simultaneous.count("inputs=") == 1 and "inputs=" not in alternating


@pytest.mark.sweep
def test_a_hunk_stays_if_the_leak_that_it_stops_is_zero_at_first(write_program):
    program = CRITIC.format("(-score.mean() * (step > 100)).backward()")
    script = write_program(program)
    assert "inputs=list(maker.parameters())" in find(script).patches[0].sources[str(script)]


@pytest.mark.sweep
def test_only_the_activation_at_fault_is_made_out_of_place(write_program):
    script = write_program("""
        layers = [nn.Linear(2, 2)]
        layers.append(nn.ReLU(inplace=True))
        layers += [nn.Linear(2, 2), nn.Tanh()]
        layers.append(nn.ReLU(inplace=True))
        net = nn.Sequential(*layers)
        net(torch.randn(8, 2)).sum().backward()
    """)
    (patch,) = find(script).patches
    first, second = (line for line in patch.sources[str(script)].splitlines() if "ReLU" in line)
    assert "True" in first and "False" in second


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (
            "w = torch.ones(2, requires_grad=True)\nw *= 2\nw.sum().backward()",
            "The program as written cannot run",
        ),
        (
            "import time\nh = (torch.ones(2, requires_grad=True) * (time.time() % 9 + 1)).exp()\n"
            "h += 1\nh.sum().backward()",
            "The program as written does not repeat",
        ),
    ],
    ids=["no baseline", "no repeat"],
)
def test_a_patch_that_was_not_measured_is_headed_so(write_program, program, reason):
    outcome = find(write_program(f"\n{program}\n"))
    heading, why = report.as_text(outcome).split("\n\n")[1].splitlines()[:2]
    assert heading.startswith("1. Not measured: ") and why.startswith(f"   {reason}")
    assert report.as_dict(outcome)["patches"][0]["not_measured"].startswith(reason)
    assert "Compared" not in report.as_text(outcome)


def test_a_warning_that_waits_behind_the_crash_is_named_and_holds_no_patch_back(write_program):
    script = write_program("""
        used, spare = nn.Linear(2, 2), nn.Linear(2, 2)
        opt = torch.optim.SGD([*used.parameters(), *spare.parameters()], 0.1)
        for x in torch.randn(4, 2):
            opt.zero_grad()
            h = used(x).tanh()
            h += 1
            h.sum().backward()
            opt.step()
    """)
    outcome = find(script)
    (patch,) = outcome.patches
    assert "h = h + 1" in patch.sources[str(script)] and patch.diff.verdict == "same"
    assert "own no-gradient remains: spare got no gradient" in report.as_text(outcome)
