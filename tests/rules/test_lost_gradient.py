"""A gradient that is cleared before any step uses it."""

from training_programs import each, program_of

BROKEN = {
    "between the backward and the step": """
        opt = sgd(net)
        net(x).mean().backward()
        opt.zero_grad()  # culprit
        opt.step()
    """,
    "zeroed by the module, between the two": """
        opt = sgd(net)
        for step in range(4):
            net(x).mean().backward()
            net.zero_grad(set_to_none=False)  # culprit
            opt.step()
    """,
    "in each batch of an accumulation that clips": """
        opt = sgd(net)
        for step in range(8):
            net.zero_grad()  # culprit
            net(x).mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1)
            if step % 2:
                opt.step()
    """,
    "between a discriminator's two halves": """
        opt = sgd(net)
        for step in range(4):
            opt.zero_grad()
            net(x).mean().backward()
            opt.zero_grad()  # culprit
            (-net(x + 1)).mean().backward()
            opt.step()
    """,
    "the generator's, while its leftovers are cleared elsewhere": """
        generator = mlp(4, 4)
        opt_g, opt_d = sgd(generator), sgd(net)
        for step in range(4):
            opt_d.zero_grad(); (net(generator(x).detach()) - net(x)).mean().backward(); opt_d.step()
            (-net(generator(x)).mean()).backward()
            opt_g.zero_grad()  # culprit
            opt_g.step()
    """,
    "one task after another, with one step for all": """
        heads = nn.ModuleList(mlp(1, 1) for _ in range(3))
        opt = sgd(net, heads)
        for step in range(4):
            for head in heads:
                opt.zero_grad()  # culprit
                head(net(x)).mean().backward()
            opt.step()
    """,
    "by hand, before the update": """
        w = torch.zeros(4, 1, requires_grad=True)
        for step in range(3):
            F.mse_loss(x @ w, y).backward()
            with torch.no_grad():
                w.grad.zero_()  # culprit
                w -= 0.1 * w.grad
    """,
    "an accumulation that zeroes by hand": """
        opt = sgd(net)
        for step in range(8):
            for p in net.parameters():
                if p.grad is not None:
                    p.grad.zero_()  # culprit
            net(x).mean().backward()
            if step % 2:
                opt.step()
    """,
    "an accumulation that goes wrong late in the run": """
        opt = sgd(net)
        for batch in range(80):
            if batch >= 60:
                opt.zero_grad()  # culprit
            net(x).mean().backward()
            if batch % 2:
                opt.step(); net.zero_grad()
    """,
    "now and then, between a discriminator's two halves": """
        opt = sgd(net)
        for step in range(12):
            net(x).mean().backward()
            if step % 5 == 4:
                net.zero_grad()  # culprit
            (-net(x + 1)).mean().backward()
            opt.step(); opt.zero_grad()
    """,
    "at the start of each epoch, while an accumulation runs on": """
        opt = sgd(net)
        for epoch in range(3):
            net.zero_grad()  # culprit
            for batch in range(10):
                net(x).mean().backward()
                if (10 * epoch + batch) % 3 == 2:
                    opt.step(); opt.zero_grad()
    """,
    "at the end of a closure": """
        opt = sgd(net)
        def closure():
            net(x).mean().backward()
            sizes = [p.grad.norm() for p in net.parameters()]
            opt.zero_grad()  # culprit
        for step in range(3):
            opt.step(closure)
    """,
    "once, late in the run": """
        opt = sgd(net)
        for step in range(40):
            net(x).mean().backward()
            if step == 30:
                opt.zero_grad()  # culprit
            opt.step(); opt.zero_grad()
    """,
}

HEALTHY = {
    "adversarial examples": """
        opt = sgd(net)
        for step in range(4):
            noisy = x.clone().requires_grad_()
            net(noisy).mean().backward()
            opt.zero_grad()
            loss = net(x + 0.1 * noisy.grad.sign()).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a Fisher matrix after each epoch": """
        opt = sgd(net)
        for step in range(4):
            for row in x[:3]:
                net(row).sum().backward()
                fisher = [p.grad.square() for p in net.parameters()]
                net.zero_grad()
            loss = net(x).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a class activation map in eval mode": """
        maps = []
        net[1].register_full_backward_hook(lambda module, into, out: maps.append(out[0]))
        opt = sgd(net)
        for step in range(4):
            net.eval(); net(x).sum().backward(); net.zero_grad(); net.train()
            loss = net(x).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "sharpness-aware steps": """
        opt = sgd(net)
        for step in range(4):
            net(x).mean().backward()
            with torch.no_grad():
                climbs = [0.05 * p.grad for p in net.parameters()]
                for p, climb in zip(net.parameters(), climbs):
                    p.add_(climb)
            opt.zero_grad()
            net(x).mean().backward()
            with torch.no_grad():
                for p, climb in zip(net.parameters(), climbs):
                    if p.grad is not None:
                        p.sub_(climb)
            opt.step(); opt.zero_grad()
    """,
    "a spike that is skipped": """
        opt = sgd(net)
        for step in range(9):
            opt.zero_grad()
            (net(x).mean() * (1e3 if step % 4 == 3 else 1)).backward()
            if nn.utils.clip_grad_norm_(net.parameters(), 1) < 100:
                opt.step()
    """,
    "a bad batch that is dropped after its backward": """
        opt = sgd(net)
        for step in range(30):
            net(x).mean().backward()
            if step in (0, 7, 8, 10, 21):
                opt.zero_grad()
                continue
            opt.step(); opt.zero_grad()
    """,
    "a bad batch that spoils an accumulation": """
        opt = sgd(net)
        for batch in range(24):
            net(x).mean().backward()
            if batch in (4, 13):
                opt.zero_grad()
            elif batch % 3 == 2:
                opt.step(); opt.zero_grad()
    """,
    "a bad batch that the next one clears": """
        opt = sgd(net)
        for step in range(15):
            opt.zero_grad()
            net(x).mean().backward()
            if step % 3 != 1:
                opt.step()
    """,
    **{
        f"a sharpness-aware wrapper, {name}": f"""
        class Sharp(torch.optim.Optimizer):
            def __init__(self, weights):
                super().__init__(weights, dict())
                self.base = torch.optim.SGD(self.param_groups, lr=0.01)
            @torch.no_grad()
            def first_step(self):
                weights = self.param_groups[0]["params"]
                norm = torch.stack([p.grad.norm() for p in weights]).norm()
                for p in weights:
                    self.state[p]["old"] = p.data.clone()
                    p.add_(p.grad * 0.05 / norm)
                self.zero_grad()
            @torch.no_grad()
            def second_step(self):
                for p in self.param_groups[0]["params"]:
                    if p.grad is not None:
                        p.data = self.state[p]["old"]
                self.base.step()
                self.zero_grad()
            def step(self, closure):
                self.first_step(); closure(); self.second_step()
        opt = Sharp(net.parameters())
        def again():
            net(x).square().mean().backward()
        for step in range(14):
            net(x).square().mean().backward()
            {stepping}
    """
        for name, stepping in {
            "in two halves": "opt.first_step(); again(); opt.second_step()",
            "with a closure": "opt.step(again)",
        }.items()
    },
    "gradients that hooks on the weights collect": """
        opt, sums = sgd(net), {p: torch.zeros_like(p) for p in net.parameters()}
        for p in sums:
            p.register_hook(lambda slope, p=p: (sums[p].add_(slope.clamp(-1, 1)), None)[1])
        for batch in range(8):
            opt.zero_grad()
            net(x).mean().backward()
            if batch % 2:
                for p in sums:
                    p.grad = sums[p].clone()
                    sums[p].zero_()
                opt.step()
    """,
    **{
        f"a first backward that only gives a hook on {name} its norms": f"""
        opt, norms = sgd(net), []
        def note(slope):
            norms.append(slope.norm(dim=1))
        {hooking}
        for step in range(6):
            losses = net(x).square()[:, 0]
            losses.mean().backward(retain_graph=True)
            opt.zero_grad()
            (losses / norms[-1].clamp(min=1)).sum().backward()
            opt.step(); opt.zero_grad()
    """
        for name, hooking in {
            "a layer": "net[2].register_full_backward_hook(lambda _, __, out: note(out[0]))",
            "an activation": (
                "net.register_forward_hook(lambda *a: a[2].register_hook(note) and None)"
            ),
        }.items()
    },
    "a warm-up before the training": """
        opt = sgd(net)
        for _ in range(3):
            net(x).mean().backward(); opt.zero_grad()
        for step in range(3):
            net(x).mean().backward(); opt.step(); opt.zero_grad()
    """,
    "a last batch that the run ends on": """
        opt = sgd(net)
        for step in range(70):
            net(x).mean().backward()
            if step % 32 == 31:
                opt.step(); opt.zero_grad()
    """,
}


@each(BROKEN)
def test_broken(run, program):
    run(program).warning("lost-gradient")


@each(HEALTHY)
def test_healthy(run, program):
    run(program).assert_no_warning()


def test_a_hook_that_only_logs_hides_no_broken_accumulation(run):
    program = program_of("""
        opt, norms = sgd(net), []
        net[2].register_full_backward_hook(lambda _, __, out: norms.append(out[0].norm()))
        for batch in range(12):
            opt.zero_grad()  # culprit
            net(x).mean().backward()
            if batch % 3 == 2: opt.step()
    """)
    assert run(program).warning("lost-gradient").count == 8


def test_hooks_that_collect_what_the_step_then_adds(run):
    program = program_of("""
        opt, sums = sgd(net), []
        net[2].register_full_backward_hook(lambda _, __, out: sums.append(out[0].sum()))
        for batch in range(12):
            opt.zero_grad()
            net(x).mean().backward()
            if batch % 3 == 2:
                net[2].bias.grad.add_(sum(sums[-3:-1])); opt.step()
    """)
    run(program).assert_no_warning()


def test_one_line_that_runs_both_passes_of_a_per_sample_clipping(run):
    program = program_of("""
        opt, norms = sgd(net), []
        net[2].register_full_backward_hook(lambda _, __, out: norms.append(out[0].norm(dim=1)))
        for step in range(4):
            losses = net(x).square()[:, 0]
            for is_first in (True, False):
                opt.zero_grad()
                (losses if is_first else losses / norms[-1]).sum().backward(retain_graph=is_first)
            opt.step()
    """)
    run(program).assert_no_warning()
