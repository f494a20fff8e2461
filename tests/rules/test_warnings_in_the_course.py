"""The course's wrong fixes are caught with no reference, and its right ones get no warning."""

import pytest
from lesson_support import trace_of

import graphlab
from graphlab import exercises, lessons
from graphlab.api.recording import Recording

EAGER = [lessons.get(name) for name in ("bigan", "molgan", "ganimator")]
WRONG_FIXES = {
    ("bigan", "both_backwards"): "gradient-leak",
    ("molgan", "both_backwards"): "gradient-leak",
    ("molgan", "detach_without_zeroing"): "gradient-leak",
    ("molgan", "detach_shared"): "no-gradient",
}
WRONG_ANSWERS = {
    ("alternating_gan", "tempting_fix"): "gradient-leak",
    ("simultaneous_rivals", "tempting_fix"): "gradient-leak",
    ("designer_and_appraiser", "tempting_fix"): "gradient-leak",
    ("hidden_route", "tempting_fix"): "gradient-leak",
    ("leaky_critic", "start"): "gradient-leak",
    ("leaky_critic", "tempting_fix"): "no-gradient",
    ("leftover_gradient", "start"): "stale-gradient",
    ("leftover_gradient", "tempting_fix"): "lost-gradient",
    ("distance_loss", "start"): "non-finite",
    ("distance_loss", "tempting_fix"): "non-finite",
    ("logged_loss", "start"): "no-gradient",
    ("logged_loss", "tempting_fix"): "no-gradient",
    ("idle_student", "start"): "never-updated",
    ("idle_student", "tempting_fix"): "stale-gradient",
    ("added_head", "start"): "stale-gradient",
    ("added_head", "tempting_fix"): "stale-gradient",
    ("three_at_a_time", "start"): "lost-gradient",
    ("three_at_a_time", "tempting_fix"): "stale-gradient",
    ("epoch_loss", "start"): "graph-kept",
    ("epoch_loss", "tempting_fix"): "graph-kept",
}


def kinds(trace):
    return [warning.kind for warning in trace.warnings]


def kinds_in_one_step_and_in_many(lesson, variant):
    one = trace_of(lesson.name, variant.name)
    arguments = lesson.setup(**variant.options)
    with graphlab.record() as many:
        for _ in range(12):
            variant.step(**arguments)
    return kinds(one), kinds(many)


@pytest.mark.parametrize(("name", "variant"), WRONG_FIXES)
def test_a_wrong_fix_is_caught(name, variant):
    lesson, kind = lessons.get(name), WRONG_FIXES[name, variant]
    assert kinds_in_one_step_and_in_many(lesson, lesson[variant]) == ([kind], [kind])


@pytest.mark.parametrize("lesson", EAGER, ids=lambda lesson: lesson.name)
def test_a_right_fix_is_silent(lesson):
    right = [variant for variant in lesson.variants.values() if variant.expected() == "correct"]
    assert right
    for variant in right:
        assert kinds_in_one_step_and_in_many(lesson, variant) == ([], []), variant.name


@pytest.mark.parametrize(("name", "answer"), WRONG_ANSWERS)
def test_a_wrong_answer_is_caught(name, answer):
    trace = exercises.explore(name, getattr(exercises.get(name), answer))
    assert kinds(trace) == [WRONG_ANSWERS[name, answer]]


def by_cost(name):
    compiles = name in (*exercises.names("rae"), *exercises.names("adjoint"))
    return pytest.param(name, marks=[pytest.mark.sweep] * compiles)


@pytest.mark.parametrize("name", [by_cost(name) for name in exercises.names()])
def test_a_solution_is_silent(name):
    trace = exercises.explore(name, exercises.get(name).solution)
    assert trace.backward_count > 0
    assert trace.warnings == [], str(trace)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["rae", "adjoint"])
def test_a_right_fix_of_compiled_code_is_silent(name):
    lesson = lessons.get(name)
    for variant in (each for each in lesson.variants.values() if each.expected() == "correct"):
        recording = Recording()
        lesson.measure(variant.name, within=recording)
        assert kinds(recording.trace) == [], variant.name
