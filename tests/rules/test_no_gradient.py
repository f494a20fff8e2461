"""An optimizer's parameter that no gradient reaches."""

from training_programs import each, program_of

BROKEN = {
    "a cut, under an optimizer that is made anew for each step": """
        gain = torch.ones(1, requires_grad=True)
        for step in range(4):
            opt = torch.optim.SGD([gain, *net.parameters()])
            scale = gain.exp().detach()  # culprit
            (scale * net(x)).mean().backward(); opt.step(); opt.zero_grad()
    """,
    "features under no_grad": """
        encoder = mlp(4, 4)
        opt = sgd(net, encoder)
        for step in range(4):
            with torch.no_grad():
                features = encoder(x)  # culprit
            loss = net(features).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a generator trained on detached fakes": """
        generator = mlp(4, 4)
        opt_g, opt_d = sgd(generator), sgd(net)
        for step in range(4):
            fake = generator(x).detach()  # culprit
            opt_d.zero_grad(); (net(fake) - net(x)).mean().backward(); opt_d.step()
            opt_g.zero_grad(); (-net(fake).mean()).backward(); opt_g.step()
    """,
    "a loss that is told to require grad": """
        opt = sgd(net)
        for step in range(4):
            loss = F.mse_loss(net(x).data, y)  # culprit
            loss.requires_grad = True
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a term added as a number": """
        head = mlp()
        opt = sgd(net, head)
        for step in range(4):
            extra = F.mse_loss(head(x), y).item()  # culprit
            loss = F.mse_loss(net(x), y) + extra
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "losses gathered by torch.tensor": """
        opt = sgd(net)
        for step in range(4):
            losses = [F.mse_loss(net(row), y[0]) for row in x[:3]]
            numbers = [each.item() for each in losses]  # culprit
            loss = torch.tensor(numbers, requires_grad=True).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a router that only picks": """
        router = nn.Linear(4, 4)
        opt = sgd(net, router)
        for step in range(4):
            choice = router(x).argmax(1)  # culprit
            loss = net(F.one_hot(choice, 4).float()).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "rounding, whose slope is zero": """
        encoder = mlp(4, 4)
        opt = sgd(net, encoder)
        for step in range(4):
            codes = encoder(x).round()  # culprit
            loss = net(codes).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a sample in place of an rsample": """
        actor = nn.Linear(4, 4)
        opt = sgd(net, actor)
        for step in range(4):
            action = torch.distributions.Normal(actor(x), 1).sample()  # culprit
            loss = -net(action).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a reentrant checkpoint on plain data": """
        from torch.utils.checkpoint import checkpoint
        import warnings
        block = mlp(4, 4)
        opt = sgd(net, block)
        for step in range(4):
            with warnings.catch_warnings(record=True):
                warnings.simplefilter("ignore")
                hidden = checkpoint(block, x, use_reentrant=True)  # culprit
            loss = net(hidden).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a block that the forward skips": """
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.inner = nn.Linear(4, 4)
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.first = Block()
                self.second = Block()  # culprit
            def forward(self, x):
                return self.first.inner(self.first.inner(x))
        net = Model()
        opt = sgd(net)
        for step in range(4):
            loss = net(x).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "an encoder that is cut off once its pretraining is over": """
        encoder = mlp(4, 4)
        opt = sgd(encoder)
        encoder(x).mean().backward(); opt.step(); opt.zero_grad()
        opt = sgd(net, encoder)
        for step in range(3):
            net(encoder(x).detach()).mean().backward()  # culprit
            opt.step(); opt.zero_grad()
    """,
    "a cut that starts late and stops again": """
        encoder = mlp(4, 4)
        opt = sgd(net, encoder)
        for step in range(60):
            features = encoder(x)
            if 30 <= step < 45:
                features = features.detach()  # culprit
            loss = net(features).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "the second of two optimizers, in a single step": """
        encoder = mlp(4, 4)
        first, second = sgd(net), sgd(encoder)
        net(encoder(x).detach()).mean().backward()  # culprit
        first.step(); second.step()
    """,
}

HEALTHY = {
    "a running average whose every value is given an optimizer": """
        opt, average = sgd(net), torch.zeros(())
        for step in range(4):
            average = average.requires_grad_()
            own = torch.optim.SGD([average])
            score = net(x).mean()
            (score * (score - average).detach()).backward()
            opt.step(); own.step(); opt.zero_grad()
            average = (0.9 * average + 0.1 * score).detach()
    """,
    "a straight-through Function that has the name of torch's": """
        class Round(torch.autograd.Function):
            forward = staticmethod(lambda ctx, values: values.round())
            backward = staticmethod(lambda ctx, slope: slope)
        opt = sgd(net)
        for step in range(3):
            F.mse_loss(Round.apply(net(x)), y).backward(); opt.step(); opt.zero_grad()
    """,
    **{
        f"a learned first state, cut {when} the backward": f"""
        cell, first = nn.LSTMCell(4, 1), nn.Parameter(torch.zeros(2, 16, 1))
        opt = torch.optim.SGD([*cell.parameters(), first], lr=0.01)
        state = first.unbind()
        for chunk in range(14):
            state = cell(x, state)
            loss = F.mse_loss(state[0], y)
            {lines}
            opt.step(); opt.zero_grad()
    """
        for when, lines in {
            "before": "state = [s.detach() for s in state]; loss.backward()",
            "after": "loss.backward(); state = [s.detach() for s in state]",
        }.items()
    },
    "frozen layers that are thawed one by one": """
        net.requires_grad_(False)
        opt = sgd(net)
        for step in range(9):
            if step in (0, 5):
                net[2 if step == 0 else 0].requires_grad_(True)
            loss = net(x).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a trunk that is detached only while the head warms up": """
        encoder = mlp(4, 4)
        opt = sgd(net, encoder)
        for step in range(16):
            loss = net(encoder(x).detach() if step < 12 else encoder(x)).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "an encoder in two optimizers, of which one leaves it alone": """
        encoder, actor = mlp(4, 4), mlp()
        opt_c, opt_a = sgd(net, encoder), sgd(actor, encoder)
        for step in range(12):
            opt_c.zero_grad(); net(encoder(x)).mean().backward(); opt_c.step()
            opt_a.zero_grad(); actor(encoder(x).detach()).mean().backward(); opt_a.step()
    """,
    "heads that take turns": """
        heads = nn.ModuleList(mlp() for _ in range(2))
        opt = sgd(heads)
        for step in range(24):
            loss = heads[step // 12](x).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "an averaged target in the same optimizer": """
        target = copy.deepcopy(net)
        opt = sgd(net, target)
        for step in range(4):
            with torch.no_grad():
                for slow, fast in zip(target.parameters(), net.parameters()):
                    slow.lerp_(fast, 0.1)
                goal = target(x + 1)
            loss = F.mse_loss(net(x), goal)
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a stop-gradient on one of two branches": """
        opt = sgd(net)
        for step in range(4):
            loss = F.mse_loss(net(x), net(x + 1).detach())
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a straight-through estimator": """
        encoder = mlp(4, 4)
        opt = sgd(net, encoder)
        for step in range(4):
            codes = encoder(x)
            loss = net(codes + (codes.round() - codes).detach()).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "gradients that the program assigns": """
        opt = sgd(net)
        for step in range(4):
            for p, g in zip(net.parameters(), torch.autograd.grad(net(x).mean(), net.parameters())):
                p.grad = g
            opt.step()
    """,
    "a worker that hands its gradients to a shared network": """
        worker, opt = copy.deepcopy(net), sgd(net)
        for step in range(5):
            worker.load_state_dict(net.state_dict())
            worker.zero_grad(); opt.zero_grad()
            worker(x).mean().backward()
            for local, shared in zip(worker.parameters(), net.parameters()):
                shared._grad = local.grad
            opt.step()
    """,
    "each parameter stepped in a hook": """
        def step_now(p):
            optimizers[p].step()
            optimizers[p].zero_grad()
        optimizers = {p: torch.optim.SGD([p], lr=0.1) for p in net.parameters()}
        for p in net.parameters():
            p.register_post_accumulate_grad_hook(step_now)
        for step in range(5):
            net(x).mean().backward()
    """,
    "reentrant checkpoints": """
        from torch.utils.checkpoint import checkpoint
        encoder = mlp(4, 4)
        opt = sgd(net, encoder)
        for step in range(4):
            loss = checkpoint(net, encoder(x), use_reentrant=True).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
}


@each(BROKEN)
def test_broken(run, program):
    run(program).warning("no-gradient")


@each(HEALTHY)
def test_healthy(run, program):
    run(program).assert_no_warning()


def test_it_says_what_was_counted(run):
    source = """
        spare = nn.Linear(4, 4)  # culprit
        opt = sgd(net, spare)
        for step in range(20):
            net(x).mean().backward(); opt.step(); opt.zero_grad()
    """
    warning = run(program_of(source)).warning("no-gradient")
    assert warning.headline == "spare got no gradient in 20 of 20 steps."
    assert warning.tensor.name == "spare.weight"


def test_a_backward_that_is_never_called(run):
    loop = "opt = sgd(net)\nfor step in range(3):\n    FORWARD\n    opt.step()"
    (warning,) = run(program_of(loop.replace("FORWARD", "loss = net(x).mean()"))).trace.warnings
    assert (warning.kind, warning.culprit.text) == ("no-gradient", "opt.step()")
    assert run(program_of(loop.replace("FORWARD", "pass"))).trace.warnings == []
