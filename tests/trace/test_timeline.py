"""A trace stays small however long the run."""

import gc

import pytest
import torch
from torch import nn

import graphlab
from graphlab.trace import timeline
from graphlab.trace.events import Backward


def train(steps, faulty_step=None, each_step=lambda step: None, retain=False):
    cell = nn.RNNCell(2, 2)
    optimizer = torch.optim.SGD(cell.parameters(), 0.01)
    hidden, average = torch.zeros(1, 2), 0
    for step in range(steps):
        x = torch.randn(1, 2)
        hidden = cell(x, hidden.detach())
        loss = nn.MSELoss()(hidden, x)
        if step == faulty_step:
            x.data.add_(1)
        optimizer.zero_grad()
        loss.backward(retain_graph=retain)
        optimizer.step()
        average = 0.9 * average + loss.detach()
        each_step(step)


@pytest.mark.parametrize("retain", [False, True])  # a retained round is always copied in full
def test_an_early_finding_keeps_its_window_and_the_rest_is_counted(retain):
    with graphlab.record() as trace:
        train(900, faulty_step=700, retain=retain)
    (finding,) = trace.findings
    times = {event.time for event in trace.events}
    assert {beat.time for beat in finding.story} <= times
    backwards = sum(isinstance(event, Backward) for event in trace.events)
    assert timeline.RECENT_BACKWARDS + retain <= backwards <= timeline.RECENT_BACKWARDS + 5
    assert trace.backward_count == 900
    assert trace.dropped + len(trace.events) == trace.event_count


@pytest.mark.parametrize("retain", [False, True])
def test_the_number_of_live_objects_stops_growing(retain):
    counts = []

    def count(step):
        if step in (699, 1699):
            gc.collect()
            counts.append(len(gc.get_objects()))

    with graphlab.record():
        train(1700, each_step=count, retain=retain)
    assert counts[1] - counts[0] < 200


def test_a_run_with_no_backward_is_bounded_too(monkeypatch):
    monkeypatch.setattr(timeline, "RECENT_SIZE", 100)
    w = torch.ones(1, requires_grad=True)
    with graphlab.record() as trace:
        for _ in range(500):
            w.exp()
    assert (len(trace.events), trace.dropped) == (50, 450)


def test_the_error_that_ends_the_run_comes_first(run):
    outcome = run("""
        w = torch.ones(1, requires_grad=True)
        loss = w * w; w.data.add_(1); loss.backward()
        try:
            w += 1
        except RuntimeError:
            pass
        w.detach().backward()
    """)
    kinds = [finding.kind for finding in outcome.trace.findings]
    assert kinds == ["no-grad-path", "leaf-in-place", "silent-overwrite"]


def test_a_deep_graph_needs_no_recursion(tmp_path):
    with pytest.raises(RuntimeError), graphlab.record() as trace:
        first = y = torch.ones(1, requires_grad=True).exp()
        for _ in range(20_000):
            y = y + 1
        first.add_(1)
        y.backward()
    trace.save(tmp_path / "deep.json")
    assert len(graphlab.load(tmp_path / "deep.json").events[-1].nodes) == 20_002
