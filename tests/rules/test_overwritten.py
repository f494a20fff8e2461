import pytest

STALE, SILENT = "modified-in-place", "silent-overwrite"

GAN = """
    gen = nn.Linear(2, 3)
    critic = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))
    opt = {optimizer}
    score = critic(gen(torch.randn(4, 2)))  # saved
    score.mean().backward(retain_graph=True)
    {step}  # culprit
    (-score.mean()).backward(){failed}
"""


def gan(optimizer="torch.optim.Adam(critic.parameters())", step="opt.step()", raises=True):
    return GAN.format(optimizer=optimizer, step=step, failed="  # failed" * raises)


@pytest.mark.parametrize(
    "program",
    [
        gan(),
        gan("torch.optim.Adam(critic.parameters(), foreach=True)"),
        gan(step="opt.step(lambda: None)"),
        gan("torch.optim.AdamW(critic.parameters(), foreach=True)", "opt.step(lambda: None)"),
        gan("type('Mine', (torch.optim.SGD,), {})(critic.parameters(), lr=0.1)"),
        gan("None", "with torch.no_grad(): [p.sub_(p.grad) for p in critic.parameters()]"),
    ],
)
def test_stepped_weight(run, program):
    finding = run(program).finding(STALE)
    assert (finding.tensor.name, finding.tensor.shape) == ("critic.2.weight", [1, 5])
    assert "transpose, [5, 1]" in finding.message
    assert "also changed critic.0.weight" in finding.message
    assert "backward(inputs=…)" in finding.advice[0]


@pytest.mark.parametrize(
    "program",
    [
        gan("torch.optim.Adam(critic.parameters(), fused=True)", raises=False),
        gan("torch.optim.Adam(critic.parameters(), fused=True)", "opt.step(lambda: 0)", False),
        gan("None", "for p in critic.parameters(): p.data.sub_(p.grad)", raises=False),
        gan("None", "for p in critic.parameters(): nn.init.normal_(p.data)", raises=False),
        gan("None", "for p in critic.parameters(): p.data.view(-1)[0] = 3", raises=False),
        gan("None", "torch._foreach_mul_([p.data for p in critic.parameters()], 2)", False),
    ],
)
def test_silently_stepped_weight(run, program):
    assert run(program).finding(SILENT).tensor.name == "critic.2.weight"


@pytest.mark.parametrize(("fused", "kind"), [(False, STALE), (True, SILENT)])
def test_step_in_another_thread(run, fused, kind):
    run(f"""
        import threading
        net = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
        opt = torch.optim.Adam(net.parameters(), fused={fused})
        def work():
            net(loss.new_ones(2, 3)).sum().backward()
            opt.step()  # culprit
        loss = net(torch.randn(2, 3)).sum()  # saved
        thread = threading.Thread(target=work); thread.start(); thread.join()
        loss.backward(){"" if fused else "  # failed"}
    """).finding(kind)


def test_unobserved_write_has_no_culprit_even_beside_an_observed_one(run):
    run("""
        import threading
        w = torch.randn(3, requires_grad=True)
        x = torch.randn(3)
        loss = (w * x).sum()  # saved
        thread = threading.Thread(target=x.add_, args=(1,)); thread.start(); thread.join()
        x.mul_(2)
        loss.backward()  # failed
    """).finding(STALE)


@pytest.mark.parametrize(
    ("write", "advice"),
    [
        ("F.silu(h, inplace=True)", "inplace=False"),
        ("nn.Dropout(0.5, inplace=True)(h)", "inplace=False"),
        ("h += 1", "a = a + b"),
        ("h[0] = 1", "torch.stack"),
        ("h.t()[0].clamp_(min=0)", "through a view"),
        ("h.detach().zero_()", "new tensor"),
        ("torch.add(h.detach(), 1, out=h.detach())", ".clone()"),
        ("torch.ops.aten.add_.Scalar(h, 1)", "a = a + b"),
        ("h.unsqueeze_(0)", "unsqueeze(…)"),
    ],
)
def test_first_write_is_blamed_and_advice_fits_it(run, write, advice):
    finding = run(f"""
        h = torch.randn(2, 3, requires_grad=True).sigmoid()  # saved
        {write}  # culprit
        h.mul_(2)
        h.sum().backward()  # failed
    """).finding(STALE)
    assert finding.tensor.name == "h"
    assert advice in finding.advice[0]


@pytest.mark.parametrize(
    "program",
    [
        """
        h = nn.Linear(3, 4)(torch.randn(2, 5, 3))[:, 1:]
        h.relu_()  # saved
        h += 1  # culprit
        h.sum().backward()  # failed
        """,
        """
        x = torch.randn(2, 3, requires_grad=True) * 1
        x[0] *= x[1]  # saved culprit
        x.sum().backward()  # failed
        """,
        """
        x = torch.randn(4, requires_grad=True) * 1
        x.mul_(x)  # saved culprit
        x.sum().backward()  # failed
        """,
        """
        table = nn.Embedding(5, 3, max_norm=0.1)
        a = torch.randn(2, 3, requires_grad=True) @ table.weight.t()  # saved
        b = table(torch.tensor([1, 2]))  # culprit
        (a.sum() + b.sum()).backward()  # failed
        """,
        """
        rows = torch.tensor([0, 1])
        y = torch.randn(3, 3, requires_grad=True)[:, rows]  # saved
        rows += 1  # culprit
        y.sum().backward()  # failed
        """,
        """
        from torch.utils.checkpoint import checkpoint
        def block(x):
            return x.sin().sin()
        h = torch.randn(3, requires_grad=True) * 2
        y = checkpoint(block, h, use_reentrant=False)  # saved
        h += y  # culprit
        h.sum().backward()  # failed
        """,
        """
        x = torch.randn(3, requires_grad=True)
        scale = torch.ones(3)
        (g,) = torch.autograd.grad((x * x).sum(), x, create_graph=True)
        loss = (g * scale).sum()  # saved
        scale.zero_()  # culprit
        loss.backward()  # failed
        """,
        """
        x, scale = torch.randn(3, requires_grad=True), torch.ones(3)
        y = (x * scale).exp()  # saved
        def hook(grad):
            scale.add_(1)  # culprit
        y.register_hook(hook)
        y.sum().backward()  # failed
        """,
        """
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(None, x)
                return x * x
            @staticmethod
            def backward(ctx, grad):
                return 2 * grad * ctx.saved_tensors[1]  # failed
        square = Square.apply
        h = torch.randn(3, requires_grad=True) + 1
        y = square(h)  # saved
        h.relu_()  # culprit
        y.sum().backward()
        """,
        """
        net, w = nn.Linear(3, 3), torch.randn(3, requires_grad=True)
        net2 = nn.Linear(3, 3)
        loss = net(w).sum()  # saved
        net.load_state_dict(net2.state_dict())  # culprit
        loss.backward()  # failed
        """,
    ],
)
def test_less_obvious_saves_and_writes(run, program):
    run(program).finding(STALE)


def test_the_tensor_that_torch_raised_on_comes_first(run):
    outcome = run("""
        w = torch.randn(3, requires_grad=True)
        a, b = torch.randn(3), torch.randn(3)
        first = w * a
        second = first * b  # saved
        a.add_(1)
        b.add_(1)  # culprit
        second.sum().backward()  # failed
    """)
    outcome.finding(STALE)
    assert [(f.tensor.name, f.raised) for f in outcome.trace.findings] == [
        ("b", True),
        ("a", False),
    ]


@pytest.mark.parametrize(
    ("program", "advice"),
    [
        (
            """
        loss = first(x).sum()  # saved
        opt.step()  # culprit
        loss.backward()  # failed
        """,
            "Move `opt.step()` after `loss.backward()`",
        ),
        (
            """
        fake = first(x)  # saved
        score = second(fake)
        opt.step()  # culprit
        score.sum().backward()  # failed
        """,
            "should not train first, use `fake.detach()` on every route",
        ),
        (
            """
        fake = first(x)  # saved
        score = second(fake)
        (-score.sum()).backward(retain_graph=True)
        opt.step()  # culprit
        score.sum().backward()  # failed
        """,
            "run second a second time for it, on `fake.detach()`, and zero",
        ),
        (
            """
        def judge(fake):
            return first(fake)  # saved
        score = judge(second(x))
        opt.step()  # culprit
        score.sum().backward()  # failed
        """,
            "Run `score = judge(second(x))` again after `opt.step()`",
        ),
    ],
)
def test_advice_depends_on_where_the_stepped_network_lies(run, program, advice):
    setup = """
        first, second = nn.Linear(2, 2), nn.Linear(2, 2)
        opt, x = torch.optim.SGD(first.parameters(), 0.1), torch.ones(1, 2, requires_grad=True)
        first(x).sum().backward()"""
    assert advice in run(setup + program).finding(STALE).advice[0]


def test_two_layers_on_one_line_are_told_apart(run):
    finding = run("""
        net = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Dropout(inplace=True))
        out = net(torch.ones(2))  # saved culprit
        out.sum().backward()  # failed
    """).finding(STALE)
    assert [beat.note.split()[-1] for beat in finding.story[:2]] == ["net.1", "net.2"]


def test_a_write_through_another_name_says_that_memory_is_shared(run):
    finding = run("""
        odds = torch.ones(2, requires_grad=True).softmax(0)  # saved
        percent = odds.detach()
        percent *= 100  # culprit
        odds.sum().backward()  # failed
    """).finding(STALE)
    assert finding.tensor.name == "odds"
    assert "percent shares its memory" in finding.message


@pytest.mark.cpu_only  # a device's fingerprints are compared only when backward reads them
def test_an_overwritten_tensor_that_nothing_reads_is_marked_but_no_finding(run):
    outcome = run("""
        w = torch.ones(2, requires_grad=True)
        loss = w.square().sum()
        loss.backward(retain_graph=True)
        w.data.add_(1)
    """)
    outcome.assert_healthy()
    assert outcome.trace.events[0].nodes[0].saved[0].change.silent


def test_carried_state_is_told_from_a_stepped_weight(run):
    finding = run("""
        cell = nn.RNNCell(2, 3)
        opt = torch.optim.SGD(cell.parameters(), lr=0.1)
        hidden = torch.zeros(1, 3, requires_grad=True)
        for _ in range(2):
            hidden = cell(torch.randn(1, 2), hidden)  # saved
            hidden.sum().backward(retain_graph=True)  # failed
            opt.step()  # culprit
    """).finding(STALE)
    assert finding.advice[0].startswith("hidden carries the last iteration's graph")


def test_a_repeated_fault_is_one_finding_with_a_count(run):
    outcome = run("""
        w = torch.randn(3, requires_grad=True)
        for _ in range(30):
            loss = (w * w).sum()  # saved
            w.data.add_(1)  # culprit
            loss.backward()
    """)
    assert outcome.finding(SILENT).count == 30
    assert len(outcome.trace.findings) == 1


@pytest.mark.parametrize(
    "program",
    [
        """
        p, x = torch.randn(3, requires_grad=True), torch.randn(3, requires_grad=True)
        loss = (p * x).sum()  # saved
        p.data = torch.ones(3)  # culprit
        loss.backward()
        """,
        """
        w = torch.randn(3, requires_grad=True)
        y = w.exp()  # saved
        y.data.clamp_(max=100)
        y.data.mul_(2)  # culprit
        y.sum().backward()
        """,
        """
        w, x = torch.randn(3, requires_grad=True), torch.randn(3)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t):
            loss = (w * x).sum()  # saved
        x.add_(1)  # culprit
        loss.backward()
        """,
        """
        w, x = torch.randn(3, requires_grad=True), torch.randn(3)
        y = w * x  # saved
        def hook(grad):
            x.data.zero_()  # culprit
        z = y + 1
        z.register_hook(hook)
        z.sum().backward()
        """,
        """
        norm, x = nn.BatchNorm1d(3).eval(), torch.randn(4, 3, requires_grad=True)
        y = norm(x)  # saved
        norm.train()(x + 5)  # culprit
        y.sum().backward()
        """,
    ],
)
def test_writes_that_torch_does_not_notice(run, program):
    if "hooks(" in program and not hasattr(__import__("torch")._C._autograd.SavedTensor, "data"):
        pytest.skip("before torch 2.10, what a hook has packed cannot be read")
    run(program).finding(SILENT)


@pytest.mark.parametrize(
    "program",
    [
        """
        import numpy as np
        array, w = np.ones(3, dtype="float32"), torch.randn(3, requires_grad=True)
        loss = (w * torch.from_numpy(array)).sum()  # saved
        array *= 2
        loss.backward()
        """,
        """
        w, x = torch.randn(3, requires_grad=True), torch.arange(3.0)
        loss = (w * x).sum()  # saved
        x.numpy()[:] = x.numpy()[::-1].copy()
        x.data.add_(1)
        loss.backward()
        """,
        """
        w, x = torch.randn(3, requires_grad=True), torch.arange(3.0)
        class Scratch(torch.autograd.Function):
            forward = staticmethod(lambda ctx, y: y.clone())
            @staticmethod
            def backward(ctx, grad):
                x.numpy().fill(7)
                return grad
        y = w * x  # saved
        Scratch.apply(y).sum().backward()
        """,
    ],
)
def test_a_numpy_write_is_placed_between_two_lines(run, program):
    pytest.importorskip("numpy")
    assert "lies between train.py:" in run(program).finding(SILENT).message


@pytest.mark.parametrize(
    "between",
    [
        "w.data.clamp_(-100, 100)",
        "old = w.data.clone(); w.data.add_(1); w.data.copy_(old)",
        "data.data[1] = 0",
        "layer.weight.data = torch.zeros(3, 3)",
        "layer.bias.data.add_(1)",
        "first.weight.data.add_(1)",
        "norm.bias.data.add_(1)",
        "norm(torch.randn(4, 3))",
        "w.register_post_accumulate_grad_hook(lambda p: p.data.sub_(p.grad) is None or None)",
    ],
)
def test_harmless_writes_raise_no_alarm(run, between):
    run(f"""
        w, data = torch.randn(3, requires_grad=True), torch.randn(2, 3)
        first, layer, norm = nn.Conv1d(1, 1, 1), nn.Linear(3, 3), nn.BatchNorm1d(3)
        loss = (norm(layer(first(torch.randn(4, 1, 3))[:, 0])) * w * data[0]).square().sum()
        {between}
        loss.backward()
    """).assert_healthy()


def test_a_value_that_this_backward_does_not_use_raises_no_alarm(run):
    run("""
        a, b = torch.randn(3, requires_grad=True), torch.randn(3, requires_grad=True)
        loss = (a * b).sum()
        a.data.add_(1)
        loss.backward(inputs=[a])
    """).assert_healthy()


@pytest.mark.parametrize("has_two_losses", [False, True])
def test_only_a_second_loss_is_warned_of_a_leak(run, has_two_losses):
    finding = run(f"""
        net = nn.Linear(2, 1)
        y = net(torch.ones(2, requires_grad=True))  # saved
        if {has_two_losses}:
            y.backward(retain_graph=True)
        net.weight.data.mul_(2)  # culprit
        y.backward()
    """).finding("silent-overwrite")
    assert ("leak" in finding.message) == has_two_losses
