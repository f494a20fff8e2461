"""A gradient that is applied a second time."""

from training_programs import each, program_of

BROKEN = {
    "a zero_grad that goes missing at step 20, and comes back": """
        opt = sgd(net)
        for step in range(40):
            if step != 20:
                opt.zero_grad()
            net(x).mean().backward()  # culprit
            opt.step()
    """,
    "cleared once an epoch": """
        opt = sgd(net)
        for epoch in range(2):
            opt.zero_grad()
            for row in x[:3]:
                net(row).mean().backward()  # culprit
                opt.step()
    """,
    "the model is cleared, but not the loss's own weights": """
        centres = nn.Linear(1, 1)
        opt = sgd(net, centres)
        for step in range(3):
            net.zero_grad()
            centres(net(x)).mean().backward()  # culprit
            opt.step()
    """,
    "a discriminator that is never cleared": """
        generator = mlp(4, 4)
        opt_g, opt_d = sgd(generator), sgd(net)
        for step in range(4):
            (net(generator(x).detach()) - net(x)).mean().backward()  # culprit
            opt_d.step()
            opt_g.zero_grad(); (-net(generator(x)).mean()).backward(); opt_g.step()
    """,
    "a delayed update whose step is not delayed": """
        opt = sgd(net)
        for step in range(6):
            if step % 2 == 0:
                opt.zero_grad(); net(x).mean().backward()
            opt.step()  # culprit
    """,
    "a closure that does not clear": """
        opt = torch.optim.LBFGS(net.parameters(), max_iter=2)
        def closure():
            loss = F.mse_loss(net(x), y)
            loss.backward()  # culprit
            return loss.detach()
        for step in range(2):
            opt.step(closure)
    """,
    "steps in hooks that do not clear": """
        opt = torch.optim.SGD([net[0].weight], lr=0.1)
        net.requires_grad_(False)[0].weight.requires_grad_()
        net[0].weight.register_post_accumulate_grad_hook(lambda _: opt.step())
        for step in range(3):
            net(x).mean().backward()  # culprit
    """,
    "a gradient that is replaced, and never cleared": """
        opt = sgd(net)
        for step in range(3):
            net(x).mean().backward()  # culprit
            for p in net.parameters():
                p.grad = p.grad.clamp(-1, 1)
            opt.step()
    """,
    "descent by hand": """
        w = torch.zeros(4, 1, requires_grad=True)
        for step in range(3):
            F.mse_loss(x @ w, y).backward()  # culprit
            with torch.no_grad():
                w -= 0.1 * w.grad
    """,
    "descent by hand, through .data": """
        for step in range(3):
            F.mse_loss(net(x), y).backward()  # culprit
            for p in net.parameters():
                p.data.sub_(0.1 * p.grad.data)
    """,
    "gradients that are logged after each step": """
        opt = sgd(net)
        for step in range(3):
            net(x).mean().backward()  # culprit
            opt.step()
            norms = [p.grad.norm() for p in net.parameters()]
    """,
}

HEALTHY = {
    "cleared by the module, to zeros": """
        opt = sgd(net)
        for step in range(14):
            net(x).mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.1)
            opt.step()
            net.zero_grad(set_to_none=False)
    """,
    "cleared by assignment": """
        opt = sgd(net)
        for step in range(14):
            net(x).mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.1)
            opt.step()
            for p in net.parameters(): p.grad = None
    """,
    "cleared by new zeros": """
        opt = sgd(net)
        for step in range(14):
            net(x).mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.1)
            opt.step()
            for p in net.parameters(): p.grad = torch.zeros_like(p)
    """,
    "cleared by zero_ on .data": """
        opt = sgd(net)
        for step in range(14):
            net(x).mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.1)
            opt.step()
            for p in net.parameters(): p.grad.data.zero_()
    """,
    "cleared by del": """
        opt = sgd(net)
        for step in range(14):
            net(x).mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.1)
            opt.step()
            for p in net.parameters(): del p.grad
    """,
    "cleared by new .data": """
        opt = sgd(net)
        for step in range(14):
            net(x).mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.1)
            opt.step()
            for p in net.parameters(): p.grad.data = torch.zeros_like(p)
    """,
    "descent by hand, with weight decay": """
        for step in range(4):
            net(x).mean().backward()
            with torch.no_grad():
                for p in net.parameters():
                    p -= 0.1 * p.grad
                    p *= 0.99
                    p.grad.zero_()
    """,
    "descent by hand, beside an embedding that renorms its rows": """
        table = nn.Embedding(5, 4, max_norm=0.5)
        for step in range(12):
            for half in range(2):
                net(table(torch.arange(5))).mean().backward()
                size = table.weight.grad.norm()
            with torch.no_grad():
                for p in (*table.parameters(), *net.parameters()):
                    p -= 0.1 * p.grad
                    p.grad = None
    """,
    "L-BFGS": """
        opt = torch.optim.LBFGS(net.parameters(), max_iter=3, line_search_fn="strong_wolfe")
        def closure():
            opt.zero_grad()
            loss = F.mse_loss(net(x), y)
            loss.backward()
            return loss.detach()
        for step in range(3):
            opt.step(closure)
    """,
    "an optimizer that wraps another": """
        class Lookahead(torch.optim.Optimizer):
            def __init__(self, inner):
                super().__init__(inner.param_groups, {})
                self.inner = inner
            def step(self):
                self.inner.step()
        opt = Lookahead(sgd(net))
        for step in range(12):
            opt.zero_grad(); net(x).mean().backward(); opt.step()
    """,
    "a weight that is perturbed between two accumulated backwards": """
        opt, weight = sgd(net), net[0].weight
        for step in range(4):
            net(x).mean().backward()
            backup = weight.data.clone()
            weight.data.add_(0.01 * weight.grad.sign())
            net(x).mean().backward()
            weight.data = backup
            opt.step(); opt.zero_grad()
    """,
}


@each(BROKEN)
def test_broken(run, program):
    run(program).warning("stale-gradient")


@each(HEALTHY)
def test_healthy(run, program):
    run(program).assert_no_warning()


def test_it_counts_the_steps(run):
    source = """
        opt = sgd(net)
        for step in range(30):
            net(x).mean().backward()  # culprit
            opt.step()
            if step < 19:
                opt.zero_grad()
    """
    warning = run(program_of(source)).warning("stale-gradient")
    assert warning.headline.startswith("In 10 of 30 steps, opt applied")
    assert warning.story[-1].note.endswith("first in step 21")


def test_a_gradient_that_an_earlier_stage_left_is_cleared_once(run):
    program = program_of("""
        first = sgd(net)
        for step in range(5):
            first.zero_grad(); net(x).mean().backward(); first.step()
        opt = sgd(net)
        for step in range(5):
            net(x).mean().backward()  # culprit
            opt.step(); opt.zero_grad()
    """)
    advice = run(program).warning("stale-gradient").advice
    assert advice == ("Call opt.zero_grad() once, before this stage of the training begins.",)
    run(program.replace("opt = sgd(net)", "opt = sgd(net); opt.zero_grad()")).assert_no_warning()


BY_HAND = """
    w1, w2 = torch.ones(4, 2, requires_grad=True), torch.ones(2, 1, requires_grad=True)
    for step in range(50):
        F.mse_loss(x @ w1 @ w2, y).backward()
        with torch.no_grad():
            w1 -= 1e-4 * w1.grad
            w2 -= 1e-4 * w2.grad
"""


def test_the_lines_of_one_update_by_hand_are_one_step(run):
    report = " ".join(str(run(program_of(BY_HAND)).trace).split())
    assert "In 49 of 50 steps" in report and "first in step 2" in report
    assert "w1.grad applied the gradient of w1" in report
    cleared = run(program_of(BY_HAND + "            w1.grad.zero_(); w2.grad.zero_()")).trace
    assert "no autograd fault in 50 backward calls and 50 steps" in str(cleared)
