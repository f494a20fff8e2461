"""Whether a silent write is reported must agree with whether it changes the gradient."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from programs import python

import graphlab

ROWS = torch.tensor([0, 1])
CALLS = {
    "mul": (torch.mul, (2, 2), (2, 2)),
    "div": (torch.div, (2, 2), (2, 2)),
    "mm": (torch.mm, (2, 2), (2, 2)),
    "bmm": (torch.bmm, (1, 2, 2), (1, 2, 2)),
    "mv": (torch.mv, (2, 2), (2,)),
    "dot": (torch.dot, (2,), (2,)),
    "addmm": (torch.addmm, (2,), (2, 2), (2, 2)),
    "addmv": (torch.addmv, (2,), (2, 2), (2,)),
    "baddbmm": (torch.baddbmm, (2,), (1, 2, 2), (1, 2, 2)),
    "conv": (F.conv1d, (1, 2, 3), (2, 2, 2), (2,)),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (3,), w, b), (2, 3), (3,), (3,)),
    "group_norm": (lambda x, w, b: F.group_norm(x, 1, w, b), (2, 3), (3,), (3,)),
    "batch_norm": (lambda x, w, b: F.batch_norm(x, None, None, w, b, True), (4, 3), (3,), (3,)),
    "gather": (lambda x: x.gather(0, ROWS), (3,)),
    "take": (lambda x: x.take(ROWS), (3,)),
    "nll": (lambda x: F.nll_loss(x, ROWS), (2, 2)),
    "avg_pool": (lambda x: F.avg_pool2d(x, 2), (1, 4, 4)),
    "max_pool": (lambda x: F.max_pool3d(x, 2), (1, 2, 2, 2)),
    "adaptive_avg": (lambda x: F.adaptive_avg_pool2d(x, 2), (1, 3, 3)),
    "adaptive_max": (lambda x: F.adaptive_max_pool2d(x, 2), (1, 3, 3)),
    "reflect": (lambda x: F.pad(x, (1, 1), "reflect"), (1, 3)),
    "rfft": (lambda x: torch.fft.rfft(x).real, (4,)),
    "masked_select": (lambda x: x.masked_select(ROWS > 0), (2,)),
    "cummax": (lambda x: x.cummax(0)[0], (3,)),
    "index_add": (lambda x, y: x.index_add(0, ROWS, y), (3,), (2,)),
    "index_copy": (lambda x, y: x.index_copy(0, ROWS, y), (3,), (2,)),
    "scatter_sum": (lambda x, y: x.scatter_reduce(0, ROWS, y, "sum"), (3,), (2,)),
    "floor_division": (lambda x, y: x.div(y, rounding_mode="floor"), (2,), (2,)),
    "lerp": (torch.lerp, (2,), (2,), (2,)),
    "addcmul": (torch.addcmul, (2,), (2,), (2,)),
    "solve": (torch.linalg.solve, (2, 2), (2,)),
    "replicate": (lambda x: F.pad(x, (1, 1), "replicate"), (1, 3)),
}


def gradient(name, wanted, written):
    function, *shapes = CALLS[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    out = function(*inputs)
    probe = torch.randn_like(out)
    if written is not None:
        inputs[written].data.normal_()
    return torch.autograd.grad(out, inputs[wanted], probe)[0]


@pytest.mark.parametrize("name", CALLS)
def test_a_finding_means_another_gradient(name):
    positions = range(len(CALLS[name]) - 1)
    for wanted in positions:
        for written in positions:
            with graphlab.record() as trace:
                is_wrong = not gradient(name, wanted, written).equal(gradient(name, wanted, None))
            assert bool(trace.findings) == is_wrong, (wanted, written)


@pytest.mark.parametrize("create_graph", [False, True])
def test_solve_reads_its_matrix_only_for_a_second_derivative(create_graph):
    a, b = torch.eye(2), torch.ones(2, requires_grad=True)
    with graphlab.record() as trace:
        x = torch.linalg.solve(a, b)
        a.data.mul_(2)
        (slope,) = torch.autograd.grad(x.sum(), b, create_graph=create_graph)
    assert bool(trace.findings) == (slope.tolist() != [1, 1]) == create_graph


def test_a_sample_of_torchs_own_operators():
    """`make check-formulas` takes them all. Importing them changes torch, hence the process."""
    script = Path(__file__).parents[2] / "scripts" / "check_formulas.py"
    sample = ("fft.rfft", "index_reduce", "linalg.slogdet", "nn.functional.batch_norm", "put")
    done = python(script, *sample)
    assert done.returncode == 0, done.stdout + done.stderr
