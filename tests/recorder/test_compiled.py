"""Compiled code behaves under the recorder as without it, and its buffers are visible."""

import json
import os

import pytest
import torch
from programs import graphlab_run, marked_lines, python, reported_lines
from torch import nn
from torch._dynamo.utils import counters

import graphlab
from graphlab.api.recording import explain_unrecorded
from graphlab.recorder.torch_internals import compiler
from graphlab.trace.events import Backward
from graphlab.trace.state import history

DONATED = "donated-buffer"
SETUP = """
        def network():
            return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        def fast(net, dynamic=False):
            return torch.compile(net, backend="aot_eager", dynamic=dynamic)
        import graphlab
        def retain(loss):
            predicted = graphlab.show(loss).events[0].retain_raises
            try:
                loss.backward(retain_graph=True)  # {failed}
            except RuntimeError:
                assert predicted is True
                raise
            assert predicted is False
        x = torch.randn(5, 3)"""


@pytest.fixture(autouse=True)
def slate():
    with graphlab.clean_slate():
        yield


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))


@pytest.mark.parametrize(
    ("program", "why"),
    [
        (
            """
        model = fast(network())
        model(x).sum().backward()  # culprit
        retain(model(x).sum())  # saved
        """,
            "first backward",
        ),
        (
            """
        retain(fast(network(), dynamic=True)(x).sum())  # saved culprit
        """,
            "dynamic shapes",
        ),
        (
            """
        model = fast(network(), dynamic=None)
        retain(model(x).sum())
        model(torch.randn(7, 3))  # culprit
        retain(model(torch.randn(9, 3)).sum())  # saved
        """,
            "dynamic shapes",
        ),
        (
            """
        fast(network())(x).sum().backward()  # culprit
        retain(fast(network())(x).sum())  # saved
        """,
            "first backward",
        ),
        (
            """
        model = fast(network())
        with torch._functorch.config.patch(donated_buffer=False):
            model(x).sum().backward()  # culprit
        retain(model(x).sum())  # saved
        """,
            "first backward",
        ),
    ],
)
def test_histories_that_raise_are_predicted_and_explained(run, program, why):
    finding = run(SETUP.format(failed="failed") + program).finding(DONATED)
    assert finding.node.region.why == why
    assert "donated_buffer" not in finding.advice[0]
    assert "already compiled or cached" in finding.advice[-1]
    assert ("recompile_limit" in finding.message) == ("dynamic=False" in finding.message)
    assert ("dynamic=False" in finding.message) == (why == "dynamic shapes")


def test_a_first_backward_that_retains_is_compiled_without_donation(run):
    outcome = run(
        SETUP.format(failed="")
        + """
        model = fast(network())
        retain(model(x).sum())
        model(x).sum().backward()
        retain(model(x).sum())
        """
    )
    outcome.assert_healthy()
    region = outcome.trace.events[-1].flags[0].region
    assert (region.why, region.donates) == ("first backward", False)


def test_buffers_have_names_lines_and_states():
    def function(x, w):
        hidden = (x @ w).tanh()
        return (hidden @ w).sin().sum()

    fast = torch.compile(function, backend="aot_eager")
    x, w = torch.randn(2, 3), torch.randn(3, 3, requires_grad=True)
    with graphlab.record() as trace:
        fast(x, w).backward()
        loss = fast(x, w)
    first, backward, second = trace.events
    assert [(reading.value, reading.thread) for reading in backward.flags] == [(True, "MainThread")]
    states = [
        {
            saved.slot: [state for _, state in history(op.nodes[0], saved)]
            for saved in op.nodes[0].saved
        }
        for op in (first, second)
    ]
    assert states[0]["tanh"] == ["live", "donated", "consumed"]
    assert states[1]["tanh"][-1] == "donated"
    (tanh,) = (saved for saved in loss and second.nodes[0].saved if saved.slot == "tanh")
    assert (tanh.shape, tanh.buffer.nbytes) == ((2, 3), 24)
    assert tanh.origin.text == "hidden = (x @ w).tanh()"
    assert not all(saved.donatable for saved in second.nodes[0].saved)


def broken(net):
    def function(x):
        hidden = net[:2](x)
        torch._dynamo.graph_break()
        return net[2:](hidden)

    return torch.compile(function, backend="aot_eager")


def decorated(net):
    @torch.compile(backend="aot_eager")
    def function(x):
        return net(x)

    return function


def in_place(net):
    class Model(nn.Module):
        def forward(self, x):
            return net(x)

    model = Model()
    model.compile(backend="aot_eager")
    return model


class Double(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, grad: grad * 2)


def with_custom_function(net):
    return torch.compile(lambda x: Double.apply(net(x)), backend="aot_eager", fullgraph=True)


def with_attention(net):
    attention = nn.MultiheadAttention(3, 1)
    return torch.compile(lambda x: net(attention(x, x, x)[0]), backend="aot_eager", fullgraph=True)


def whole_step(net):
    optimizer = torch.optim.SGD(net.parameters(), 0.1)

    @torch.compile(backend="aot_eager")
    def step(x):
        optimizer.zero_grad()
        net(x).sum().backward()
        optimizer.step()
        return net(x)

    return step


@pytest.mark.parametrize(
    "wrap", [broken, decorated, in_place, with_custom_function, with_attention, whole_step]
)
def test_same_graphs_recompiles_and_error(wrap):
    def outcome(recorded):
        """Run twice and fail on a third call, recording from call number `recorded`."""
        torch._dynamo.reset()
        counters.clear()
        torch.manual_seed(0)
        net, x = network(), torch.randn(5, 3)
        model = wrap(net)
        for _ in range(min(recorded, 2)):
            model(x).sum().backward()
        with graphlab.record() if recorded < 3 else torch.enable_grad() as trace:
            for _ in range(recorded, 2):
                model(x).sum().backward()
            with pytest.raises(RuntimeError, match="non-empty donated buffers"):
                model(x).sum().backward(retain_graph=True)
        if trace is not None:
            assert ([finding.kind for finding in trace.findings], trace.notices) == ([DONATED], [])
        counts = [
            dict(counters[name]) for name in ("frames", "stats", "aot_autograd", "graph_break")
        ]
        return counts, net[0].weight.grad.tolist()

    assert outcome(0) == outcome(1) == outcome(3)


def test_a_backward_compiled_before_recording_has_no_culprit():
    model, x = torch.compile(network(), backend="aot_eager"), torch.randn(5, 3)
    model(x).sum().backward()
    with pytest.raises(RuntimeError), graphlab.record() as trace:
        model(x).sum().backward(retain_graph=True)
    assert (trace.findings[0].kind, trace.findings[0].culprit) == (DONATED, None)


@pytest.mark.parametrize("target", ["state", "holder.state"])
def test_a_write_by_a_compiled_call_is_blamed_on_the_call(run, target):
    run(f"""
        holder = nn.Module()
        holder.state = state = torch.ones(3)
        @torch.compile(backend="aot_eager")
        def advance(state):
            {target}.mul_(2)
        loss = (torch.randn(3, requires_grad=True) * state).sum()  # saved
        advance({"state" if target == "state" else "None"})  # culprit
        loss.backward()  # failed
    """).finding("modified-in-place")


def test_a_stale_weight_inside_a_compiled_region(run):
    finding = run("""
        net = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1))
        model = torch.compile(net, backend="aot_eager")
        opt = torch.optim.SGD(net.parameters(), 0.1)
        loss = model(torch.randn(2, 3)).sum()  # saved
        loss.backward(retain_graph=True)
        opt.step()  # culprit
        loss.backward()  # failed
    """).finding("modified-in-place")
    assert finding.tensor.name == "net.1.weight"


def test_double_backward(run):
    run("""
        model = torch.compile(nn.Sequential(nn.Linear(3, 1), nn.Tanh()), backend="aot_eager")
        x = torch.randn(2, 3, requires_grad=True)
        score = model(x)  # saved culprit
        (slope,) = torch.autograd.grad(score.sum(), x, create_graph=True)
        slope.norm().backward()  # failed
    """).finding("double-backward-compiled")


def test_both_errors_are_explained_without_recording():
    model = torch.compile(network(), backend="aot_eager")
    x = torch.randn(5, 3, requires_grad=True)
    model(x).sum().backward()
    with pytest.raises(RuntimeError) as caught:
        model(x).sum().backward(retain_graph=True)
    (finding,) = explain_unrecorded(caught.value).findings
    assert (finding.kind, finding.culprit, finding.saved) == (DONATED, None, None)
    assert finding.uses and all(use.saved.donatable for use in finding.uses)

    torch._dynamo.reset()
    (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError) as caught:
        slope.norm().backward()
    assert explain_unrecorded(caught.value).findings[0].kind == "double-backward-compiled"


def test_a_missing_detail_is_named_and_the_rest_goes_on(monkeypatch):
    monkeypatch.setattr(compiler, "saved_descriptions", lambda function: function.no_such_name)
    model, x = torch.compile(network(), backend="aot_eager"), torch.randn(5, 3)
    with pytest.raises(RuntimeError), graphlab.record() as trace:
        model(x).sum().backward()
        model(x).sum().backward(retain_graph=True)
    assert "does not show buffer names and lines" in trace.findings[0].message
    assert trace.findings[0].culprit.text == "model(x).sum().backward()"
    assert [event for event in trace.events if isinstance(event, Backward)][-1].failure


@pytest.mark.gpu
@pytest.mark.inductor
def test_inductor_overwrites_a_donated_buffer_on_cuda(run, accelerator):
    run("""
        net = nn.Sequential(nn.Linear(16, 16), nn.GELU()).cuda()
        model, x = torch.compile(net), torch.randn(32, 16, device="cuda")
        model(x).sum().backward()
        torch._functorch.config.donated_buffer = False
        loss = model(x).sum()  # saved
        (first,) = torch.autograd.grad(loss, net[0].weight, retain_graph=True)  # culprit
        (second,) = torch.autograd.grad(loss, net[0].weight, retain_graph=True)
        assert not torch.allclose(first, second)
    """).finding("silent-overwrite")


RESTART = """
    import sys, graphlab, torch._functorch.config
    torch._functorch.config.donated_buffer = "off" not in sys.argv
    net = nn.Sequential(nn.Linear(3, 3), nn.GELU())
    model, x = torch.compile(net), torch.randn(4, 3)
    if "warm-up" in sys.argv:
        model(x).sum().backward()
    loss = model(x).sum()  # saved
    print(graphlab.show(loss).events[0].retain_raises)
    (first,) = torch.autograd.grad(loss, net[0].weight, retain_graph=True)  # culprit
    (second,) = torch.autograd.grad(loss, net[0].weight, retain_graph=True)
    print(torch.allclose(first, second))
"""


@pytest.mark.inductor
def test_crash_then_cache_hit_then_flag_off(write_program, tmp_path):
    script, report = write_program(RESTART), tmp_path / "report.json"
    env = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}

    def process(*arguments):
        done = graphlab_run("--json", report, script, *arguments, env=env)
        return done.stdout.split(), json.loads(report.read_text())["findings"]

    assert "non-empty donated" in python(script, "warm-up", env=env).stderr

    printed, (finding,) = process()
    assert (printed, finding["kind"]) == (["True"], DONATED)
    assert finding["culprit"]["line"] == marked_lines(script)["saved"]
    assert "disk cache" in finding["message"]

    printed, findings = process("off")
    assert printed == ["False", "False"], "the kernel no longer overwrites its buffers"
    assert findings[0]["kind"] == "silent-overwrite"
    assert reported_lines(findings[0]) == marked_lines(script)
