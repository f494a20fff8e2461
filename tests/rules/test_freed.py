import pytest

SETUP = """
        net = nn.Sequential(nn.Linear(3, 3), nn.Tanh())
        x = torch.randn(2, 3)"""


@pytest.mark.parametrize(
    ("program", "name", "advice"),
    [
        (
            """
        rnn, hidden = nn.LSTM(3, 4), None
        for _ in range(2):
            out, hidden = rnn(torch.randn(5, 2, 3), hidden)  # saved
            out.sum().backward()  # culprit failed
        """,
            "hidden",
            "hidden carries the last iteration's graph",
        ),
        (
            """
        total = 0
        for _ in range(2):
            loss = net(x).square().sum()  # saved
            total = total + loss
            total.backward()  # culprit failed
        """,
            "total",
            "Reset it after each backward",
        ),
        (
            """
        scale = net[0].bias.exp()  # saved
        for _ in range(2):
            (net(x) * scale).sum().backward()  # culprit failed
        """,
            "scale",
            "Compute it inside the loop",
        ),
        (
            """
        features = net(x)  # saved
        features.sum().backward()  # culprit
        (features + 1).mean().backward()  # failed
        """,
            "features",
            "add them and call backward once",
        ),
        (
            """
        loss = net(x).sum()  # saved
        loss.backward(retain_graph=True)
        torch.autograd.grad(loss, net[0].bias)  # culprit
        loss.backward()  # failed
        """,
            None,
            "create_graph=True",
        ),
        (
            """
        h = net[0](x)  # saved
        y = h.sum()
        torch.autograd.grad(y, h)
        y.backward(inputs=[h])  # culprit
        y.backward()  # failed
        """,
            None,
            "add them",
        ),
        (
            """
        h = net[0](x) + 1
        h[0].sigmoid_()  # saved
        h.sum().backward()  # culprit
        h.sum().backward()  # failed
        """,
            "h",
            "add them",
        ),
    ],
)
def test_the_backward_that_freed_it_is_named(run, program, name, advice):
    finding = run(SETUP + program).finding("graph-freed")
    assert (finding.tensor and finding.tensor.name) == name
    assert advice in finding.advice[0]


def test_a_graph_that_saved_nothing_can_be_run_twice(run):
    run("""
        loss = (torch.randn(3, requires_grad=True) + 1).sum()
        loss.backward()
        loss.backward()
    """).assert_healthy()
