"""Recording with `values=True`."""

import json
import weakref
from contextlib import nullcontext, suppress

import pytest
import torch
from recorder.test_transparency import train
from torch import nn

import graphlab
from graphlab.api.recording import Recording
from graphlab.api.traces import timeline_of
from graphlab.recorder.values import reader
from graphlab.recorder.values.snapshot import snapshot
from graphlab.trace.value_text import change_text, numbers_text, summary_text
from graphlab.view.scene import build_scene

NAN, INF = float("nan"), float("inf")


def floats(values):
    return values and pytest.approx([float(number) for number in values.numbers])


def last_backward(trace):
    return list(timeline_of(trace).values.backwards.values())[-1]


def overwrite(write, device="cpu", **options):
    with suppress(RuntimeError), graphlab.record(**options) as trace:
        weight = torch.tensor([0.5, 0.3], device=device, requires_grad=True)
        loss = weight.square().sum()
        write(weight)
        loss.backward()
    return trace


def rebind(weight):
    weight.data = weight.data * 100


def step(weight):
    weight.grad = -99 * weight.detach()
    torch.optim.SGD([weight], lr=1).step()


def through_numpy(weight):
    weight.detach().numpy()[:] *= 100


@pytest.mark.parametrize(
    "write",
    [lambda w: w.detach().mul_(100), lambda w: w.data.mul_(100), rebind, step, through_numpy],
)
def test_an_overwrite_has_its_values_before_and_after(write):
    trace = overwrite(write, values=True)
    assert trace.findings[0].notes[0] == "Its values went from [0.5, 0.3] to [50, 30]."
    assert floats(last_backward(trace).runs[-1].read[0]) == [50, 30]


@pytest.mark.parametrize("write", [lambda w: w.data.mul_(100), step])
def test_values_are_read_on_an_accelerator_too(write, accelerator):
    trace = overwrite(write, accelerator, values=True)
    assert trace.findings[0].notes[0] == "Its values went from [0.5, 0.3] to [50, 30]."


def test_a_second_write_shows_only_in_what_backward_read():
    trace = overwrite(lambda w: w.data.mul_(100).add_(1), values=True)
    use = trace.findings[0].uses[0]
    before, after = timeline_of(trace).values.before_and_after(use.node, use.saved)
    read = last_backward(trace).runs[-1].read[0]
    assert [floats(each) for each in (before, after, read)] == [[0.5, 0.3], [50, 30], [51, 31]]


def test_each_edge_has_its_gradient_and_each_grad_its_change():
    with graphlab.record(values=True) as trace:
        w, b = torch.tensor([2.0, 3.0], requires_grad=True), torch.tensor(1.0, requires_grad=True)
        w.grad = torch.tensor([10.0, 10.0])
        (4 * (w * torch.tensor([5.0, 7.0]) + b)).sum().backward()
    values = last_backward(trace)
    assert [(run.node.kind, [*map(floats, run.sent)]) for run in values.runs] == [
        ("SumBackward0", [[1, 1]]),
        ("MulBackward0", [[4, 4], None]),
        ("AddBackward0", [[4, 4], [8]]),
        ("MulBackward0", [[20, 28], None]),
    ]
    grads = {each.leaf.name: (floats(each.before), floats(each.after)) for each in values.grads}
    assert grads == {"w": ([10, 10], [30, 38]), "b": (None, [8])}


def test_a_late_step_of_a_loop_has_values_and_early_ones_are_let_go():
    with graphlab.record(values=True) as trace:
        weight = torch.ones(1, requires_grad=True)
        for number in range(60):
            (weight * torch.full((1,), float(number))).sum().backward()
    log = timeline_of(trace).values
    assert floats(last_backward(trace).runs[-1].sent[0]) == [59]
    assert len(log.backwards) == 12 and len(log.saved) <= 13


def test_a_large_graph_is_read_within_the_budget_and_says_so(monkeypatch):
    monkeypatch.setattr(reader, "BUDGET", 10)
    with graphlab.record(values=True) as trace:
        state = torch.ones(1, requires_grad=True)
        for _ in range(30):
            state = state.sin()
        state.backward()
    assert len(timeline_of(trace).values.saved) == len(last_backward(trace).runs) == 10
    assert sum("only" in notice and "10" in notice for notice in trace.notices) == 2


def test_by_default_a_trace_holds_no_data_even_beside_one_that_does(tmp_path):
    beside = Recording(values=True)
    beside.start()
    try:
        trace = overwrite(lambda w: w.data.fill_(0.8125 * 3))
    finally:
        beside.stop()
    for name, each in (("without", trace), ("with", beside.trace)):
        each.save(tmp_path / "trace.json")
        each.to_html(tmp_path / "page.html")
        for file in ("trace.json", "page.html"):
            assert (str(0.8125 * 3)[:4] in (tmp_path / file).read_text("utf-8")) == (name == "with")


def test_a_saved_trace_is_strict_json_and_shows_the_same_values(tmp_path):
    trace = overwrite(lambda w: w.data.fill_(NAN), values=True)
    trace.save(tmp_path / "trace.json")
    json.loads((tmp_path / "trace.json").read_text(), parse_constant=pytest.fail)
    live, loaded = (
        build_scene(timeline_of(each)) for each in (trace, graphlab.load(tmp_path / "trace.json"))
    )
    assert live == loaded
    assert ["nan", "nan"] in [entry["parts"] for entry in loaded["values"]]


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_reading_values_changes_no_bit(reentrant, device):
    arguments = (torch.optim.Adam, reentrant, False, device)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected, versions = train(*arguments)
        with graphlab.record(values=True) as trace:
            actual, actual_versions = train(*arguments)
    assert all(map(torch.equal, actual, expected)) and actual_versions == versions
    assert len(last_backward(trace).runs) > 50 and trace.findings == []


def unusual_backwards():
    torch.manual_seed(0)
    x, table = torch.randn(3, requires_grad=True), nn.Embedding(4, 2, sparse=True)
    (first,) = torch.autograd.grad(x.sin().sum(), x, create_graph=True)
    first.square().sum().backward()
    (batched,) = torch.autograd.grad(x.exp(), x, torch.eye(3), is_grads_batched=True)
    table(torch.tensor([1, 1])).sum().backward()
    torch.fft.fft(x).conj().abs().sum().backward()
    with torch.autocast("cpu"):
        (x[None] @ x[:, None]).backward()
    x.split(1)[0].backward()
    with graphlab.clean_slate():
        torch.compile(lambda x: x.sin().sin().sum(), backend="aot_eager")(x).backward()
    hidden = x.exp()
    alive = weakref.ref(hidden)
    hidden.cos().sum().backward()
    del hidden
    return [x.grad, batched, table.weight.grad.to_dense(), torch.tensor(alive() is None)]


def test_unusual_backwards_run_as_they_would_have(no_cycle_collector):
    results = []
    for recording in (nullcontext(), graphlab.record(values=True)):
        with recording as trace:
            results.append(unusual_backwards())
    assert all(map(torch.equal, *results))
    assert [len(each.runs) > 0 for each in timeline_of(trace).values.backwards.values()] == [
        True
    ] * 9


def emptied():
    tensor = torch.ones(3)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        (torch.tensor([[1 / 3, NAN], [-INF, 1e-20]]).t(), "0.3333, -inf, nan, 1e-20"),
        (torch.tensor([2**62 + 1]), "4611686018427387905"),
        (torch.tensor([True, False]), "True, False"),
        (torch.tensor([1 + 2j]).conj(), "1-2j"),
        (torch.tensor(0.1, dtype=torch.bfloat16), "0.1001"),
        (torch.full((100,), 3.0), "3 to 3, norm 30, 0 NaN"),
        (torch.tensor([NAN, INF, -3, 4] + [0] * 30), "-3 to 4, norm 5, 1 NaN, 1 infinite"),
        (torch.full((30,), NAN), "30 NaN"),
        (torch.ones(0, 2), "empty"),
        (torch.ones(2, device="meta"), "could not be read"),
        (emptied, "could not be read"),
    ],
)
def test_a_small_tensor_shows_its_numbers_and_a_large_one_a_summary(tensor, words):
    values = snapshot(tensor() if callable(tensor) else tensor)
    assert ", ".join(numbers_text(values) or summary_text(values)) == words


def test_a_small_change_gets_the_digits_that_show_it():
    before, after = snapshot(torch.tensor([0.5, 0.3])), snapshot(torch.tensor([0.50001, 0.3]))
    assert change_text(before, after) == "Its values went from [0.5, 0.3] to [0.50001, 0.3]."
    many = torch.arange(10.0)
    sentence = change_text(snapshot(many), snapshot(many.clamp(max=7)))
    assert sentence == "2 of its 10 values changed, the first from 8 to 7."
