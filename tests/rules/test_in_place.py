import pytest


@pytest.mark.parametrize("write", ["layer.bias -= 1", "layer.bias[0] = 1", "layer.bias.zero_()"])
def test_leaf(run, write):
    finding = run(f"""
        layer = nn.Linear(2, 3)
        {write}  # culprit failed
    """).finding("leaf-in-place")
    assert (finding.tensor.name, finding.tensor.shape) == ("layer.bias", [3])


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (
            """
            q, k = (torch.randn(4, requires_grad=True) * 2).chunk(2)
            q *= 2  # culprit failed
            """,
            "split, chunk, unbind",
        ),
        (
            """
            h = torch.randn(4, requires_grad=True) * 2
            h.add_(1)
            q, k = h.chunk(2)
            h.relu_()  # culprit
            h.add_(1)
            y = q + 1  # failed
            """,
            "split, chunk, unbind",
        ),
        (
            """
            h = torch.randn(2, requires_grad=True) * 2
            q, k = h.unbind()
            h.relu_()  # culprit
            q.backward()  # failed
            """,
            "split, chunk, unbind",
        ),
        (
            """
            h = torch.randn(4, requires_grad=True) * 2
            with torch.no_grad():
                q = h[:2]
            q += 1  # culprit failed
            """,
            "gradients off",
        ),
        (
            """
            class Reverse(torch.autograd.Function):
                forward = staticmethod(lambda ctx, x: x.view_as(x))
            q = Reverse.apply(torch.randn(4, requires_grad=True) * 2)
            q.relu_()  # culprit failed
            """,
            "custom Function",
        ),
    ],
)
def test_view(run, program, cause):
    finding = run(program).finding("view-in-place")
    assert finding.tensor.name == "q"
    assert cause in finding.message
