"""Whatever a cell can reach is as it was after `restore`."""

import textwrap

import pytest

from graphlab.notebook.fixing.snapshot import Snapshot

PRELUDE = "import collections, functools, random, types, numpy, torch; from torch import nn\n"


@pytest.mark.parametrize(
    ("setup", "change", "look"),
    [
        ("x = nn.Linear(2, 2)", "x.double().eval().requires_grad_(False)", "x.training, x.weight"),
        ("x = nn.Linear(2, 2)", "x.bias = None; x.more = nn.ReLU()", "x, x.bias"),
        ("x = nn.Linear(1, 1)", "x.register_forward_hook(lambda *_: 0)", "x(torch.ones(1))"),
        ("x = torch.ones(2)", "x += torch.ones(2, requires_grad=True)", "x, x._version"),
        ("x = torch.ones(1).expand(3)", "x[0] += 1", "x"),
        ("x = torch.eye(2).to_sparse()", "x.mul_(2)", "x"),
        (
            "x = torch.ones(1, requires_grad=True); x.grad = torch.ones(1)",
            "x.register_hook(lambda g: g * 5); x.sum().backward()",
            "x.grad, torch.autograd.grad(x.sum(), x)",
        ),
        ("x = {'a': [collections.deque([1]), {2}]}", "x['a'][0].pop(); x['a'][1].add(3)", "x"),
        ("x = collections.Counter('aab')", "x.update('c')", "x"),
        ("x = types.SimpleNamespace(a=numpy.ones(2))", "x.a += 1; x.b = 0", "x"),
        ("x = torch.Generator()", "torch.rand(1, generator=x)", "x.get_state().tolist()"),
        ("x = numpy.random.default_rng()", "x.random()", "x.bit_generator.state"),
        ("x = random.Random()", "x.random()", "x.getstate()"),
        ("seen = []\ndef x(): seen.append(1)", "x()", "seen"),
        ("seen = []; x = functools.partial(list.append, seen)", "x(1)", "seen"),
        (
            "def f(n):\n def x(by):\n  nonlocal n; n += by; return n\n return x\nx = f(0)",
            "x(1)",
            "x(0)",
        ),
        ("class x: count = 0", "x.count += 1; x.more = 1", "x.count, hasattr(x, 'more')"),
        ("x = 1", "del x; y = 2", "x, 'y' in globals()"),
    ],
)
def test_restoring(setup, change, look):
    names = {"__name__": "__main__"}
    exec(PRELUDE + textwrap.dedent(setup), names)
    before = repr(eval(look, names))
    snapshot = Snapshot(names, ["x"])
    for _ in range(2):
        exec(change, names)
        assert "x" not in names or repr(eval(look, names)) != before
        snapshot.restore()
        assert repr(eval(look, names)) == before


def test_a_graph_survives_a_step_that_is_undone():
    names = {}
    exec(f"{PRELUDE}x = nn.Parameter(torch.ones(1)); loss = (x * x).sum()", names)
    snapshot = Snapshot(names, ["x"])
    exec("with torch.no_grad(): x += 1", names)
    snapshot.restore()
    names["loss"].backward()
    assert names["x"].grad.item() == 2
