"""Each kind of warning, planted in random healthy loops at a random step."""

import random

import pytest

TRAINING = """
width, depth = {width}, {depth}
def mlp(outputs):
    layers = [each for _ in range(depth) for each in (nn.Linear(width, width), nn.{activation}())]
    return nn.Sequential(*layers, nn.Linear(width, outputs))
body, actor, critic, spare = mlp(width), mlp(width), mlp(1), mlp(1)
spare.requires_grad_(False)
critic_parameters = [*body.parameters(), *critic.parameters()]
opt_c = torch.optim.{optimizer}(critic_parameters, lr=1e-3){never_updated}
opt_a = torch.optim.{optimizer}(actor.parameters(), lr=1e-3)
def clear():
    {clearing}
history = []
for step in range({steps}):
    is_faulty = {start} <= step < {stop}
    x = torch.randn({batch}, width)
    if not (is_faulty and KIND in ("stale-gradient", "gradient-leak")):
        clear()
    for part in range({parts}):
        features = body(x)
        if is_faulty and KIND == "no-gradient":
            features = features.detach(){no_gradient}
        floor = -9 if is_faulty and KIND == "non-finite" else 9
        loss = (critic(features).tanh() + floor).{risky}().mean(){non_finite}
        if KIND == "never-updated":
            loss = loss + spare.requires_grad_(is_faulty)(x).mean()
        loss.backward(){stale_gradient}
        if is_faulty and KIND == "lost-gradient":
            clear()
    {clipping}
    opt_c.step()
    history.append(loss if is_faulty and KIND == "graph-kept" else loss.item()){graph_kept}
    if KIND == "gradient-leak":
        clear()
    if KIND != "stale-gradient" and step % {delay} == 0:
        opt_a.zero_grad()
        (-critic(actor(x)).mean()).backward(){gradient_leak}
        opt_a.step()
"""
CLEARINGS = [
    "opt_c.zero_grad()",
    "opt_c.zero_grad(set_to_none=False)",
    "nn.ModuleList([body, critic]).zero_grad()",
    "[setattr(p, 'grad', None) for p in critic_parameters]",
    "[p.grad.data.zero_() for p in critic_parameters if p.grad is not None]",
]
KINDS = [
    "non-finite",
    "no-gradient",
    "never-updated",
    "stale-gradient",
    "lost-gradient",
    "gradient-leak",
    "graph-kept",
]


def random_program(kind, seed):
    choose = random.Random(f"{kind} {seed}")
    start = choose.randrange(1, 22)
    stop = start + choose.randrange(9, 12)
    marks = {each.replace("-", "_"): "  # culprit" * (each == kind) for each in KINDS}
    return f"\nKIND = {kind!r}" + TRAINING.format(
        width=choose.randrange(2, 6),
        depth=choose.randrange(1, 3),
        batch=choose.randrange(2, 9),
        activation=choose.choice(["Tanh", "GELU", "Softplus"]),
        optimizer=choose.choice(["SGD", "Adam", "RMSprop"]),
        risky=choose.choice(["log", "sqrt", "rsqrt"]),
        clearing=choose.choice(CLEARINGS) + marks.pop("lost_gradient"),
        clipping=choose.choice(["", "nn.utils.clip_grad_norm_(critic_parameters, 0.1)"]),
        parts=choose.choice([1, 1, 2]),
        delay=choose.choice([1, 2]),
        start=start,
        stop=stop,
        steps=stop + choose.choice([0, 5]),
        **marks,
    )


SEEDS = [*range(5), *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(5, 60))]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_planted_fault_gets_its_warning_and_no_other(run, kind, seed):
    run(random_program(kind, seed)).warning(kind)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_same_loops_are_silent_without_one(run, seed):
    run(random_program(None, seed)).assert_no_warning()
