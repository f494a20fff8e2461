"""`graphlab diff` on scripts, each run in a process of its own."""

import json

import pytest

from graphlab.cli import main
from graphlab.gradients.diffing import Baseline
from graphlab.gradients.runs import Settings
from graphlab.programs import Script, launcher

TRAIN = """
import argparse, random, numpy, torch
from parts import forward
parser = argparse.ArgumentParser()
parser.add_argument("--width", type=int, required=True)
model = torch.nn.Linear(parser.parse_args().width, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(10**9):
    x = torch.randn(4, model.in_features) * random.random() * numpy.random.rand()
    opt.zero_grad()
    forward(model, x).backward()
    opt.step()
    print("loss at", step)
    torch.save(model.state_dict(), "last.pt")
    torch.save(model.state_dict(), "best.pt")
"""
BROKEN = "def forward(model, x):  # é\n    h = model(x).exp()\n    h += 1\n    return h.mean()\n"
MENDED = BROKEN.replace("h += 1", "h = h + 1")
WIDTH = ("--", "--width", "3")


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def checkout(name, parts, train=TRAIN):
        folder = tmp_path / name
        folder.mkdir()
        for file, text in ("parts.py", parts), ("train.py", train):
            (folder / file).write_text(text, encoding="utf-8-sig", newline="\r\n")
        return f"{name}/train.py"

    return checkout


def diff(*words):
    code = main(["diff", "--json", "out.json", *words])
    with open("out.json", encoding="utf-8") as file:
        return code, json.load(file)


def test_two_checkouts_with_arguments_and_no_seed(checkout, tmp_path, capfd):
    (tmp_path / "best.pt").write_text("hours of training")
    code, report = diff(checkout("la première", BROKEN), checkout("new", MENDED), *WIDTH)
    assert (code, report["verdict"], report["steps"]) == (0, "same", 10)
    (model,) = report["networks"]
    assert {"name": "model", "change": "same", "error": 0.0, "places": []}.items() <= model.items()
    printed = capfd.readouterr().out
    assert printed.startswith("same: ") and "loss at" not in printed
    assert (tmp_path / "best.pt").read_text() == "hours of training"
    files = sorted(path.name for path in tmp_path.rglob("*.*"))
    assert files == ["best.pt", "out.json", "parts.py", "parts.py", "train.py", "train.py"]


def test_an_added_loss_is_reported_with_its_place(checkout, capfd):
    more = MENDED.replace("    return", "    model.weight.sum().backward()\n    return")
    code, report = diff(checkout("old", BROKEN), checkout("new", more), *WIDTH)
    (model,) = report["networks"]
    assert (code, report["verdict"], model["change"]) == (1, "changed", "added")
    assert model["places"][0]["file"].endswith("new/parts.py") and model["places"][0]["line"] == 4
    assert "parts.py:4  model.weight.sum().backward()" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("before", "after", "code", "verdict", "words"),
    [
        (MENDED, BROKEN, 1, "raises", "modified by an inplace operation"),
        (MENDED, "def forward(", 1, "raises", "SyntaxError"),
        (MENDED, "import os; os._exit(7)", 1, "raises", "ended with code 7"),
        (MENDED, "import sys; sys.argv += ['-x']; forward = 0", 1, "raises", "arguments: -x"),
        ("forward = None", MENDED, 2, "no-baseline", "cannot run"),
        (f"import torch; torch.seed()\n{MENDED}", MENDED, 2, "no-baseline", "does not repeat"),
    ],
    ids=["autograd", "syntax", "crash", "arguments", "unforgivable", "unseeded"],
)
def test_verdicts_with_nothing_to_compare(checkout, before, after, code, verdict, words):
    given, report = diff("--steps", "2", checkout("old", before), checkout("new", after), *WIDTH)
    assert (given, report["verdict"], report["networks"]) == (code, verdict, [])
    assert words in report["reason"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["old/train.py", "gone.py"], "Cannot run gone.py: there is no such file"),
        (["--json", "old/train.py", "old/train.py", "old/parts.py"], "would overwrite the script"),
        (["--steps", "0", "old/train.py", "old/train.py"], "at least one step"),
    ],
)
def test_bad_input_is_one_sentence(checkout, capfd, words, message):
    checkout("old", MENDED)
    assert main(["diff", *words]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert message in line


def test_each_checkout_imports_its_own_package_though_one_is_installed(checkout, tmp_path):
    installing = f"import sys; sys.path.insert(0, {str(tmp_path / 'new')!r})" + TRAIN
    old, new = checkout("old", MENDED.replace("exp", "sin"), installing), checkout("new", MENDED)
    assert diff(old, new, "--steps", "1", *WIDTH)[1]["verdict"] == "changed"


def test_an_edit_is_run_from_memory(checkout, tmp_path):
    script = Script(checkout("old", BROKEN), WIDTH[1:])
    parts = tmp_path / "old" / "parts.py"
    baseline, on_disk = Baseline(script), parts.read_bytes()
    assert baseline.diff(script.edited({str(parts): MENDED})).verdict == "same"
    other = baseline.attempt(script.edited({str(parts): BROKEN.replace("+= 1", "*= 2")}))
    assert other.findings[0].culprit.text == "h *= 2" and not baseline.got_past(other)
    assert parts.read_bytes() == on_disk


def test_a_run_that_hangs_is_stopped(checkout):
    script = Script(checkout("old", "while True: pass"))
    assert script.run(Settings(timeout=0.2)).timed_out


def test_where_there_is_no_fork_each_run_starts_afresh(checkout, monkeypatch):
    script = Script(checkout("old", MENDED), WIDTH[1:])
    runs = [script.run(Settings(steps=1))]
    monkeypatch.setattr(launcher, "FORKS", False)
    runs.append(script.run(Settings(steps=1)))
    first, second = (run.parameters[0].steps[0].gradients[0].tolist() for run in runs)
    assert first == second
