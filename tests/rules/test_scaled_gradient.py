"""Gradients that are clipped or applied with `GradScaler`'s factor still in them."""

import pytest
from training_programs import program_of

CLIP = "nn.utils.clip_grad_norm_(net.parameters(), 1.0)"
STEP = "scaler.step(opt); scaler.update()"
UNSCALE = "scaler.unscale_(opt)"
pytestmark = pytest.mark.cpu_only


def loop(*lines, scaler="", optimizer="", first="pass"):
    rest = "\n            ".join(lines)
    return program_of(f"""
        opt = torch.optim.SGD(net.parameters(), lr=0.01, {optimizer})
        scaler = torch.amp.GradScaler("cpu", {scaler})
        for step in range(12):
            opt.zero_grad()
            {first}
            scaler.scale(net(x).mean()).backward()
            {rest}
    """)


@pytest.mark.parametrize(
    ("clip", "rest", "options"),
    [
        (CLIP, STEP, {}),
        (CLIP, STEP, {"optimizer": "fused=True"}),
        (CLIP, f"{UNSCALE}; {STEP}", {"scaler": "init_scale=128"}),
        ("nn.utils.clip_grad_value_(net.parameters(), 0.25)", STEP, {}),
    ],
)
def test_clipping_is_told_to_come_after_unscale(run, clip, rest, options):
    warning = run(loop(f"{clip}  # culprit", rest, **options)).warning("scaled-gradient")
    assert warning.count == 12
    assert warning.advice[0].startswith(f"Call {UNSCALE} before `{clip[:20]}")
    run(loop(UNSCALE, clip, STEP, **options)).assert_no_warning()


def test_a_plain_step_is_told_to_go_through_the_scaler(run):
    warning = run(loop("opt.step()  # culprit")).warning("scaled-gradient")
    assert "Call scaler.step(opt) in place of `opt.step()" in warning.advice[0]
    run(loop(STEP)).assert_no_warning()


def test_clipping_that_is_misplaced_is_told_of_unscale_too(run):
    warning = run(loop(STEP, first=f"{CLIP}  # culprit")).warning("misplaced-clipping")
    assert warning.advice[0].endswith(f"Call {UNSCALE} just before it.")


def clip_at(threshold):
    return f"limit = {threshold}", CLIP.replace("1.0", "limit"), STEP


HEALTHY = {
    "a disabled scaler": loop(CLIP, STEP, scaler="enabled=False"),
    "a scale of 1": loop(*clip_at(0.01), scaler="init_scale=1"),
    "a scale of 1, and a plain step": loop("opt.step()", scaler="init_scale=1"),
    "a threshold times the scale": loop(*clip_at("0.001 * scaler.get_scale()")),
    "a threshold times a round scale": loop(
        CLIP.replace("1.0", "0.01 * scaler.get_scale()"), STEP, scaler="init_scale=1000"
    ),
    "a threshold that adapts": loop(*clip_at("1.0 + step")),
    "a norm that is only measured": loop(*clip_at("float('inf')")),
    "unscaled, and then a plain step": loop(UNSCALE, CLIP, "opt.step(); scaler.update()"),
    "unscaled by hand": loop(
        "for p in net.parameters(): p.grad.data.div_(scaler.get_scale())", "opt.step()"
    ),
    "unscaled by hand, into new tensors": loop(
        "for p in net.parameters(): p.grad = p.grad / scaler.get_scale()", "opt.step()"
    ),
    "two optimizers, one after the other": program_of("""
        other, scaler = mlp(4, 4), torch.amp.GradScaler("cpu")
        opts = {part: sgd(part) for part in (net, other)}
        for step in range(4):
            scaler.scale(net(other(x)).mean()).backward()
            for part, opt in opts.items():
                scaler.unscale_(opt)
                nn.utils.clip_grad_norm_(part.parameters(), 1.0)
                scaler.step(opt); opt.zero_grad()
            scaler.update()
    """),
    "a line that is scaled only at first": program_of("""
        opt = sgd(net)
        scalers = [torch.amp.GradScaler("cpu", enabled=each) for each in (True, False)]
        for step in range(24):
            scaler = scalers[step >= 12]
            scaler.scale(net(x).mean()).backward()
            scaler.step(opt); scaler.update(); opt.zero_grad()
    """),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy(run, name):
    run(HEALTHY[name]).assert_no_warning()


@pytest.mark.cpu_only
def test_a_plain_step_that_begins_late(run):
    program = program_of("""
        opt, scaler = sgd(net), torch.amp.GradScaler("cpu", init_scale=4.0)
        for step in range(30):
            opt.zero_grad(); scaler.scale(F.mse_loss(net(x), y)).backward()
            if step < 25: scaler.step(opt); scaler.update()
            else: opt.step()  # culprit
    """)
    run(program).warning("scaled-gradient")
