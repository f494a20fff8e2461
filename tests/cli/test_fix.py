import json
import stat

import pytest
from confinement_support import state_of

from graphlab.cli import main

MODEL = """\
from torch import nn


class Gate(nn.Module):  # a façade
\tdef __init__(self):
\t\tsuper().__init__()
\t\tself.fc = nn.Linear(2, 2)

\tdef forward(self, x):
\t\tgate = self.fc(x).sigmoid()
\t\tgate *= 2  # déjà vu
\t\treturn gate
"""
TRAIN = """\
import sys, torch
from model import Gate
assert sys.argv[1:] == ["--rows", "3"], sys.argv
Gate()(torch.ones(3, 2)).sum().backward()
"""
GO_BLIND = "from graphlab.recorder.observe import operations as o; o.Operations.after = None"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "train.py").write_text(TRAIN)
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize(
    ("header", "encoding", "line_end"),
    [("", "utf-8-sig", "\r\n"), ("# coding: latin-1\n", "latin-1", "\n")],
)
def test_only_apply_writes_and_only_the_patched_line(project, capsys, header, encoding, line_end):
    def saved(text):
        return (header + text).replace("\n", line_end).encode(encoding)

    model = project / "model.py"
    model.write_bytes(saved(MODEL))
    model.chmod(0o755)
    mode = stat.S_IMODE(model.stat().st_mode)
    assert main(["fix", "--json", "fix.json", "train.py", "--rows", "3"]) == 0
    out, err = capsys.readouterr()
    assert "will run several times" in err.splitlines()[0] and "Trying edit 1" in err
    assert "1. Make the write out of place" in out and "same gradient" in out
    assert "+\t\tgate = gate * 2  # déjà vu\n" in out
    assert model.read_bytes() == saved(MODEL)
    (patch,) = json.loads((project / "fix.json").read_text("utf-8"))["patches"]
    assert patch["diff"] in out and patch["measured"]["verdict"] == "same"

    assert main(["fix", "--apply", "1", "train.py", "--rows", "3"]) == 0
    assert "Running" not in capsys.readouterr().err
    assert model.read_bytes() == saved(MODEL.replace("gate *= 2", "gate = gate * 2"))
    assert stat.S_IMODE(model.stat().st_mode) == mode
    assert (project / "train.py").read_text() == TRAIN


def test_a_patch_that_does_not_exist_changes_nothing(project, capsys):
    (project / "model.py").write_text(MODEL, encoding="utf-8")
    assert main(["fix", "--apply", "2", "train.py", "--rows", "3"]) == 2
    assert "no patch 2" in capsys.readouterr().err
    assert (project / "model.py").read_text("utf-8") == MODEL


def test_a_file_that_changes_during_the_search_is_not_overwritten(project, capsys, monkeypatch):
    model, edited = project / "model.py", f"{MODEL}# a later thought\n"
    model.write_text(MODEL, encoding="utf-8")
    say = lambda news: "Trying" in news and model.write_text(edited, encoding="utf-8")  # noqa: E731
    monkeypatch.setattr("graphlab.cli.fix._say", say)
    assert main(["fix", "--apply", "1", "train.py", "--rows", "3"]) == 2
    assert "model.py changed since" in capsys.readouterr().err
    assert model.read_text("utf-8") == edited


@pytest.mark.parametrize("changed", ["model.py", "train.py"])
def test_a_listed_patch_is_not_written_once_a_file_has_changed(project, capsys, changed):
    (project / "model.py").write_text(MODEL, encoding="utf-8")
    assert main(["fix", "train.py", "--rows", "3"]) == 0
    with (project / changed).open("a") as file:
        file.write("# a later thought\n")
    before = state_of(project)
    assert main(["fix", "--apply", "1", "train.py", "--rows", "3"]) == 2
    assert f"{changed} changed since" in capsys.readouterr().err and state_of(project) == before
    assert main(["fix", "train.py", "--rows", "3"]) == 0
    assert main(["fix", "--apply", "1", str(project / "train.py")]) == 0
    assert "gate = gate * 2" in (project / "model.py").read_text("utf-8")


def test_a_listing_does_not_outlast_a_later_search_that_found_nothing(write_program):
    fault = "h = torch.ones(2, requires_grad=True).exp()\nif sys.argv[1:]:\n    h += 1"
    script = write_program(f"\nimport sys\n{fault}\nh.sum().backward()\n")
    before = script.read_bytes()
    for words in ([script, "--broken"], [script], ["--apply", 1, script]):
        assert main(["fix", *map(str, words)]) == 0
    assert script.read_bytes() == before


def test_a_module_is_mended_and_compared(project, capsys):
    for checkout in ("old", "new"):
        (package := project / checkout / "lab").mkdir(parents=True)
        (package / "model.py").write_text(MODEL, encoding="utf-8")
        (package / "train.py").write_text(TRAIN.replace("from model", "from .model"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("new")
        assert main(["fix", "--apply", "1", "-m", "lab.train", "--rows", "3"]) == 0
    assert "gate = gate * 2" in (project / "new/lab/model.py").read_text("utf-8")
    for words in (
        "lab.train old new",
        "old.lab.train new.lab.train",
        "old.lab.train -m new.lab.train",
    ):
        assert main(["diff", "-m", *words.split(), "--", "--rows", "3"]) == 0
    assert main(["diff", "-m", "lab.train", "new", "old", "--", "--rows", "3"]) == 1


LATE_FAULT = """
w = torch.ones(1, requires_grad=True)
opt = torch.optim.SGD([w])
for step in range(40):
    y = w.exp()
    if step > 30:
        y += 1
    opt.zero_grad()
    y.backward()
    opt.step()
"""


def test_it_says_how_far_it_looked_and_can_look_further(write_program, capsys):
    script = str(write_program(LATE_FAULT))
    assert main(["fix", "--steps", "12", script]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "in the first 12 steps" in printed and "nothing to fix" not in printed
    assert main(["fix", "--steps", "100", script]) == 0
    assert "y = y + 1" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("program", "code", "said"),
    [
        ("nn.Linear(2, 1)(torch.ones(2)).backward()", 0, "1 backward call, so there is nothing"),
        ("nn.Linear(2, 1)(torch.ones(2))", 1, "saw no backward call"),
        (f"{GO_BLIND}\nnn.Linear(2, 1)(torch.ones(2)).backward()", 1, "cannot tell"),
        (
            "__import__('os').system('uname')\nnn.Linear(2, 1)(torch.ones(2)).backward()",
            0,
            "1 backward call. The program starts other processes",
        ),
        ("nn.Linear(2, 1)(torch.ones(3))", 1, "not in autograd"),
        ("torch.ones(1).backward()", 1, "has no patch for this"),
        (
            "h = torch.ones(2, requires_grad=True).exp()\nh += 1\nh.sum().backward()\n1 / 0",
            1,
            "Make the write out of place. It raises ZeroDivisionError",
        ),
    ],
)
def test_it_says_why_there_is_no_patch(write_program, capsys, program, code, said):
    assert main(["fix", str(write_program(f"\n{program}\n"))]) == code
    assert said in capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["missing.py"],
        ["-m", "missing"],
        ["--apply", "0", "train.py"],
        ["--steps", "0", "train.py"],
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(project, capsys, arguments):
    assert main(["fix", *arguments]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
