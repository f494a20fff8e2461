"""`fix` and `diff`, started as a user starts them, on a script that trains on the accelerator."""

import json

import pytest
from programs import python

# Dropout draws from the device's own random stream, which every trial must seed alike.
TRAIN = """\
import torch
from torch import nn

device = torch.accelerator.current_accelerator()
assert device.type == {accelerator!r}
actor = nn.Sequential(nn.Linear(3, 16), nn.Dropout(0.2), nn.Linear(16, 2)).to(device)
critic = nn.Linear(2, 1).to(device)
opt_a, opt_c = (torch.optim.SGD(net.parameters(), lr=0.1) for net in (actor, critic))
for batch in torch.utils.data.DataLoader(torch.randn(32, 3), batch_size=8):
    opt_a.zero_grad()
    opt_c.zero_grad()
    actions = actor(batch.to(device))
    loss_c = critic(actions.detach()).square().mean()
    loss_a = -critic(actions).mean()
    loss_c.backward()
    opt_c.step()
    loss_a.backward()
    opt_a.step()
    torch.save(actor.state_dict(), "actor.pt")
"""
STEP = "    opt_c.step()\n"


@pytest.fixture
def script(tmp_path, accelerator):
    (tmp_path / "project").mkdir()
    path = tmp_path / "project" / "train.py"
    path.write_text(TRAIN.format(accelerator=accelerator))
    return path


def graphlab(command, script, *arguments, exit_code):
    """The command's JSON. Its trials must leave the script's checkpoint unwritten."""
    report = script.parents[1] / "report.json"
    done = python(
        "-m", "graphlab", command, "--json", report, script, *arguments, cwd=script.parent
    )
    assert done.returncode == exit_code, done.stdout + done.stderr
    assert not script.with_name("actor.pt").exists()
    return json.loads(report.read_text())


def changes(diff):
    return {network["name"]: network["change"] for network in diff["networks"]}


def test_diff_names_the_loss_that_a_careless_edit_adds(script):
    edited = script.with_name("edited.py")
    edited.write_text(script.read_text().replace(STEP, "") + STEP)
    diff = graphlab("diff", script, edited, exit_code=1)
    assert changes(diff) == {"critic": "added", "actor": "same"}
    (critic,) = (network for network in diff["networks"] if network["name"] == "critic")
    assert [place["text"] for place in critic["places"]] == ["loss_a.backward()"]


def test_fix_finds_both_orders_of_updates_and_measures_them(script):
    pytest.importorskip("libcst")
    found = graphlab("fix", script, exit_code=0)
    assert found["fault"]["kind"] == "modified-in-place"
    assert [changes(patch["measured"]) for patch in found["patches"]] == [
        {"critic": "same", "actor": "same"},
        {"critic": "same", "actor": "newer-weights"},
    ]
