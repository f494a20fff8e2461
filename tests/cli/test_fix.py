import json
import os
import signal
import stat
import subprocess
import sys

import psutil
import pytest
from programs import PRELUDE

from graphlab.cli import main
from graphlab.errors import GraphlabError
from graphlab.patches.files import Files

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


@pytest.fixture
def project(tmp_path, monkeypatch):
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
    assert model.read_bytes() == saved(MODEL.replace("gate *= 2", "gate = gate * 2"))
    assert stat.S_IMODE(model.stat().st_mode) == mode
    assert (project / "train.py").read_text() == TRAIN


def test_a_patch_that_does_not_exist_changes_nothing(project, capsys):
    (project / "model.py").write_text(MODEL, encoding="utf-8")
    assert main(["fix", "--apply", "2", "train.py", "--rows", "3"]) == 2
    assert "no patch 2" in capsys.readouterr().err
    assert (project / "model.py").read_text("utf-8") == MODEL


def test_a_file_that_changed_meanwhile_is_not_overwritten(tmp_path):
    path, files = tmp_path / "train.py", Files()
    path.write_text("a = 1\n")
    files.read(str(path))
    path.write_text("a = 2\n")
    with pytest.raises(GraphlabError, match="changed while graphlab ran"):
        files.write({str(path): "a = 3\n"})
    assert path.read_text() == "a = 2\n"


@pytest.mark.parametrize(
    ("program", "code", "said"),
    [
        ("nn.Linear(2, 1)(torch.ones(2)).backward()", 0, "nothing to fix"),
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


@pytest.mark.parametrize("arguments", [["missing.py"], ["--apply", "0", "train.py"]])
def test_bad_arguments_are_refused_before_anything_runs(project, capsys, arguments):
    assert main(["fix", *arguments]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs a FIFO and SIGINT")
def test_ctrl_c_leaves_nothing_behind(tmp_path):
    """Only the patched program gets as far as the FIFO, and there it hangs."""
    scratch, fifo, script = tmp_path / "scratch", tmp_path / "fifo", tmp_path / "train.py"
    scratch.mkdir()
    os.mkfifo(fifo)
    source = f"""{PRELUDE}
h = torch.ones(2, requires_grad=True).exp()
h += 1
h.sum().backward()
open({str(fifo)!r}, "w").close()
import time; time.sleep(600)
"""
    script.write_text(source)
    command = [sys.executable, "-m", "graphlab", "fix", "--apply", "1", str(script)]
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        fifo.read_text()
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == 130 and "Traceback" not in errors
    assert children and not psutil.wait_procs(children, timeout=120)[1]
    assert [each.name for each in scratch.iterdir() if "torchinductor" not in each.name] == []
    assert script.read_text() == source
