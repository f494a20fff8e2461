"""An output is saved with its notebook, hidden parts and all."""

import json

import pytest
from made_up_keys import made_up, shows

KEY = made_up("Weights & Biases")
CELL = f"""
import torch
password = "hunter2"
y = torch.ones(2, requires_grad=True).exp()
y *= 2
y.sum().backward()  # {KEY}
"""


@pytest.fixture
def outputs(empty_notebook, monkeypatch):
    shown = []
    shell = empty_notebook.shell
    shell.run_line_magic("colors", "neutral")
    monkeypatch.setattr(shell.display_pub, "publish", lambda data, *_, **__: shown.append(data))
    monkeypatch.setattr(shell, "_showtraceback", lambda _, __, lines: shown.append(lines))
    return shown


def is_masked(outputs):
    text = json.dumps(outputs)
    return "redacted" in text and not shows(KEY, text) and "hunter2" not in text


@pytest.mark.parametrize("options", ["", "--expect modified-in-place"])
def test_the_traceback_and_the_explorer_are_masked(empty_notebook, outputs, options):
    empty_notebook.run(f"%%graphlab {options}{CELL}")
    traceback, explorer = outputs
    assert is_masked(traceback) and is_masked(explorer)
    assert "\\u001b[" in json.dumps(traceback)


def test_patches_are_masked_but_the_new_cell_is_not(empty_notebook, outputs):
    empty_notebook.run(CELL)
    outputs.clear()
    empty_notebook.run("%graphlab fix")
    assert is_masked(outputs) and '"code":null' in outputs[-1]["text/html"]
    cell = empty_notebook.new_cell(1)
    assert KEY in cell and "hunter2" in cell and "redacted" not in cell


def test_a_refused_call_is_shown_under_the_patches_and_masked(empty_notebook, outputs):
    empty_notebook.run(f"{CELL}import subprocess; subprocess.run(['upload', '{KEY}'])")
    outputs.clear()
    empty_notebook.run("%graphlab fix")
    assert is_masked(outputs) and "may not start the program" in outputs[-1]["text/html"]
