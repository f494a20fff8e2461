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
