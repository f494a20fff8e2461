"""The exercises on a model that does not learn: right answers in any style, and wrong ones."""

import pytest
from exercise_support import check

from graphlab import exercises

NUMBER = "F.mse_loss(head_b(features), y_b).item()"
STUDENT = "opt_t.zero_grad()\n        loss_s.backward()\n        opt_t.step()"
AT_THE_TOP = "optimizer.zero_grad()\n        loss = "
SUM, MEAN = "total += loss", "total / len(x)"


def edited(name, edits):
    source = exercises.get(name).source
    for old, new in edits.items():
        assert source.count(old) == 1
        source = source.replace(old, new)
    return check(name, source)


@pytest.mark.parametrize(
    ("name", "edits"),
    [
        ("logged_loss", {".item()": ""}),
        ("logged_loss", {".item()": "", "return loss_b": "return loss_b.detach()"}),
        ("logged_loss", {"loss_a + loss_b": "loss_a + F.mse_loss(head_b(trunk(x)), y_b)"}),
        ("idle_student", {STUDENT: "loss_s.backward(); opt_s.step(); student.zero_grad()"}),
        (
            "idle_student",
            {
                "answer.detach()": "answer",
                STUDENT: "opt_s.zero_grad(); loss_s.backward(inputs=[*student.parameters()]); "
                "opt_s.step()",
            },
        ),
        ("added_head", {"trunk.zero_grad()": "trunk.zero_grad(); head.zero_grad()"}),
        ("added_head", {"optimizer.step()": "optimizer.step(); optimizer.zero_grad(False)"}),
        ("three_at_a_time", {"optimizer.zero_grad()": "if index % 3 == 0: model.zero_grad()"}),
        (
            "three_at_a_time",
            {
                "(loss / 3).backward()": "total = loss + (total if index % 3 else 0)",
                "optimizer.step()": "(total / 3).backward(); optimizer.step()",
            },
        ),
        ("epoch_loss", {SUM: "total += loss.detach()"}),
        ("epoch_loss", {SUM: "with torch.no_grad(): total += loss"}),
        ("epoch_loss", {SUM: "total = (total + loss).detach()"}),
        ("epoch_loss", {SUM: "total += loss.item(); last = loss, model(batch)"}),
        (
            "epoch_loss",
            {"total = 0": "total = []", SUM: "total += [loss.item()]", MEAN: "sum(total) / 6"},
        ),
    ],
)
def test_a_right_answer_passes(name, edits):
    assert edited(name, edits)


@pytest.mark.parametrize(
    ("name", "edits", "says"),
    [
        ("logged_loss", {".item()": ".detach().requires_grad_()"}, "head_b got no gradient"),
        ("logged_loss", {NUMBER: "F.mse_loss(head_b(features.detach()), y_b)"}, "of trunk"),
        ("logged_loss", {".item()": "", "return loss_b": "return loss"}, "the task asks for"),
        ("idle_student", {STUDENT: "opt_s.zero_grad(); loss_s.backward()"}, "never called"),
        ("idle_student", {STUDENT: f"{STUDENT}; opt_s.step()"}, "opt_t steps 6 times"),
        (
            "idle_student",
            {
                "answer.detach()": "teacher(batch).detach()",
                STUDENT: STUDENT.replace("opt_t", "opt_s"),
            },
            "of student",
        ),
        ("added_head", {"trunk.zero_grad()": "head.zero_grad()"}, "still in trunk"),
        ("added_head", {"optimizer.step()": "head.zero_grad(); optimizer.step()"}, "zeroed before"),
        ("three_at_a_time", {}, "zeroed between its backward calls"),
        ("three_at_a_time", {AT_THE_TOP: "loss = "}, "an old gradient"),
        (
            "three_at_a_time",
            {"optimizer.zero_grad()": "if index % 3 == 2: model.zero_grad()"},
            "of model",
        ),
        (
            "three_at_a_time",
            {"optimizer.zero_grad()": "if index % 3 == 0: model.zero_grad()", "(loss / 3)": "loss"},
            "relative error 2",
        ),
        ("three_at_a_time", {"index % 3 == 2": "True"}, "steps 6 times"),
        ("epoch_loss", {SUM: "total += loss.clone().cpu()"}, "graphs of 6 steps"),
        ("epoch_loss", {MEAN: "total.detach() / 6"}, "graphs of 6 steps"),
        (
            "epoch_loss",
            {"total = 0": "total = []", SUM: "total += [loss]", MEAN: "sum(total).item() / 6"},
            "graphs of 6 steps",
        ),
        ("epoch_loss", {SUM: "total = loss.item()"}, "the task asks for"),
    ],
)
def test_a_wrong_answer_is_refused_for_its_fault(name, edits, says):
    result = edited(name, edits)
    assert not result and says in result.summary
