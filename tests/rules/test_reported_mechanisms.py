"""Further ways in which training scripts go wrong, and sound scripts that look like them."""

import pytest

STALE, SILENT, FREED, CUT = "modified-in-place", "silent-overwrite", "graph-freed", "no-grad-path"
FAULTY = {
    "hidden state kept on a module": (
        FREED,
        """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.cell, self.state = nn.GRUCell(2, 3), None
            def forward(self, x):
                self.state = self.cell(x, self.state)  # saved
                return self.state.sum()
        net = Net()
        for _ in range(2):
            net(torch.ones(1, 2)).backward()  # culprit failed
        """,
    ),
    "running mean that keeps its graph": (
        FREED,
        """
        net, baseline = nn.Linear(2, 1), 0
        for _ in range(2):
            value = net(torch.ones(2, 2))  # saved
            baseline = baseline + value.mean()
            (value - baseline).square().mean().backward()  # culprit failed
        """,
    ),
    "backward in a hook frees the graph": (
        FREED,
        """
        w = torch.ones(2, requires_grad=True)
        h = w.exp()  # saved
        y = h + 1
        def hook(grad):
            torch.autograd.grad(h, w, grad)  # culprit
        y.register_hook(hook)
        y.sum().backward()  # failed
        """,
    ),
    "second backward through a checkpoint": (
        FREED,
        """
        from torch.utils.checkpoint import checkpoint
        x = torch.ones(2, requires_grad=True)
        loss = checkpoint(torch.sin, x, use_reentrant=False)  # saved
        loss.sum().backward()  # culprit
        loss.sum().backward()  # failed
        """,
    ),
    "checkpointed segment that starts in place": (
        STALE,
        """
        from torch.utils.checkpoint import checkpoint
        def block(x):
            x = F.relu(x, inplace=True)  # culprit
            return x.sin()
        h = torch.ones(2, requires_grad=True) * 2
        y = checkpoint(block, h, use_reentrant=False)  # saved
        y.sum().backward()  # failed
        """,
    ),
    "stale tensor inside a reentrant checkpoint": (
        STALE,
        """
        from torch.utils.checkpoint import checkpoint
        def block(x):
            y = x.sigmoid()  # saved
            y += x  # culprit
            return y
        out = checkpoint(block, torch.ones(2, requires_grad=True), use_reentrant=True)
        out.sum().backward()  # failed
        """,
    ),
    "optimizer stepped inside backward": (
        STALE,
        """
        net = nn.Linear(2, 2)
        opt = torch.optim.SGD([net.weight], 0.1)
        def update(_):
            opt.step()  # culprit
        net.weight.register_post_accumulate_grad_hook(update)
        out = net(torch.ones(1, 2, requires_grad=True))  # saved
        out.sum().backward(retain_graph=True)
        out.sum().backward()  # failed
        """,
    ),
    "own optimizer that writes through .data": (
        SILENT,
        """
        class Mine(torch.optim.Optimizer):
            def step(self):
                for p in self.param_groups[0]["params"]:
                    p.data.sub_(p.grad)  # culprit
        w = torch.ones(2, requires_grad=True)
        opt, loss = Mine([w], {}), w.square().sum()  # saved
        loss.backward(retain_graph=True)
        opt.step()
        loss.backward()
        """,
    ),
    "augmented assignment to .data": (
        SILENT,
        """
        w = torch.ones(2, requires_grad=True)
        loss = w.square().sum()  # saved
        w.data -= 3  # culprit
        loss.backward()
        """,
    ),
    "a .data alias taken long before": (
        SILENT,
        """
        w = torch.ones(2, requires_grad=True)
        raw = w.data
        loss = w.square().sum()  # saved
        torch.mul(raw, 3, out=raw)  # culprit
        loss.backward()
        """,
    ),
    "codebook replaced through .data": (
        SILENT,
        """
        book = nn.Embedding(4, 2)
        loss = (torch.ones(3, 2, requires_grad=True) @ book.weight.t()).sum()  # saved
        book.weight.data.copy_(torch.zeros(4, 2))  # culprit
        loss.backward()
        """,
    ),
    "custom forward that writes unannounced": (
        SILENT,
        """
        class Quantise(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                x.data.round_()  # culprit
                return x.clone()
            backward = staticmethod(lambda ctx, grad: grad)
        h = torch.ones(2, requires_grad=True).exp()  # saved
        Quantise.apply(h).sum().backward()
        """,
    ),
    "custom Function whose kernel writes in place": (
        STALE,
        """
        class Fused(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.mark_dirty(x)
                return x
            backward = staticmethod(lambda ctx, grad: grad)
        h = torch.ones(2, requires_grad=True).exp()  # saved
        y = Fused.apply(h)  # culprit
        y.sum().backward()  # failed
        """,
    ),
    "custom Function that writes to a leaf": (
        "leaf-in-place",
        """
        class Fused(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.mark_dirty(x)
                return x
        Fused.apply(torch.ones(2, requires_grad=True))  # culprit failed
        """,
    ),
    "batch buffer resized": (
        STALE,
        """
        batch = torch.ones(2)
        loss = (batch * torch.ones(2, requires_grad=True)).sum()  # saved
        batch.resize_(3)  # culprit
        loss.backward()  # failed
        """,
    ),
    "gradient saved, then zeroed": (
        STALE,
        """
        w = torch.ones(2, requires_grad=True)
        opt = torch.optim.SGD([w], 0.1)
        w.exp().sum().backward()
        loss = (w * w.grad).sum()  # saved
        opt.zero_grad(set_to_none=False)  # culprit
        loss.backward()  # failed
        """,
    ),
    "gradient saved, then accumulated into": (
        STALE,
        """
        w = torch.ones(2, requires_grad=True)
        w.exp().sum().backward()
        loss = (w * w.grad).sum()  # saved
        w.sin().sum().backward()  # culprit
        loss.backward()  # failed
        """,
    ),
    "second-order graph spoiled by a step": (
        STALE,
        """
        w = torch.ones(2, requires_grad=True)
        (slope,) = torch.autograd.grad(w.sin().sum(), w, create_graph=True)  # saved
        with torch.no_grad():
            w -= slope  # culprit
        slope.sum().backward()  # failed
        """,
    ),
    "penalty on .grad without create_graph": (
        CUT,
        """
        x = torch.ones(2, requires_grad=True)
        x.exp().sum().backward()  # culprit
        penalty = x.grad.square().sum()
        penalty.backward()  # failed
        """,
    ),
    "sampling instead of rsample": (
        CUT,
        """
        mean = nn.Linear(2, 2)(torch.ones(2))
        z = torch.distributions.Normal(mean, 1).sample()  # culprit
        z.square().sum().backward()  # failed
        """,
    ),
    "rewrapped as a parameter": (
        CUT,
        """
        x = torch.ones(2, requires_grad=True)
        weight = nn.Parameter(x * 2)  # culprit
        torch.autograd.grad(weight.square().sum(), x)  # failed
        """,
    ),
    "fast weights assigned through .data": (
        CUT,
        """
        rate, layer = torch.ones(1, requires_grad=True), nn.Linear(2, 1)
        layer.weight.data = layer.weight - rate  # culprit
        torch.autograd.grad(layer(torch.ones(2)), rate)  # failed
        """,
    ),
    "fast weights copied under no_grad": (
        CUT,
        """
        rate, layer = torch.ones(1, requires_grad=True), nn.Linear(2, 1)
        fast = layer.weight - rate
        with torch.no_grad():
            layer.weight.copy_(fast)  # culprit
        torch.autograd.grad(layer(torch.ones(2)), rate)  # failed
        """,
    ),
    "model copied": (
        CUT,
        """
        import copy
        net = nn.Linear(2, 1)
        clone = copy.deepcopy(net)  # culprit
        torch.autograd.grad(clone(torch.ones(2)), net.weight)  # failed
        """,
    ),
    "cast to integers and back": (
        CUT,
        """
        image = nn.Linear(2, 2)(torch.ones(2))
        pixels = (image * 255).to(torch.uint8)  # culprit
        (pixels.float() / 255).mean().backward()  # failed
        """,
    ),
    "detached in place": (
        CUT,
        """
        loss = nn.Linear(2, 1)(torch.ones(2)).sum()
        loss.detach_()  # culprit
        loss.backward()  # failed
        """,
    ),
}
HEALTHY = {
    "clipped critic": """
        critic = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
        opt = torch.optim.RMSprop(critic.parameters())
        for _ in range(3):
            unused = critic(torch.ones(1, 2))
            for p in critic.parameters():
                p.data.clamp_(-0.01, 0.01)
            opt.zero_grad(); critic(torch.ones(1, 2)).backward(); opt.step()
        """,
    "spectral and instance norm, called twice": """
        layer = nn.utils.spectral_norm(nn.Conv1d(2, 2, 1))
        net = nn.Sequential(layer, nn.InstanceNorm1d(2, affine=True, track_running_stats=True))
        (net(torch.randn(2, 2, 3)).square().sum() + net(torch.randn(2, 2, 3)).sum()).backward()
        """,
    "binary weights restored after backward": """
        w = torch.randn(2, 2, requires_grad=True)
        for _ in range(2):
            full = w.data.clone(); w.data = w.data.sign()
            (w * w).sum().backward(); w.data.copy_(full)
        """,
    "a shape is all that backward needs": """
        x = torch.randn(3, 4, requires_grad=True) * 1
        y = x.gather(1, torch.zeros(3, 1, dtype=torch.long)).sum() + F.avg_pool1d(x, 2).sum()
        y = y + F.max_pool1d(x, 2).sum() + F.nll_loss(x, torch.tensor([0, 1, 2]))
        x.data.mul_(2)
        y.backward()
        """,
    "gradient check": """
        x = torch.randn(2, dtype=torch.double, requires_grad=True)
        torch.autograd.gradcheck(torch.sin, x); torch.autograd.gradgradcheck(torch.sin, x)
        """,
    "jacobian and hessian": """
        from torch.autograd.functional import hessian, jacobian
        jacobian(torch.exp, torch.ones(2)); jacobian(torch.exp, torch.ones(2), vectorize=True)
        hessian(lambda x: x.pow(3).sum(), torch.ones(2))
        """,
    "lazy and packed modules": """
        packed = nn.utils.rnn.pack_padded_sequence(torch.ones(3, 2, 2), [3, 2])
        nn.LazyLinear(1)(nn.GRU(2, 2)(packed)[0].data).sum().backward()
        """,
    "nested tensors": """
        parts = [torch.ones(2, 3), torch.ones(1, 3)]
        rows = torch.nested.nested_tensor(parts, layout=torch.jagged, requires_grad=True)
        nn.Linear(3, 1)(rows).values().sum().backward()
        """,
    "forward-mode tangents": """
        import torch.autograd.forward_ad as forward
        w = torch.ones(2, requires_grad=True)
        with forward.dual_level():
            forward.unpack_dual((forward.make_dual(w, torch.ones(2)) * w).exp())[1].sum().backward()
        """,
    "saved on the CPU": """
        w = torch.ones(2, requires_grad=True)
        with torch.autograd.graph.save_on_cpu():
            loss = w.exp().sum()
        loss.backward()
        """,
}


@pytest.mark.parametrize("name", FAULTY)
def test_faulty(run, name):
    kind, program = FAULTY[name]
    run(program).finding(kind)


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy(run, name, tmp_path):
    outcome = run(HEALTHY[name])
    outcome.assert_healthy()
    outcome.trace.save(tmp_path / "trace.json")
    outcome.trace.to_html(tmp_path / "trace.html")
