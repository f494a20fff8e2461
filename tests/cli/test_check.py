import dataclasses
import json
import subprocess
import sys

import pytest

from graphlab import lessons
from graphlab.cli.check import run_check
from graphlab.errors import GraphlabError


def variants_in(path):
    (lesson,) = json.loads(path.read_text(), parse_constant=pytest.fail)["lessons"]
    return {variant["name"]: variant for variant in lesson["variants"]}


def test_the_table_and_the_json(tmp_path, capsys):
    path = tmp_path / "verdicts.json"
    assert run_check(["molgan"], "cpu", str(path)) == 0
    (lesson,) = json.loads(path.read_text())["lessons"]
    assert (lesson.keys(), lesson["name"]) == ({"name", "device", "variants"}, "molgan")
    assert lesson["device"] == "cpu"
    variants = variants_in(path)
    assert list(variants) == list(lessons.get("molgan").variants)
    assert variants["detach"] == {
        "name": "detach",
        "verdict": "correct",
        "error": None,
        "gradient_error": pytest.approx({"generator": 0, "value": 0}),
    }
    assert variants["original"]["gradient_error"] is None
    assert "[512, 45]" in variants["original"]["error"]
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    assert all([name, variant["verdict"]] in rows for name, variant in variants.items())


def test_a_planted_nan_fails_the_check_and_the_json_stays_strict(tmp_path, capsys, monkeypatch):
    molgan = lessons.get("molgan")
    fix = molgan["detach"]

    def poisoned(**arguments):
        arguments["real"].fill_(float("nan"))
        fix.step(**arguments)

    monkeypatch.setattr(molgan, "variants", {"detach": dataclasses.replace(fix, step=poisoned)})
    assert run_check(["molgan"], "cpu", str(tmp_path / "out.json")) == 1
    assert "the lesson teaches correct" in capsys.readouterr().out
    assert variants_in(tmp_path / "out.json")["detach"]["gradient_error"]["value"] is None


def test_a_skipped_variant_gives_its_reason_and_does_not_fail(tmp_path, monkeypatch):
    rae = lessons.get("rae")
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(rae, "variants", {"flag_after_crash": rae["flag_after_crash"]})
    assert run_check(["rae"], "cpu", str(tmp_path / "out.json")) == 0
    skipped = variants_in(tmp_path / "out.json")["flag_after_crash"]
    assert skipped["verdict"] == "skipped"
    assert "C++ compiler" in skipped["error"]


@pytest.mark.parametrize(
    ("names", "device", "message"),
    [(["molgan", "dcgan"], None, "no lesson 'dcgan'"), ([], "cuda:99", "not available")],
)
def test_bad_input_is_refused_before_anything_runs(names, device, message, capsys):
    with pytest.raises(GraphlabError, match=message):
        run_check(names, device, None)
    assert capsys.readouterr().out == ""


def test_only_torch_is_needed():
    program = """
import sys
for name in ("numpy", "IPython", "ipywidgets", "matplotlib", "anywidget", "pygraphviz"):
    sys.modules[name] = None
import graphlab.exercises
from graphlab.cli.check import run_check
sys.exit(run_check(["bigan"], "cpu", None))
"""
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
