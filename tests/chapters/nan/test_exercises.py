"""A NaN can be kept away in many ways. Only those that keep the gradient pass."""

import pytest
import torch
from exercise_support import check

import graphlab
from graphlab import exercises

LOG, LOSS = "probabilities.log()", "F.nll_loss(log_probabilities, labels)"
ROOT, FOCUSED = "doubt**0.5", "(focus * losses).mean()"
ERRORS = "errors = (model(x) - y).square()\n    loss = errors.nanmean()"
KNOWN = "known = y.isfinite(); loss = "
CLEAN = "[weight.grad.nan_to_num_() for weight in model.parameters()]; optimizer.step()"

# For each exercise: a part of its starting code, and what a student puts in its place.
RIGHT = {
    "sure_and_wrong": [
        (LOSS, "F.cross_entropy(model(x), labels)"),
        (LOG, "model(x) - model(x).logsumexp(dim=1, keepdim=True)"),
        (LOG, "(z := model(x) - model(x).amax(1, True)) - z.exp().sum(1, True).log()"),
    ],
    "sure_and_right": [
        (ROOT, "(doubt + 1e-8) ** 0.5"),
        (ROOT, "(doubt + torch.finfo(torch.float32).eps).sqrt()"),
        (ROOT, "(doubt + 1e-6) ** 0.5"),
        (ROOT, "doubt.clamp(min=1e-4).sqrt()"),
        (ROOT, "torch.where(doubt > 0, doubt, 1) ** 0.5"),
        (ROOT, "doubt.masked_fill(doubt == 0, 0) ** 0.5"),
        (f"{ROOT}\n    loss = {FOCUSED}", "doubt[1:] ** 0.5; loss = focus @ losses[1:] / 8"),
    ],
    "missing_readings": [
        (ERRORS, KNOWN + "F.mse_loss(model(x)[known], y[known])"),
        (ERRORS, KNOWN + "(model(x) - y)[known].square().mean()"),
        (ERRORS, KNOWN + "((model(x) - y.nan_to_num()) * known).square().sum() / known.sum()"),
        (ERRORS, KNOWN + "torch.where(known, model(x) - y, 0).square().sum() / known.sum()"),
        (ERRORS, KNOWN + "(model(x) - y.nan_to_num()).square()[known].mean()"),
    ],
}
WRONG = {
    "sure_and_wrong": [
        (LOG, "(probabilities + 1e-12).log()"),
        (LOG, "probabilities.log().clamp(min=-100)"),
        (LOG, "probabilities.log_softmax(dim=1)"),
        (LOG, "model(x).clamp(-50, 50).log_softmax(dim=1)"),
        (LOSS, "F.cross_entropy(model(x[1:]), labels[1:])"),
        (LOSS, f"{LOSS}.nan_to_num()"),
        ("optimizer.step()", CLEAN),
    ],
    "sure_and_right": [
        (ROOT, "(doubt + 1e-2) ** 0.5"),
        (ROOT, f"{ROOT} + 1e-8"),
        (ROOT, f"torch.where(doubt > 0, {ROOT}, 0)"),
        (ROOT, "doubt"),
        (f"{ROOT}\n    loss = {FOCUSED}", "doubt[1:] ** 0.5; loss = (focus * losses[1:]).mean()"),
        ("optimizer.step()", CLEAN),
    ],
    "missing_readings": [
        (ERRORS, KNOWN + "(model(x) - y).square()[known].mean()"),
        (ERRORS, KNOWN + "(model(x) - y).nan_to_num().square().mean()"),
        (ERRORS, KNOWN + "F.mse_loss(model(x[known.all(1)]), y[known.all(1)])"),
        (ERRORS, KNOWN + "F.mse_loss(model(x), torch.where(known, y, y.nanmean()))"),
        ("optimizer.step()", CLEAN),
    ],
}


def each(answers):
    cases = [pytest.param(name, *edit, id=edit[1]) for name in answers for edit in answers[name]]
    return pytest.mark.parametrize(("name", "old", "new"), cases)


def edited(name, old, new):
    source = exercises.get(name).source
    assert old in source
    return check(name, source.replace(old, new))


@each(RIGHT)
def test_a_right_answer_passes(name, old, new):
    assert edited(name, old, new)


@each(WRONG)
def test_a_wrong_answer_is_refused(name, old, new):
    assert edited(name, old, new).verdict == "wrong-gradient"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("name", "origin"),
    [
        ("sure_and_wrong", "born in the forward, in log"),
        ("sure_and_right", "born in the backward of pow"),
        ("missing_readings", "y holds NaN"),
    ],
)
def test_each_exercise_has_another_origin(name, origin, dtype, device):
    exercise = exercises.get(name)
    parts = exercise.setup(device)
    parts["model"].to(dtype)
    parts |= {key: parts[key].to(dtype) for key in ("x", "y") if key in parts}
    with graphlab.record() as trace:
        exercise.start(**parts)
    (warning,) = trace.warnings
    assert origin in warning.message.replace("parts['y']", "y")
    assert origin in str(exercises.explore(name, exercise.start, device))
