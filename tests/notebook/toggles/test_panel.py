"""The toggles, driven through their widgets with no browser."""

import dataclasses
import json
from html import escape

import pytest

for package in ("anywidget", "ipywidgets", "matplotlib", "pygraphviz"):
    pytest.importorskip(package)

from graphlab import lessons  # noqa: E402
from graphlab.notebook.toggles.panel import LessonPanel  # noqa: E402
from graphlab.notebook.toggles.verdicts import Verdicts  # noqa: E402


def panel_of(name, **changes):
    lesson = lessons.get(name)
    lesson = dataclasses.replace(lesson, **{"variants": dict(lesson.variants), **changes})
    return LessonPanel(lesson, Verdicts(lesson, {}))


def with_variant(name, step, title="Planted", taught="correct"):
    variants = dict(lessons.get(name).variants)
    variants["planted"] = lessons.Variant("planted", step, title, "", taught)
    return panel_of(name, variants=variants)


def findings(column):
    return json.loads(column.explorer.children[-1].scene)["findings"]


def test_it_opens_on_the_original_with_its_error_and_explorer():
    panel = panel_of("molgan")
    first, second = panel.columns
    assert 'data-verdict="raises"' in first.outcome.value
    assert "modified by an inplace operation" in first.outcome.value
    assert "generator.nodes.weight" in str(findings(first))
    assert panel.errors.value == second.outcome.value == ""


def test_a_choice_shows_its_diff_verdict_plot_and_own_trace():
    panel = panel_of("molgan")
    panel.choice.value = "both_backwards"
    column = panel.columns[0]
    assert 'data-verdict="wrong-gradient"' in column.outcome.value
    assert "points the wrong way" in column.outcome.value
    assert "<ins>+ " in column.outcome.value and "<del>- " in column.outcome.value
    assert "generator 20, value 0.045" in panel.errors.value
    assert [each["kind"] for each in findings(column)] == ["gradient-leak"]
    assert "only the measurement" not in column.explorer.children[0].value


def test_a_wrong_gradient_with_no_finding_or_warning_is_left_to_the_measurement():
    panel = panel_of("ganimator")
    panel.choice.value = "all_backwards"
    assert findings(panel.columns[0]) == []
    assert "only the measurement" in panel.columns[0].explorer.children[0].value


def test_two_variants_stand_side_by_side_until_one_is_dismissed():
    panel = panel_of("bigan")
    panel.choice.value, panel.beside.value = "second_forward", "backward_inputs"
    first, second = panel.columns
    assert "for alternating updates" in first.outcome.value
    assert "for simultaneous updates" in second.outcome.value
    assert "Aim each backward" in panel.errors.value and "Detach, step" in panel.errors.value
    panel.beside.value = ""
    assert second.explorer.children == () and "Aim each backward" not in panel.errors.value


def test_the_verdict_is_measured_and_not_the_taught_one():
    panel = with_variant("molgan", lessons.get("molgan")["both_backwards"].step, taught="correct")
    panel.choice.value = "planted"
    assert 'data-verdict="wrong-gradient"' in panel.columns[0].outcome.value
    assert "the lesson expects correct" in panel.columns[0].outcome.value


def test_text_stays_text():
    def step():
        raise ValueError("<img src=x>")

    panel = with_variant("molgan", step, title="<img src=y>")
    panel.choice.value = "planted"
    panel.train.click()
    for html in (panel.columns[0].outcome.value, panel.table.value, panel.curves.value):
        assert "<img" not in html
        assert escape("<img src=x>") in html and escape("<img src=y>") in html


def test_train_plots_both_curves_and_reports_progress():
    panel = panel_of("molgan", training_steps=40)
    panel.choice.value, panel.beside.value = "detach", "both_backwards"
    fractions = []
    panel.training.progress.bar.observe(lambda change: fractions.append(change.new), "value")
    panel.train.click()
    assert "zero in between: reward 1," in panel.curves.value
    assert "both steps: reward 0," in panel.curves.value
    assert 0.5 in fractions and fractions[-1] == 1
    assert panel.training.progress.widget.layout.visibility == "hidden"
    panel.choice.value = "clone"
    assert panel.curves.value == ""


def test_training_a_variant_that_raises_says_so():
    panel = panel_of("molgan")
    panel.train.click()
    assert "stopped after 0 steps. RuntimeError" in panel.curves.value
    assert "<img" not in panel.curves.value


@pytest.mark.parametrize(
    ("error", "shown"),
    [(OSError("disk <full>"), "disk &lt;full&gt;"), (KeyboardInterrupt, "Inter")],
)
def test_an_error_in_a_callback_is_visible_and_leaves_no_old_verdict(monkeypatch, error, shown):
    def fail(*arguments, **options):
        raise error

    panel = panel_of("molgan")
    with monkeypatch.context() as patch:
        patch.setattr(lessons.Lesson, "measure", fail)
        panel.choice.value = "detach"
    assert shown in panel.choosing.fault.value
    assert panel.columns[0].outcome.value == ""
    panel.choice.value = "backward_inputs"
    assert panel.choosing.fault.value == ""
    assert 'data-verdict="correct"' in panel.columns[0].outcome.value


def test_a_replaced_explorer_is_closed():
    panel = panel_of("molgan")
    old = panel.columns[0].explorer.children[-1]
    assert old.comm is not None
    panel.choice.value = "detach"
    assert old.comm is None


def test_without_a_compiler_inductor_is_skipped_and_the_rest_runs(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    panel = panel_of("rae")
    panel.choice.value, panel.beside.value = "flag_after_crash", "last_layer_outside"
    panel.memory.click()
    assert 'data-verdict="skipped"' in panel.columns[0].outcome.value
    assert 'data-verdict="correct"' in panel.columns[1].outcome.value
    assert "no-such-compiler was not found" in panel.columns[0].outcome.value
    assert "no-such-compiler was not found" in panel.peaks.value


@pytest.mark.inductor
def test_peak_memory_is_plotted_with_and_without_donation():
    if reason := lessons.why_no_inductor():
        pytest.skip(reason)
    panel = panel_of("adjoint")
    panel.memory.click()
    assert "Peak memory: with donation" in panel.peaks.value
    assert "without donation" in panel.peaks.value and "Counted on" in panel.peaks.value
