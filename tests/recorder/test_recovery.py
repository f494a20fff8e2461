"""A Ctrl-C that the program catches never blinds the recorder silently, nor changes the program."""

import itertools
from functools import partial

import pytest
import torch
from interrupts import interrupt_at
from torch._C._dynamo.eval_frame import get_eval_frame_callback

import graphlab
from graphlab.recorder.intercept.recovery import INTERRUPTED
from graphlab.recorder.source import frames
from graphlab.recorder.torch_internals import autograd


class Double(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, grad: grad * 2)


def overwrite_silently(weight):
    x = torch.ones(4)
    loss = (weight * x).sum()
    x.data.add_(1)
    loss.backward()


compiled = torch.compile(lambda x: x.sin(), backend="eager")
# Each prepares its call, and every so-manyth function inside that call is interrupted.
CALLS = {
    "backward": (lambda w: w.sum().backward, 1),
    "grad": (lambda w: partial(torch.autograd.grad, w.sum(), w), 3),
    "functional": (lambda w: partial(torch.nn.functional.relu, w), 7),
    "write": (lambda w: w.exp().data.zero_, 7),
    "custom Function": (lambda w: partial(Double.apply, w), 11),
    "compiled call": (lambda w: partial(compiled, w), 1),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_interrupt_anywhere(name):
    prepare, stride = CALLS[name]
    weight, missed = torch.ones(4, requires_grad=True), 0
    prepare(weight)()
    for number in itertools.count(0, stride):
        with graphlab.record() as trace:
            prepare(weight)()  # so that names and lines have been looked up
            was_interrupted = interrupt_at(number, prepare(weight))
            torch.set_grad_enabled(True)
            torch._C._dynamo.eval_frame.set_eval_frame(None)  # torch's own race
            overwrite_silently(weight)
            at_once = len(trace.findings)
            overwrite_silently(weight)
        assert trace.notices in ([], [INTERRUPTED]), number
        assert at_once or trace.notices, number
        assert [each.kind for each in trace.findings] == ["silent-overwrite"], number
        assert (autograd.mode_count(), frames.backward_calls) == (0, []), number
        missed += not at_once
        if not was_interrupted:
            break
    assert number > 10 and trace.notices == []
    assert missed <= 3  # as the mode is on its way back onto the stack


@pytest.mark.parametrize("part", ["backward", "step"])
def test_an_interrupt_anywhere_in_a_loop_that_is_only_counted(part):
    def iteration(number=None):
        optimizer.zero_grad()
        calls = {"backward": weight.sum().backward, "step": optimizer.step}
        return sum(interrupt_at(number if name == part else None, calls[name]) for name in calls)

    for number in itertools.count():
        weight = torch.ones(4, requires_grad=True)
        optimizer = torch.optim.SGD([weight], 0.1)
        with graphlab.record() as trace:
            was_interrupted = any(map(iteration, [*[None] * 30, number]))
            torch.set_grad_enabled(True)
            overwrite_silently(weight)
            overwrite_silently(weight)
        assert trace.notices in ([], [INTERRUPTED]), number
        assert [each.kind for each in trace.findings] == ["silent-overwrite"], number
        assert (autograd.mode_count(), frames.backward_calls) == (0, []), number
        if not was_interrupted:
            break
    assert number > 10 and trace.notices == []


def test_an_interrupt_as_a_compiled_call_ends_leaves_dynamo_off(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("graphlab.recorder.compiled.compiled_calls.CompiledCalls.finish", interrupt)
    with graphlab.record(), pytest.raises(KeyboardInterrupt):
        compiled(torch.ones(4))
    assert get_eval_frame_callback() is None


def test_an_interrupted_backward_is_blamed_for_what_it_freed(run):
    run("""
        def interrupt(grad):
            raise KeyboardInterrupt
        w = torch.ones(2, requires_grad=True)
        loss = w.exp().sum()  # saved
        handle = w.register_hook(interrupt)
        try:
            loss.backward()  # culprit
        except KeyboardInterrupt:
            handle.remove()
        loss.backward()  # failed
    """).finding("graph-freed")
