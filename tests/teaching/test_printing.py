"""A check calls a step twice, but what the step prints shows once."""

import io
import sys

import pytest
import torch
from torch import nn

from graphlab.exercises import Exercise, exact_step
from graphlab.lessons import Lesson


def build():
    model = nn.Linear(4, 1)
    return {"model": model, "sgd": torch.optim.SGD(model.parameters()), "x": torch.randn(8, 4)}


def reference(model, sgd, x):
    exact_step({sgd: model(x).mean()})


check = Exercise("printing", build, reference, steps=2).check
lesson = Lesson("printing", "", build=build, references={"plain": reference}, measured_steps=2)


def printing(zero=True, again=lambda: None):
    def step(model, sgd, x):
        is_first = model.bias.grad is None
        print("first" if is_first else "second", flush=True)
        if not is_first:
            again()
        if zero:
            sgd.zero_grad()
        model(x).mean().backward()
        sgd.step()

    return step


@pytest.mark.parametrize("judge", [check, lesson.measure], ids=["exercise", "lesson"])
def test_a_later_call_shows_its_output_only_if_it_is_the_first_to_go_wrong(judge, capsys):
    assert judge(printing(again=lambda: sys.stdout.encoding))
    assert capsys.readouterr().out == "first\n"
    for step in (printing(zero=False), printing(again=lambda: 1 / 0)):
        assert not judge(step)
        assert (
            capsys.readouterr().out
            == "first\nCall 2, the first that goes wrong, printed:\nsecond\n"
        )


def test_an_interrupted_call_shows_how_far_it_got(capsys):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check(printing(again=interrupt))
    assert capsys.readouterr().out == "first\nsecond\n"


def test_a_debugger_that_stops_in_the_second_call_can_be_seen(capsys, monkeypatch):
    import pdb

    monkeypatch.setattr(sys, "stdin", io.StringIO("print(6 * 7)\ncontinue\n"))
    assert check(printing(again=lambda: pdb.Pdb(nosigint=True, readrc=False).set_trace()))
    assert "(Pdb) 42" in capsys.readouterr().out
