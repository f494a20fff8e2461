"""Each advice of the warnings about the ledger is followed to the letter, and ends the warning."""

import pytest
from training_programs import program_of

ROUND = "opt.zero_grad(); net(x).mean().backward(); opt.step()"
WITH_TWIN = "opt.zero_grad(); (net(x) + twin(x)).mean().backward(); opt.step()"
GAN = (
    "opt.zero_grad(); opt_g.zero_grad(); fake = generator(x); on_fake = net(fake).mean()"
    "; on_fake.backward(retain_graph=True); opt.step(); fooled = -net(fake).mean()"
    "; fooled.backward(); opt_g.step()"
)

# The lines before the loop, its body, the words of the advice, and what they have replaced by what.
ADVICE = [
    (
        "",
        "net(x).mean().backward()\nopt.zero_grad()\nopt.step()",
        "Move `opt.zero_grad()` before the backward, or after the step",
        {"opt.zero_grad()\nopt.step()": "opt.step()\nopt.zero_grad()"},
    ),
    (
        "",
        "opt.zero_grad()\nnet(x).mean().backward()\nif step % 2: opt.step()",
        "Take `opt.zero_grad()` away from here, and clear the gradients only right after a step",
        {"opt.zero_grad()\n": "", "opt.step()": "opt.step(); opt.zero_grad()"},
    ),
    (
        "",
        f"net(x).sum().backward()\n{ROUND}; opt.zero_grad()",
        "use torch.autograd.grad",
        {"net(x).sum().backward()": "torch.autograd.grad(net(x).sum(), list(net.parameters()))"},
    ),
    (
        "",
        "net(x).mean().backward()\nopt.step()",
        "Call opt.zero_grad() before `net(x).mean().backward()`",
        {"net(x).mean()": "opt.zero_grad(); net(x).mean()"},
    ),
    (
        "",
        "if step % 2 == 0: opt.zero_grad(); net(x).mean().backward()\nopt.step()",
        "stands under the same condition as its backward",
        {"\nopt.step()": "; opt.step()"},
    ),
    (
        "",
        "net(x).mean().backward()",
        "Call opt.step() after the backward, and then opt.zero_grad()",
        {"backward()": "backward(); opt.step(); opt.zero_grad()"},
    ),
    (
        "twin = mlp()",
        WITH_TWIN,
        "add it to opt",
        {"mlp()": "mlp(); opt.add_param_group({'params': twin.parameters()})"},
    ),
    (
        "twin = mlp()",
        WITH_TWIN,
        "freeze it with requires_grad_(False)",
        {"mlp()": "mlp().requires_grad_(False)"},
    ),
    (
        "net[2] = nn.Linear(8, 1)",
        ROUND,
        "Build the optimizer last",
        {"nn.Linear(8, 1)": "nn.Linear(8, 1); opt = sgd(net)"},
    ),
    (
        "net.gain = torch.ones(1, requires_grad=True); opt = sgd(net)",
        ROUND.replace("net(x)", "(net(x) * net.gain)"),
        "a tensor in nn.Parameter, as an attribute of the model",
        {"torch.ones(1, requires_grad=True)": "nn.Parameter(torch.ones(1))"},
    ),
    (
        "net[2].more = [nn.Linear(1, 1)]; opt = sgd(net)",
        ROUND.replace("net(x)", "net[2].more[0](net(x))"),
        "Keep layers in nn.ModuleList",
        {"[nn.Linear(1, 1)]": "nn.ModuleList([nn.Linear(1, 1)])"},
    ),
    (
        "generator = mlp(4, 4); opt_g = sgd(generator)",
        GAN.replace("; ", "\n"),
        "only the parameters of net. Keep fooled to those of generator",
        {
            "retain_graph=True": "retain_graph=True, inputs=list(net.parameters())",
            "fooled.backward()": "fooled.backward(inputs=list(generator.parameters()))",
        },
    ),
]


def program(start, body):
    loop = "for step in range(8):\n    " + body.replace("\n", "\n    ")
    return program_of(f"opt = sgd(net)\n{start}\n{loop}\n")


@pytest.mark.parametrize(("start", "body", "words", "changes"), ADVICE, ids=[a[2] for a in ADVICE])
def test_following_it_ends_the_warning(run, start, body, words, changes):
    (warning,) = run(program(start, body)).trace.warnings
    assert words in " ".join(warning.advice)
    for old, new in changes.items():
        start, body = start.replace(old, new), body.replace(old, new)
    run(program(start, body)).assert_no_warning()
