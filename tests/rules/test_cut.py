import pytest

SETUP = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)
            def forward(self, x):
                x = self.first(x)
                return self.second(x)
        net, teacher, x = Net(), Net(), torch.randn(4, 3)
        opt = torch.optim.SGD(net.parameters(), lr=0.1)"""


@pytest.mark.parametrize(
    "program",
    [
        """
        out = net(x)
        kept = out.detach()  # culprit
        logged = out.detach()
        loss = kept.square().mean()
        """,
        """
        out = net(x).data  # culprit
        loss = out[0].sum()
        """,
        """
        with torch.no_grad():
            noise = torch.randn(4, 3)
            out = net(x + noise)  # culprit
        loss = out.sum()
        """,
        """
        @torch.no_grad()
        def predict():
            return net(x)  # culprit
        loss = predict().sum()
        """,
        """
        torch.set_grad_enabled(False)  # culprit
        loss = net(x).sum()
        """,
        """
        with torch.set_grad_enabled(False):
            loss = net(x).sum()  # culprit
        """,
        """
        scores = net(x)
        guess = scores.argmax(1)  # culprit
        loss = F.mse_loss(guess.float(), torch.ones(4))
        """,
        """
        _, guess = net(x).max(1)  # culprit
        loss = guess.float().mean()
        """,
        """
        out = net(x)
        mask = out > 0
        values = out.detach()  # culprit
        loss = (values * mask).sum()
        """,
        """
        for p in net.parameters():
            p.requires_grad = False  # culprit
        loss = net(x).sum()
        """,
        """
        teacher.requires_grad_(False)
        out = net(x).detach()  # culprit
        loss = F.mse_loss(out, teacher(x))
        """,
        """
        total = 0
        for row in x:
            total += net(row).sum().item()  # culprit
        loss = torch.tensor(total / 4)
        """,
        """
        loss = torch.FloatTensor([net(x).sum().item()])  # culprit
        """,
        """
        print(net(x).sum().item())
        loss = torch.tensor(0.0)  # culprit
        """,
        """
        losses = torch.zeros(4)
        for i in range(4):
            losses[i] = net(x[i]).sum().detach()  # culprit
        loss = losses.mean()
        """,
        """
        x.requires_grad_()
        (slope,) = torch.autograd.grad(net(x).sum(), x)  # culprit
        loss = slope.norm()
        """,
        """
        from torch.utils.checkpoint import checkpoint
        out = checkpoint(net, x, use_reentrant=True)  # culprit
        loss = out.sum()
        """,
        """
        loss = x.sum()
        """,
    ],
)
@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_a_loss_with_no_graph(run, program):
    finding = run(SETUP + program + "loss.backward()  # failed").finding("no-grad-path")
    assert finding.tensor.name == "loss"


def test_a_round_trip_through_numpy(run):
    pytest.importorskip("numpy")
    program = """
        array = net(x).detach().numpy()  # culprit
        loss = torch.from_numpy(array * 2).sum()
        loss.backward()  # failed
    """
    run(SETUP + program).finding("no-grad-path")


def test_two_equally_likely_cuts_are_listed_and_neither_is_blamed(run):
    program = """
        a = net(x).detach()
        b = net(x + 1).detach()
        F.mse_loss(a, b).backward()  # failed
    """
    finding = run(SETUP + program).finding("no-grad-path")
    assert [beat.place.text[0] for beat in finding.story if beat.role == "cut"] == ["a", "b"]


@pytest.mark.parametrize(
    "program",
    [
        """
        x.requires_grad_()
        target = teacher(torch.randn(4, 3)).detach()
        h = (x * 2).detach().requires_grad_()  # culprit
        loss = F.mse_loss(net(h), target)
        """,
        """
        x.requires_grad_()
        with torch.no_grad():
            h = teacher(x)  # culprit
        loss = net(h).sum()
        """,
        """
        loss = net(x).sum()
        x.requires_grad_()
        """,
        """
        loss = net(x).sum()
        """,
    ],
)
def test_an_input_that_the_graph_does_not_reach(run, program):
    outcome = run(SETUP + program + "torch.autograd.grad(loss, [net.first.bias, x])  # failed")
    assert outcome.finding("no-grad-path").tensor.name == "x"


LATER_CUTS = {
    "inference mode": """
        with torch.inference_mode():
            out = net(x)  # culprit
        loss = F.mse_loss(out, x)
        """,
    "inference mode, which enable_grad does not undo": """
        def score():
            with torch.enable_grad():
                return net(x).sum()
        @torch.inference_mode()
        def test():
            return score()  # culprit
        loss = test()
        """,
    "Variable": """
        out = torch.autograd.Variable(net(x))  # culprit
        loss = F.mse_loss(out, x)
        """,
    "Variable around an earlier cut": """
        out = net(x).data  # culprit
        loss = F.mse_loss(torch.autograd.Variable(out), x)
        """,
    "Parameter": """
        out = nn.Parameter(net(x), requires_grad=False)  # culprit
        loss = F.mse_loss(out, x)
        """,
    "a sum with no terms": """
        print(net(x).sum().item())
        total = torch.zeros(1)  # culprit
        loss = (total / (x > 0).sum()).mean() * 2
        """,
    "zeros like the output": """
        loss = torch.zeros_like(net(x)).mean()  # culprit
        """,
    "a zero added to the zero that starts the sum": """
        loss = torch.zeros(())
        for _ in range(2):
            loss = loss + x.new_tensor(0.0)  # culprit
        """,
    "weights that never required grad": """
        w = torch.tensor([1.0, 2.0])  # culprit
        loss = (w - 5).square().sum()
        """,
    "a number beside one that only logs": """
        def measure(out):
            return out.std().item(), float(out.detach().mean())
        def error(out):
            return out.square().mean().item()  # culprit
        out, history = net(x), []
        spread, mean = measure(out)
        history.append(spread)
        loss = F.mse_loss(torch.tensor([error(out)]), x[0, :1])
        """,
    "numbers written into a tensor": """
        losses = torch.zeros(4)
        for i in range(4):
            losses[i] = net(x[i]).sum().item()  # culprit
        loss = losses.mean()
        """,
    "a number that a module returns": """
        class Score(nn.Module):
            def forward(self, out):
                return out.sum().item()  # culprit
        score = Score()
        loss = x.sum() * score(net(x))
        """,
    "several numbers that meet in one tensor": """
        first = net(x).sum().item()
        second = net(x).mean().item()
        loss = torch.tensor(first + second)  # culprit
        """,
    "the student's cut beside the teacher's": """
        with torch.no_grad():
            target = teacher(x)
        out = net(x).detach()  # culprit
        loss = F.mse_loss(out, target)
        """,
    "the only cut, whatever the optimizer holds": """
        loss = teacher(x).detach().sum()  # culprit
        """,
}


@pytest.mark.parametrize("name", LATER_CUTS)
def test_other_ways_to_lose_the_graph(run, name):
    run(SETUP + LATER_CUTS[name] + "loss.backward()  # failed").finding("no-grad-path")


@pytest.mark.parametrize(
    "wrap",
    [
        "torch.autograd.Variable(h, requires_grad=True)",
        "nn.Parameter(h)",
        "torch.tensor(h, requires_grad=True)",
        "torch.tensor(h.tolist(), requires_grad=True)",
    ],
)
@pytest.mark.filterwarnings("ignore:To copy construct from a tensor")
def test_a_new_leaf_on_the_way_to_an_input(run, wrap):
    program = f"""
        h = teacher(x.requires_grad_())
        print(h.sum().item())
        h = {wrap}  # culprit
        torch.autograd.grad(net(h).sum(), x)  # failed
    """
    run(SETUP + program).finding("no-grad-path")


# The true cut is made where graphlab cannot see it.
UNSEEN = """
        def unseen(function):
            with torch._C.DisableTorchFunction():
                return function()"""
STUDENTS = {
    "frozen": "unseen(lambda: net.requires_grad_(False)); out = net(x)",
    "detached": "whole = net(x); out = unseen(whole.detach)",
    "run elsewhere": "out = unseen(lambda: net(x).detach())",
}
OPTIMIZERS = {
    "the student's": "pass",
    "none": "del opt",
}
TEACHERS = {
    "no_grad": "with torch.no_grad(): target = teacher(x)",
    "detach": "target = teacher(x).detach()",
    "frozen": "teacher.requires_grad_(False); target = teacher(x)",
    "labels": "target = (teacher(x) > 0).float()",
    "numbers": "target = torch.tensor(teacher(x).tolist())",
    "constant": "target = torch.ones(4, 3)",
}


@pytest.mark.parametrize("student", STUDENTS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("teacher", TEACHERS)
def test_a_teacher_is_not_blamed_for_the_students_cut(run, teacher, optimizer, student):
    program = f"""
        {OPTIMIZERS[optimizer]}
        {TEACHERS[teacher]}
        {STUDENTS[student]}
        F.mse_loss(out, target).backward()  # failed
    """
    finding = run(SETUP + UNSEEN + program).finding("no-grad-path")
    assert "Run this line" not in finding.message


@pytest.mark.parametrize(
    "program",
    [
        f"with torch.no_grad(): target = net(x + 1)\n        {STUDENTS['detached']}",
        f"""opt.add_param_group({{"params": teacher.parameters()}})
        {TEACHERS["no_grad"]}
        {STUDENTS["frozen"]}""",
    ],
    ids=["its own teacher", "one optimizer for both"],
)
def test_nor_is_a_teacher_that_the_optimizer_holds(run, program):
    end = "F.mse_loss(out, target).backward()  # failed"
    run(f"{SETUP}{UNSEEN}\n        {program}\n        {end}").finding("no-grad-path")


@pytest.mark.parametrize(
    "log",
    [
        "print(f'{whole.mean().item():.2f}')",
        "running = 0.0; running += whole.mean().item()",
        "kept = out; out = whole.mean().item(); print(out); out = kept",
        "history = []; history.append(whole.detach().mean().item())",
        "out, spread = (lambda: (out, 0))(); spread = whole.std().item()",
        "def step(): return out, whole.std().item()\n        out, spread = step()",
        "parts = {'out': out, 'spread': whole.std().item()}; out = parts['out']",
    ],
)
@pytest.mark.parametrize("end", ["F.mse_loss(out, target).backward()", "grad(weight * out.sum())"])
def test_a_number_that_only_logs_is_not_blamed(run, log, end):
    program = f"""
        from functools import partial
        grad = partial(torch.autograd.grad, inputs=net.first.bias)
        weight, rows = torch.ones((), requires_grad=True), x.tolist()
        {STUDENTS["detached"]}
        {log}
        target = torch.tensor(rows)
        {end}  # failed
    """
    finding = run(SETUP + UNSEEN + program).finding("no-grad-path")
    assert [beat.role for beat in finding.story] == ["needed"]


def test_a_frozen_network_is_named_when_its_line_is_unknown(run):
    program = f"""
        {STUDENTS["frozen"]}
        out.sum().backward()  # failed
    """
    finding = run(SETUP + UNSEEN + program).finding("no-grad-path")
    assert "No parameter of net requires grad" in finding.message


@pytest.mark.parametrize("write", ["copy_(x)", "zero_()"])
def test_a_cut_is_forgotten_once_its_result_is_overwritten(run, write):
    program = f"""
        out = net(x).detach()
        out.{write}
        out.sum().backward()  # failed
    """
    run(SETUP + program).finding("no-grad-path")


def test_of_two_constants_neither_is_blamed(run):
    program = """
        w = torch.ones(3)
        data = torch.tensor([1.0, 2.0, 3.0])
        (w * data).sum().backward()  # failed
    """
    assert "only from the constants" in run(SETUP + program).finding("no-grad-path").message


@pytest.mark.parametrize(
    ("broken", "advice", "mended"),
    [
        (
            "with torch.inference_mode(): loss = net(x).sum()",
            "outside inference_mode",
            "loss = net(x).sum()",
        ),
        (
            "loss = torch.autograd.Variable(net(x)).sum()",
            "without wrapping it",
            "loss = net(x).sum()",
        ),
        (
            "w = torch.ones(3); loss = w.square().sum()",
            "make it with requires_grad=True",
            "w = torch.ones(3, requires_grad=True); loss = w.square().sum()",
        ),
        ("loss = torch.zeros(())", "output.sum() * 0", "loss = net(x).sum() * 0"),
    ],
)
def test_the_advice_works(run, broken, advice, mended):
    program = SETUP + "\n        {}\n        loss.backward()"
    assert advice in " ".join(run(program.format(broken)).trace.findings[0].advice)
    run(program.format(mended)).assert_healthy()
