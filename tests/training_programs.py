"""What the programs in the warnings' tests start with."""

import textwrap

import pytest

START = """
import collections, copy
def mlp(inputs=4, outputs=1):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))
def sgd(*nets):
    return torch.optim.SGD([p for net in nets for p in net.parameters()], lr=0.01)
x, y = torch.randn(16, 4), torch.randn(16, 1)
net = mlp()
"""


def each(programs):
    """Run a test for each of these named programs."""
    sources = [START + textwrap.dedent(source) for source in programs.values()]
    return pytest.mark.parametrize("program", sources, ids=list(programs))


def program_of(source):
    return START + textwrap.dedent(source)
