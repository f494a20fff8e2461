"""A loss that broadcasts a column against a row by accident."""

import pytest
from training_programs import each, program_of

pytestmark = pytest.mark.filterwarnings("ignore:Using a target size")


def loop(*lines, steps=3):
    """`out` and `y` are columns, and `row` is a row."""
    body = "".join(f"    {line}\n" for line in lines)
    return (
        f"opt, row = sgd(net), torch.randn(16)\nfor step in range({steps}):\n    out = net(x)\n"
        f"{body}    opt.zero_grad(); loss.backward(); opt.step()\n"
    )


BROKEN = {
    "mse_loss": loop("loss = F.mse_loss(out, row)  # culprit"),
    "a module": loop("loss = nn.SmoothL1Loss()(out.squeeze(), row.unsqueeze(1))  # culprit"),
    "not reduced": loop("e = F.l1_loss(out, row, reduction='none')  # culprit", "loss = e.mean()"),
    "by hand": loop("error = out - row  # culprit", "loss = error.pow(2).mean()"),
    "a root of sums": loop("e = row - out  # culprit", "loss = (e**2 / 2).sum(1).mean().sqrt()"),
    "the target is the column": loop("loss = (out.squeeze(1) - y).abs().mean()  # culprit"),
    "an input with a new axis": loop(
        "loss = (net(x.unsqueeze(1))[:, 0] - row).square().mean()  # culprit"
    ),
    "a policy gradient": loop("loss = -(F.logsigmoid(out) * row).mean()  # culprit"),
    "an advantage": loop(
        "advantage = row - out.detach()  # culprit", "loss = -(out[:, 0] * advantage).mean()"
    ),
    "a clipped ratio": loop(
        "ratio = out.exp()",
        "loss = -torch.min(ratio * row, ratio.clamp(0.8, 1.2) * row).mean()  # culprit",
    ),
    "a ratio of policies": loop(
        "ratio = (out - row).exp()  # culprit",
        "loss = -torch.min(ratio * row, ratio.clamp(0.8, 1.2) * row).mean()",
    ),
    "a likelihood": loop(
        "loss = -torch.distributions.Normal(out, 1).log_prob(row).sum()  # culprit"
    ),
    "a TD target": loop(
        "with torch.no_grad():",
        "    target = row + 0.9 * net(-x)  # culprit",
        "loss = F.mse_loss(out, target)",
    ),
    "a TD target from data alone": loop(
        "target = row + 0.9 * y  # culprit", "loss = (out - target).square().mean()"
    ),
    "a TD target with a new axis": loop(
        "target = row.unsqueeze(1) + 0.9 * net(-x).max(1)[0].detach()  # culprit",
        "loss = F.smooth_l1_loss(out, target)",
    ),
    "joins late": loop(
        "loss = out.square().mean()",
        "if step >= 20:",
        "    loss = loss + (out - row).square().mean()  # culprit",
        steps=22,
    ),
}
HEALTHY = {
    "its own transpose": loop("loss = (out - out.T).square().mean()"),
    "itself": loop("loss = (out - out.squeeze()).square().mean()"),
    "a new axis": loop("loss = (out[:, 0][:, None] - row).abs().mean()"),
    "a new axis on another line": loop(
        "column = 2 * out.squeeze().unsqueeze(1)", "loss = (column - row).square().mean()"
    ),
    "a new axis on data": loop(
        "column = row.view(-1, 1)", "loss = (column - out[:, 0]).abs().sum()"
    ),
    "two new axes": loop("loss = (out[:, 0].unsqueeze(1) - row.unsqueeze(0)).square().mean()"),
    "distances": loop(
        "a, b = out * x, x.flip(0)",
        "loss = (a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * a @ b.T).abs().mean()",
    ),
    "a kernel": loop("loss = (-(out - row).square()).exp().mean()"),
    "a hinge": loop("loss = (1 - out + row).relu().mean()"),
    "a squared hinge": loop("loss = (1 - out + row).clamp(min=0).square().mean()"),
    "an exponential ranking loss": loop("loss = (row - out).exp().mean()"),
    "the nearest": loop("loss = (out - row).square().min(1)[0].mean() + (out - row).abs().min()"),
    "quantiles": loop(
        "error = out - row",
        "weight = (torch.linspace(0, 1, 16) - (error < 0).float()).abs()",
        "loss = (weight * error.abs()).mean()",
    ),
    "a mask": loop("loss = ((out - row).square() * (y > row)).mean()"),
    "masked in place": loop("e = out - row", "e.masked_fill_(y > row, 0)", "loss = e.abs().mean()"),
    "an outer product": loop("loss = F.mse_loss(out * row, torch.eye(16))"),
    "as many weights as examples": loop(
        "loss = (out * nn.Parameter(row) - y).square().mean()", steps=1
    ),
    "positions": loop("loss = (out + (y * row).sin()).square().mean()"),
    "a mean of sums": loop("loss = (out.square() + out[:, 0].abs()).mean()"),
    "one example": loop("loss = (out[:1] - row[:1]).square().mean()"),
    "only a metric": loop("loss = F.mse_loss(out, y); (out - row).abs().mean().item()"),
}


@each(BROKEN)
def test_broken(run, program):
    run(program).warning("broadcast-loss")


@each(HEALTHY)
def test_healthy(run, program):
    run(program).assert_no_warning()


@pytest.mark.parametrize("mended", ["out.squeeze(1) - row", "out - row[None, :]"])
def test_it_gives_both_shapes_and_its_advice_mends_it(run, mended):
    program = program_of(BROKEN["by hand"])
    warning = run(program).warning("broadcast-loss")
    assert warning.headline == "Shapes [16, 1] and [16] were broadcast to [16, 16] in loss."
    assert ".squeeze(1) on the one that is [16, 1]" in warning.message
    assert "row[None, :]" in warning.message
    run(program.replace("out - row", mended)).assert_no_warning()
