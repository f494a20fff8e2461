"""Starting, stopping, and faults of the recorder's own."""

import sys
import threading
import warnings

import pytest
import torch
from torch import nn

import graphlab
from graphlab.api.recording import Recording
from graphlab.recorder.state import nodes
from graphlab.recorder.torch_internals import autograd, compiler


def torch_state():
    return (
        autograd.mode_count(),
        vars(autograd.APPLY_OWNER).get("apply"),
        getattr(torch.autograd, autograd.ENGINE_ENTRY),
        getattr(compiler.compiler_frontend(), compiler.COMPILE_SWITCH),
        torch.utils.weakref,
        torch.UntypedStorage.resize_,
        type(torch.overrides),
        type(torch.autograd.profiler),
        threading.Thread.start,
    )


def interrupt(*_):
    raise KeyboardInterrupt


def in_hook():
    y = torch.ones(2, requires_grad=True) * 2
    y.register_hook(interrupt)
    y.sum().backward()


def in_step():
    torch.optim.SGD([nn.Parameter(torch.ones(1))], 0.1).step(interrupt)


def in_compiled_call():
    torch.compile(lambda: torch.compiler.disable(interrupt)(), backend="eager")()


@pytest.mark.parametrize("program", [interrupt, in_hook, in_step, in_compiled_call])
def test_an_interrupt_leaves_nothing_behind(program):
    before = torch_state()
    with pytest.raises(KeyboardInterrupt), graphlab.record():
        assert torch_state() != before
        program()
    assert torch_state() == before


def test_recording_goes_on_after_a_step_that_raises():
    weight = nn.Parameter(torch.ones(2))
    weight.grad = torch.ones(2).to_sparse()
    with graphlab.record() as trace:
        with pytest.raises(RuntimeError, match="sparse"):
            torch.optim.Adam([weight]).step()
        weight.exp()
    assert trace.events[-1].action == "exp"


def test_nesting_is_refused_and_the_outer_block_goes_on():
    with graphlab.record() as trace:
        with pytest.raises(graphlab.GraphlabError, match="cannot be nested"), graphlab.record():
            pass
        torch.ones(1, requires_grad=True).exp()
    assert [event.action for event in trace.events] == ["exp"]


def test_a_block_may_open_under_a_longer_recording():
    w = torch.ones(1, requires_grad=True)
    with Recording() as outer:
        w.sin()
        with graphlab.record() as inner:
            w.cos()
        w.tan()
    assert [event.action for event in inner.events] == ["cos"]
    assert [event.action for event in outer.events] == ["sin", "cos", "tan"]


def test_one_recording_remembers_what_an_earlier_one_saw():
    w, x = torch.ones(1, requires_grad=True), torch.ones(1)
    with graphlab.record():
        loss = w * x
    with graphlab.record():
        x += 1
    with pytest.raises(RuntimeError), graphlab.record() as trace:
        loss.backward()
    (finding,) = trace.findings
    assert (finding.saved.text, finding.culprit.text) == ("loss = w * x", "x += 1")


def test_other_errors_pass_through_untouched():
    with pytest.raises(RuntimeError, match="size of tensor") as caught, graphlab.record() as trace:
        torch.ones(2) + torch.ones(3)
    assert not hasattr(caught.value, "__notes__")
    assert trace.findings == []
    assert len(caught.traceback) == 1


def test_an_autograd_error_gains_the_explanation(capsys):
    with pytest.raises(RuntimeError, match=r"^a leaf Variable") as caught, graphlab.record():
        weight = torch.ones(2, requires_grad=True)
        weight += 1
    said = caught.value.__notes__[0] if sys.version_info >= (3, 11) else capsys.readouterr().err
    assert "weight [2] is a leaf" in said


@pytest.mark.parametrize("warnings_are", ["always", "error"])
def test_a_fault_in_graphlab_warns_once_and_stands_aside(monkeypatch, capsys, warnings_are):
    monkeypatch.setattr(nodes.Graph, "capture", lambda *_: 1 / 0)
    w, before = torch.ones(2, requires_grad=True), torch_state()
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter(warnings_are, graphlab.GraphlabWarning)
        with pytest.raises(RuntimeError, match="second time"), graphlab.record() as trace:
            loss = (w * w).sum()
            loss.backward()
            loss.backward()
    said = [str(each.message) for each in warned] + capsys.readouterr().err.splitlines()
    assert len(said) == 1 and "ZeroDivisionError" in said[0]
    assert trace.notices == said
    assert w.grad.tolist() == [2, 2]
    assert torch_state() == before
