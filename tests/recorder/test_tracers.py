"""Every tracer builds the same graph whether graphlab watches or not."""

import io
import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import graphlab

pytestmark = [
    pytest.mark.filterwarnings("ignore:Converting a tensor to a Python boolean"),  # in BatchNorm
    pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated"),
    pytest.mark.filterwarnings("ignore:You are using the legacy TorchScript-based ONNX"),
    pytest.mark.filterwarnings("ignore:The feature will be removed"),
]


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad * ctx.saved_tensors[0]

    @staticmethod
    def symbolic(graph, x):
        return graph.op("Mul", x, x)


class Net(nn.Module):
    def __init__(self, last=Square.apply):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True))
        self.last = last

    def forward(self, x):
        h = self.layers(x)
        return self.last(h + h.detach().mean(0))


def batch():
    """NumPy shares it, so graphlab would take its fingerprint."""
    return torch.from_numpy(np.arange(12, dtype="f").reshape(4, 3)).t()


def gradient(x, weight):
    return torch.autograd.grad(Square.apply(x * weight).sum(), weight)


def with_weight(trace):
    return trace(batch(), torch.ones(4, requires_grad=True))


def export(strict):
    shapes = {"x": {0: torch.export.Dim("batch", min=2)}}
    return torch.export.export(Net(), (torch.ones(3, 4),), dynamic_shapes=shapes, strict=strict)


def onnx():
    pytest.importorskip("onnx")
    torch.onnx.export(Net(), (batch(),), file := io.BytesIO(), dynamo=False)
    return file.getvalue()


def dispatched():
    calls = []

    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            calls.append(func)
            return func(*args, **kwargs or {})

    with Log():
        with_weight(gradient)
    return calls


TRACERS = {
    "jit.trace": lambda: torch.jit.trace(Net(), batch()).inlined_graph,
    "jit.trace by name": lambda: torch.jit.trace(Net(), example_kwarg_inputs={"x": batch()}).graph,
    "jit.trace of a function": lambda: (
        with_weight(lambda *inputs: torch.jit.trace(lambda x, w: x * w, inputs)).graph
    ),
    "jit.script": lambda: torch.jit.script(Net(nn.Tanh())).inlined_graph,
    "the tracer under ONNX": lambda: torch.jit._get_trace_graph(Net(), (batch(),))[0],
    "onnx": onnx,
    "fx": lambda: torch.fx.symbolic_trace(Net(torch.tanh)).code,
    "make_fx": lambda: with_weight(make_fx(gradient)).code,
    "symbolic make_fx": lambda: with_weight(make_fx(gradient, tracing_mode="symbolic")).code,
    "export": lambda: export(strict=False),
    "strict export": lambda: export(strict=True),
    "a dispatch mode": dispatched,
}


@pytest.mark.parametrize("name", TRACERS)
def test_the_graph_is_the_same_and_the_recording_goes_on(name, tmp_path):
    if name.startswith("jit.") and not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")

    def traced():
        torch.manual_seed(0)
        return re.sub(r"___torch_mangle_\d+\.", "", str(TRACERS[name]()))

    weight = torch.ones(3, requires_grad=True)
    plain = traced()
    with graphlab.record() as trace:
        assert traced() == plain
        loss = (weight * (x := torch.ones(3))).sum()
        x.data.add_(1)
        loss.backward()
    assert ([each.kind for each in trace.findings], trace.notices) == (["silent-overwrite"], [])
    trace.save(tmp_path / "trace.json")  # it holds none of a tracer's symbolic sizes
