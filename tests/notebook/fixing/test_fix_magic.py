"""`%graphlab fix` in a shell of this process."""

import random

import pytest
import torch

from graphlab.predictions import Question

SETUP = """
import torch
from torch import nn
torch.manual_seed(1)
actor = nn.Linear(3, 2)
critic = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))
opt_a = torch.optim.Adam(actor.parameters(), lr=0.01)
opt_c = torch.optim.Adam(critic.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.ExponentialLR(opt_c, 0.5)
history = []
"""
FAILING = """
%xmode Plain
for step in range(3):
    actions = actor(torch.randn(8, 3))
    loss_c = critic(actions.detach()).square().mean()
    loss_a = -critic(actions).tanh().mean()
    history.append(loss_c.item())
    print("<training>")
    opt_c.zero_grad()
    loss_c.backward()
    opt_c.step()
    schedule.step()
    opt_a.zero_grad()
    loss_a.backward()
    opt_a.step()
"""
FIX = "%graphlab fix"


@pytest.fixture
def notebook(empty_notebook):
    empty_notebook.run(SETUP)
    return empty_notebook


def state(names):
    parts = [names[name].state_dict() for name in ("actor", "critic", "opt_a", "opt_c", "schedule")]
    weights = [*names["actor"].parameters(), *names["critic"].parameters()]
    with torch._tensor_str.printoptions(precision=10):
        return (
            repr([parts, [(each.grad, each._version) for each in weights], names["history"]]),
            [id(names[name]) for name in ("critic", "opt_c", "loss_a", "actions")],
            torch.get_rng_state().tolist(),
            random.getstate(),
        )


def test_patches_are_found_and_the_notebook_is_as_it_was(notebook):
    assert isinstance(notebook.run(FAILING)[0], RuntimeError)
    before = state(notebook.names)
    error, shown = notebook.run(FIX)
    assert error is None and state(notebook.names) == before
    assert "simultaneous" in shown and "alternating" in shown and "In[3]" in shown
    assert "<training>\n<training>" not in shown

    patched = notebook.new_cell(1)
    assert patched.startswith("%xmode Plain\nfor step in range(3):")
    assert notebook.run(f"%%graphlab trace\n{patched}")[0] is None
    assert notebook.names["trace"].findings == [] and len(notebook.names["history"]) == 4
    assert "no patch 9" in notebook.refusal(f"{FIX} --apply 9")


def test_a_silent_fault_of_a_recorded_cell(notebook):
    cell = """
    %%graphlab --expect silent-overwrite
    x = torch.ones(4, 3)
    loss = actor(x).sum()
    x.data.add_(1)
    loss.backward()
    """
    assert notebook.run(cell)[0] is notebook.run(FIX)[0] is None
    patched = notebook.new_cell(1)
    assert patched.startswith("%%graphlab\n")
    notebook.run("actor.zero_grad()", patched)
    assert notebook.names["actor"].weight.grad.unique().tolist() == [4]


def test_a_patched_prediction_does_not_ask_its_question_again(notebook):
    notebook.names["asked"] = Question("asked", "Well?", {"A": "a", "B": "b"}, "So.", "A")
    cell = """
    %%graphlab_predict asked
    %%graphlab --expect modified-in-place
    y = actor(torch.ones(4, 3)).exp()
    y += 1
    y.sum().backward()
    """
    assert notebook.run(cell)[0] is notebook.run(FIX)[0] is None
    assert notebook.new_cell(1).startswith("%%graphlab\ny = ")


def test_a_diff_starts_both_cells_from_the_present_state_and_trains_only_once(notebook):
    notebook.run(f"%%graphlab old{FAILING}", "1 / 0", "%reload_ext graphlab")
    assert notebook.run(f"{FIX} old --apply 1")[0] is None
    patched = notebook.shell.rl_next_input
    assert patched.startswith("%%graphlab --diff old\n")
    error, shown = notebook.run(patched)
    assert error is None and "\nsame: every network" in shown
    assert shown.count("<training>") == 3 and len(notebook.names["history"]) == 4


def test_the_replays_stay_out_of_a_recording_across_cells(notebook):
    notebook.run("%graphlab on trace", FAILING)
    trace = notebook.names["trace"]
    assert notebook.run(FIX)[0] is None
    assert trace.backward_count == 2
    assert notebook.run(notebook.new_cell(1), "%graphlab off")[0] is None
    assert notebook.names["trace"] is trace and trace.backward_count == 8
    assert [each.kind for each in trace.findings] == ["modified-in-place"]


@pytest.mark.parametrize(
    "cells",
    [
        ["1 / 0", FIX],
        pytest.param([FAILING, FIX], marks=pytest.mark.sweep),
        ["stop = False", f"if stop: raise KeyboardInterrupt{FAILING}", "stop = True", FIX],
        ["%%graphlab old\npass", "%%graphlab --diff old\npass"],
    ],
    ids=["refused", "patched", "interrupted", "diff"],
)
def test_a_recording_across_cells_still_knows_the_forward_after_a_replay(notebook, cells):
    notebook.run("%graphlab on trace", "kept = torch.ones(2, requires_grad=True).exp()", *cells)
    notebook.run("kept += 1", "kept.sum().backward()", "%graphlab off")
    finding = notebook.names["trace"].findings[0]
    assert (str(finding.saved), finding.culprit.text) == ("In[4]:1", "kept += 1")


def test_the_extension_may_be_loaded_after_the_failure(notebook):
    notebook.run("%unload_ext graphlab", FAILING, "%load_ext graphlab")
    assert "simultaneous" in notebook.run(FIX)[1]


def test_a_graph_from_an_earlier_cell_is_not_used_up(notebook):
    failing = "h = kept.exp()\nh += 1\nh.sum().backward()"
    reason = notebook.refusal("kept = actor(torch.ones(3)).tanh()", failing, FIX)
    assert "In[4] cannot be replayed faithfully" in reason and "graph behind kept" in reason
    assert notebook.run("kept.sum().backward()")[0] is None


def test_an_iterator_is_not_used_up(notebook):
    failing = FAILING.replace("torch.randn(8, 3)", "next(batches)")
    making = "batches = (each for each in torch.ones(9, 8, 3))"
    assert "uses batches" in notebook.refusal(making, failing, FIX)
    assert len(list(notebook.names["batches"])) == 8
    assert "simultaneous" in notebook.run(making + failing, FIX)[1]


def test_a_fault_that_does_not_come_back(notebook):
    once = "h = actor(torch.ones(3)).exp()\nif not history: history.append(1); h += 1"
    assert "present state it runs" in notebook.refusal(f"{once}\nh.sum().backward()", FIX)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ([FIX], "No cell has failed"),
        (["1 / 0", FIX], "In[3] raised ZeroDivisionError"),
        (["x = actor.bias.exp(); x += 1; x.sum().backward(); await x", FIX], "not plain Python"),
        ([f"{FIX} right now"], "The form is"),
        ([f"{FIX} --apply"], "The form is"),
        ([f"{FIX} now"], "No cell has run under the name now"),
        (["%%graphlab --diff old\npass"], "No cell has run under the name old"),
        (["%%graphlab --diff\npass"], "--diff takes the NAME"),
        (["%%graphlab --diff old old\npass"], "needs another name"),
        (["%%graphlab old\n1 / 0", f"{FIX} old"], "In[3] raised ZeroDivisionError"),
        (["%%graphlab --unconfined\npass"], "goes with --diff"),
        ([f"{FIX} --apply 1"], "No cell has failed"),
    ],
)
def test_what_cannot_be_fixed_is_said_in_a_sentence(notebook, cells, words):
    assert words in notebook.refusal(*cells)
