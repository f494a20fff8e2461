"""Clipping that no step is limited by."""

import pytest
from training_programs import each, program_of

CLIPS = {
    "norm": "nn.utils.clip_grad_norm_(net.parameters(), 1e-3)",
    "value": "nn.utils.clip_grad_value_(net.parameters(), 1e-3)",
    "layers": "for p in net.parameters(): nn.utils.clip_grad_norm_(p, 1e-3)",
}
LOOP = """
    opt = sgd(net)
    for step in range(12):
        {}
        opt.zero_grad(set_to_none=False)
        {}
        net(x).mean().backward()
        {}
        before = net[2].bias.item()
        opt.step()
        {}
"""

BROKEN = {
    "before the only backward": """
        opt = sgd(net)
        nn.utils.clip_grad_norm_(net.parameters(), 1)  # culprit
        net(x).mean().backward()
        opt.step()
    """,
    "before each backward of an accumulation": """
        opt = sgd(net)
        for batch in range(8):
            nn.utils.clip_grad_norm_(net.parameters(), 1)  # culprit
            net(x).mean().backward()
            if batch % 2:
                opt.step(); opt.zero_grad()
    """,
    "in a closure, before its backward": """
        opt = sgd(net)
        def closure():
            opt.zero_grad()
            nn.utils.clip_grad_norm_(net.parameters(), 1)  # culprit
            net(x).mean().backward()
        for step in range(4):
            opt.step(closure)
    """,
    "before an update by hand": """
        for step in range(4):
            nn.utils.clip_grad_norm_(net.parameters(), 1)  # culprit
            net(x).mean().backward()
            for p in net.parameters():
                p.data -= 0.1 * p.grad
            net.zero_grad()
    """,
    "only late in the run": """
        opt = sgd(net)
        for step in range(30):
            net(x).mean().backward(); opt.step(); opt.zero_grad()
            if step > 24:
                nn.utils.clip_grad_norm_(net.parameters(), 1)  # culprit
    """,
}

HEALTHY = {
    "in each batch of an accumulation": """
        opt = sgd(net)
        for batch in range(8):
            net(x).mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1)
            if batch % 2:
                opt.step(); opt.zero_grad()
    """,
    "in the hook that steps": """
        opts = {p: torch.optim.SGD([p], lr=0.01) for p in net.parameters()}
        def update(p):
            nn.utils.clip_grad_norm_(p, 1); opts[p].step(); opts[p].zero_grad()
        for p in opts:
            p.register_post_accumulate_grad_hook(update)
        for step in range(4):
            net(x).mean().backward()
    """,
    "a norm that is measured after the step": """
        opt = sgd(net)
        for step in range(4):
            opt.zero_grad(); net(x).mean().backward(); opt.step()
            size = nn.utils.clip_grad_norm_(net.parameters(), float("inf"))
            size = nn.utils.clip_grad_norm_(net.parameters(), 1e9)
    """,
    "both networks of a GAN, in either's turn": """
        generator = mlp(4, 4)
        def turn(opt, loss):
            opt.zero_grad(); loss.backward()
            for each in (generator, net):
                nn.utils.clip_grad_norm_(each.parameters(), 1)
            opt.step()
        opt_g, opt_d = sgd(generator), sgd(net)
        for step in range(4):
            turn(opt_d, (net(generator(x).detach()) - net(x)).mean())
            turn(opt_g, -net(generator(x)).mean())
    """,
    "a whole model, for only one of its two losses": """
        other = mlp()
        opt = sgd(net, other)
        for step in range(4):
            net(x).mean().backward()
            nn.utils.clip_grad_norm_([*net.parameters(), *other.parameters()], 1)
            opt.step(); opt.zero_grad()
            other(x).mean().backward(); opt.step(); opt.zero_grad()
    """,
    "gradients that the program sets itself": """
        opt = sgd(net)
        for step in range(4):
            for p in net.parameters():
                p.grad = torch.randn_like(p)
            nn.utils.clip_grad_norm_(net.parameters(), 1)
            net(x).mean().backward()
            opt.step()
    """,
    "in a closure, after its backward, and once more for the log": """
        opt = sgd(net)
        def closure():
            opt.zero_grad(); net(x).mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1)
        for step in range(4):
            opt.step(closure)
            size = nn.utils.clip_grad_norm_(net.parameters(), 1)
    """,
}


@each(BROKEN)
def test_broken(run, program):
    run(program).warning("misplaced-clipping")


@each(HEALTHY)
def test_healthy(run, program):
    run(program).assert_no_warning()


@pytest.mark.parametrize(
    ("clip", "position", "found"),
    [("norm", 0, "no gradient"), ("layers", 1, "no gradient"), ("value", 3, "applied already")],
)
def test_it_is_told_where_to_go_and_limits_the_step_there(run, clip, position, found):
    lines = ["pass"] * 4
    lines[position] = f"{CLIPS[clip]}  # culprit"
    warning = run(program_of(LOOP.format(*lines))).warning("misplaced-clipping")
    assert warning.headline.startswith(("In 11 of 12 steps, opt", "In 12 of 12 steps, opt"))
    assert warning.story[0].note.endswith(found)
    assert warning.advice[0].endswith("to between `net(x).mean().backward()` and `opt.step()`.")
    is_limited = "assert abs(net[2].bias.item() - before) < 2e-5"
    run(program_of(LOOP.format("pass", "pass", CLIPS[clip], is_limited))).assert_no_warning()
