import os
import shutil
from pathlib import Path

import pytest
from programs import python

import graphlab
from graphlab.cli import main

SAMPLE = Path(__file__).parents[1] / "trace" / "format-1.json"


def test_view_needs_nothing_but_python(tmp_path):
    page = tmp_path / "ma page é.html"
    bare = os.environ | {"PYTHONPATH": str(Path(graphlab.__file__).parents[1])}
    bare["PYTHONIOENCODING"] = "ascii"
    done = python("-S", "-m", "graphlab", "view", SAMPLE, "--html", page, env=bare)
    explanation = f"{graphlab.load(SAMPLE)}\n"
    assert done.returncode == 0, done.stderr
    assert done.stdout == explanation.encode("ascii", "backslashreplace").decode() != explanation
    assert page.as_uri() in done.stderr
    assert "mountExplorer" in page.read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        (["missing.json"], "Cannot read missing.json"),
        (["report.json"], "looks like a report from --json"),
        (["trace.json", "--html", "./trace.json"], "would overwrite the trace"),
        (["trace.json", "--html", "nowhere/page.html"], "Cannot write"),
    ],
)
def test_bad_input_gets_one_sentence(tmp_path, monkeypatch, capsys, arguments, sentence):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLE, "trace.json")
    Path("report.json").write_text('{"findings": [], "warnings": []}')
    assert main(["view", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert sentence in line
    assert Path("trace.json").read_bytes() == SAMPLE.read_bytes()
