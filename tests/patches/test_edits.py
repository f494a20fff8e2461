"""Edits that move or add a line, on code with ways out that no trial need take."""

import textwrap
from typing import get_type_hints

import pytest

from graphlab.patches.edits import EDITS, patches_for
from graphlab.patches.source import Unfit
from graphlab.trace import edits
from graphlab.trace.places import Place
from graphlab.trace.remedies import Remedy

EXITS = ["continue", "break", "return", "raise Stop"]


def ways(body, kind, *starts, **fields):
    """The body of a loop after an edit. Its lines are given by how they begin."""
    text = "def train():\n for x in data:\n" + textwrap.indent(textwrap.dedent(body), "  ")
    lines = [line.strip() for line in text.splitlines()]

    def place(start):
        number = next(n for n, line in enumerate(lines, 1) if line.startswith(start))
        return Place("f", number, "train", "f", lines[number - 1])

    for name in fields.keys() & {"lines", "maker", "user", "forward"}:
        given = fields[name]
        fields[name] = place(given) if isinstance(given, str) else tuple(map(place, given))
    edit = kind(*map(place, starts), **fields)
    return list(patches_for(Remedy("", "", (edit,)), lambda _: text))


def edited(*args, **fields):
    lines = ways(*args, **fields)[0].texts["f"].splitlines()[2:]
    return [line.strip() for line in lines if line.strip()]


def test_each_kind_of_edit_is_made_by_the_function_that_takes_it():
    takers = {kind: get_type_hints(function)["edit"] for kind, function in EDITS.items()}
    assert takers == {kind: kind for kind in edits.KINDS}


@pytest.mark.parametrize("exit", EXITS)
@pytest.mark.parametrize(
    "body",
    [
        "opt.step()\nif late: {}\nloss.backward()",
        "opt.step()\nif ready:\n loss.backward()\n if late: {}",
        "opt.step()\nfor _ in x: pass\nelse: {}\nloss.backward()",
        "if due:\n first.backward()\n opt.step()\n if late: {}\nloss.backward()",
    ],
)
def test_no_step_is_moved_past_an_exit(body, exit):
    with pytest.raises(Unfit, match=f"The `{exit.split()[0]}` in line"):
        ways(body.format(exit), edits.MoveAfter, "opt.step", "loss.backward")


@pytest.mark.parametrize("between", ["for _ in x: break", "while x: continue", "def f(): return"])
def test_an_exit_from_something_else_holds_no_step_back(between):
    body = f"if late: continue\nopt.step()\n{between}\nloss.backward()\nif done: break"
    lines = edited(body, edits.MoveAfter, "opt.step", "loss.backward")
    assert lines[1:4] == [between, "loss.backward()", "opt.step()"]


@pytest.mark.parametrize("test", ["random() < 0.5", "count % 2"])
def test_a_condition_that_may_change_is_not_asked_again(test):
    body = f"if {test}:\n first.backward()\n opt.step()\ncount += 1\nloss.backward()"
    with pytest.raises(Unfit, match="The condition in line 3"):
        ways(body, edits.MoveAfter, "opt.step", "loss.backward")


def test_a_step_takes_along_only_its_own_clearing_and_its_schedule():
    own = ["a.step()", "if last: b.step(score)", "a.zero_grad()"]
    others = ["log(x)", "c.zero_grad()", "if never: c.step()", "loss.backward()"]
    body = "\n".join((own[0], *others[:2], own[1], others[2], own[2], others[3]))
    assert edited(body, edits.MoveAfter, "a.step", "loss.backward") == [*others, *own]


@pytest.mark.parametrize("exit", EXITS)
def test_a_forward_is_repeated_behind_an_exit_and_not_moved(exit):
    body = f"loss = net(x)\nif late: {exit}\nloss.backward()"
    lines = edited(body, edits.Recompute, "loss.backward", lines=["loss ="])
    assert lines == ["loss = net(x)", f"if late: {exit}", "loss = net(x)", "loss.backward()"]


@pytest.mark.parametrize("exit", EXITS)
def test_a_state_is_detached_before_any_exit(exit):
    body = f"h = cell(x, h)\nh.backward()\nif late: {exit}\nlog(h)"
    lines = edited(body, edits.DetachState, "h.backward", tensors=("h",))
    assert lines[2:4] == ["h = h.detach()", f"if late: {exit}"]


def test_a_sum_that_is_still_read_is_reset_on_each_way_out():
    body = "if x:\n total = 0\ntotal += f(x)\ntotal.backward()\nif total < 1:\n {}\nlog(total)"
    edit = edits.Reset, "total.backward"
    fields = {"tensors": ("total",), "maker": "total +=", "user": "total +="}
    lines = edited(body.format("continue"), *edit, **fields)
    assert lines[4:] == ["if total < 1:", "total = 0", "continue", "log(total)", "total = 0"]
    with pytest.raises(Unfit, match="needs the old value"):
        ways(body.format("return total"), *edit, **fields)


@pytest.mark.parametrize(("last", "parts"), [("return loss", 1), ("if late: continue", 0)])
def test_no_part_may_be_left_out_where_a_trial_can_miss_a_path(last, parts):
    (way,) = ways(f"loss.backward()\n{last}", edits.Retain, "loss.backward")
    assert len(way.parts) == parts
