"""The one observer of optimizers' calls."""

import itertools

import pytest
import torch
from interrupts import interrupt_at

import graphlab
from graphlab.recorder.intercept import steps


@pytest.mark.parametrize("method", ["step", "zero_grad"])
def test_an_interrupt_anywhere_in_the_call_blinds_nothing_silently(method):
    weight = torch.ones(4, requires_grad=True)
    optimizer, missed = torch.optim.SGD([weight]), 0
    for number in itertools.count():
        with torch.enable_grad(), graphlab.record() as trace:
            getattr(optimizer, method)()  # so that names and lines have been looked up
            was_interrupted = interrupt_at(number, getattr(optimizer, method))
            torch.set_grad_enabled(True)
            x = torch.ones(4)
            loss = (weight * x).sum()
            x.data.add_(1)
            loss.backward()
        if "silent-overwrite" not in [finding.kind for finding in trace.findings]:
            assert "interrupt" in " ".join(trace.notices), number
            missed += 1
        assert torch._C._len_torch_function_stack() == 0
        if not was_interrupted:
            break
    assert number > 10
    assert missed <= 3  # only while graphlab itself takes the mode off or puts it on


def test_watchers_share_one_patch_and_may_leave_in_any_order():
    optimizer, heard = torch.optim.SGD([torch.ones(1)]), []
    module_type = type(torch.autograd.profiler)
    undo_first = steps.watch(lambda call: heard.append("first"))
    undo_second = steps.watch(
        lambda call: heard.append("second"), lambda call: heard.append("zero")
    )
    optimizer.step()
    undo_first()
    optimizer.zero_grad()
    optimizer.step()
    undo_second()
    optimizer.step()
    assert heard == ["first", "second", "zero", "second"]
    assert type(torch.autograd.profiler) is module_type


def test_a_recording_sees_the_steps_under_compare_and_none_of_its_copies():
    def train():
        weight = torch.ones(4, requires_grad=True)
        weight.sum().backward()
        torch.optim.SGD([weight]).step()

    def kinds(trace):
        return [(type(event).__name__, getattr(event, "action", "")) for event in trace.events]

    with graphlab.record() as alone:
        train()
        train()
    with graphlab.record() as compared:
        assert graphlab.compare(train, train)
    assert kinds(compared) == kinds(alone)
