"""A kind is one file: being in the folder makes it known everywhere."""

import sys
from pathlib import Path

import pytest
import torch

import graphlab
from graphlab import rules
from graphlab.api.traces import timeline_of
from graphlab.notebook.magics.arguments import cell_options
from graphlab.view.scene import build_scene

TRIAL = """
from graphlab.rules.shared.rule import Rule
from graphlab.trace.findings import Finding

class Trial(Rule):
    kind = "trial"
    is_warning = True

    def __init__(self):
        self.ends = 0

    def on_end(self, event):
        self.ends += 1
        self.report(Finding(self.kind, None, None, None, None, f"Heard {self.ends} end."))
"""


@pytest.fixture
def trial_rule(tmp_path, monkeypatch):
    (tmp_path / "trial.py").write_text(TRIAL)
    monkeypatch.setattr(rules, "__path__", [*rules.__path__, str(tmp_path)])
    rules.all_rules.cache_clear()
    yield
    rules.all_rules.cache_clear()
    del sys.modules["graphlab.rules.trial"]


def test_a_new_file_is_a_new_kind(trial_rule, tmp_path):
    for _ in range(2):  # each recording has an instance of its own
        with graphlab.record() as trace:
            pass
        assert [warning.headline for warning in trace.warnings] == ["Heard 1 end."]
    assert trace.findings == []
    assert "Warning (trial): Heard 1 end." in str(trace)
    assert cell_options("--expect trial").expected == "trial"
    trace.save(tmp_path / "trace.json")
    (banner,) = build_scene(timeline_of(graphlab.load(tmp_path / "trace.json")))["findings"]
    assert (banner["kind"], banner["silent"]) == ("trial", True)


def test_each_file_is_named_for_its_kind():
    for kind, rule in rules.all_rules().items():
        assert rule.__module__ == f"graphlab.rules.{kind.replace('-', '_')}"


def test_the_rule_in_the_guide_for_contributors_works(tmp_path, monkeypatch):
    guide = (Path(__file__).parents[2] / "docs" / "contributing.md").read_text("utf-8")
    (tmp_path / "empty_step.py").write_text(guide.split("```python\n")[1].split("```")[0])
    monkeypatch.setattr(rules, "__path__", [*rules.__path__, str(tmp_path)])
    monkeypatch.setattr(rules, "all_rules", rules.all_rules.__wrapped__)
    weight = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.1)
    with graphlab.record() as trace:
        for step in range(40):
            optimizer.zero_grad()
            weight.exp().sum().backward()
            if step >= 38:
                optimizer.zero_grad()
            optimizer.step()
    del sys.modules["graphlab.rules.empty_step"]
    (warning,) = (each for each in trace.warnings if each.kind == "empty-step")
    assert (warning.culprit.text, warning.count) == ("optimizer.step()", 2)
