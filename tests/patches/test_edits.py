"""Edits that move or add a line, on code with ways out that no trial need take."""

import textwrap
from typing import get_type_hints

import pytest

from graphlab.patches.edits import EDITS, patches_for
from graphlab.patches.source import Unfit
from graphlab.trace import edits
from graphlab.trace.places import Line, Place
from graphlab.trace.remedies import Remedy

EXITS = ["continue", "break", "return", "raise Stop"]


def ways(body, kind, *starts, **fields):
    """The body of a loop after an edit. Its lines are given by how they begin."""
    text = "def train():\n for x in data:\n" + textwrap.indent(textwrap.dedent(body), "  ")
    lines = [line.strip() for line in text.splitlines()]

    def place(start):
        number = next(n for n, line in enumerate(lines, 1) if line.startswith(start))
        return Place("f", number, "train", "f", lines[number - 1])

    for name in fields.keys() & {"lines", "steps", "maker", "user", "forward"}:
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


def test_a_helper_that_takes_retain_graph_is_given_it_by_its_caller():
    text = "def learn(loss, keep=False):\n    loss.backward(retain_graph=keep)\nlearn(first)\n"
    at = Place("f", 2, "learn", "f", "", (Line("f", 3, "<module>", "f", ""),))
    way = next(patches_for(Remedy("", "", (edits.Retain(at),)), lambda _: text))
    assert way.texts["f"] == text.replace("(first)", "(first, keep=True)")


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("h = net(x)\nx = other\nwhile on:\n loss = f(h)", "x"),
        ("h = net(x)\nfor x in more:\n loss = f(h, x)", "x"),
        ("h = net(x)\nwhile on:\n loss = f(h)\n x = next(more)", "x"),
        ("h, g = net(x)\ng = other\nwhile on:\n loss = f(h, g)", "g"),
    ],
)
def test_no_forward_is_run_again_where_its_variables_mean_something_else(body, name):
    with pytest.raises(Unfit, match=f"gives {name} another value"):
        ways(body, edits.Recompute, "loss =", lines=["h"])


@pytest.mark.parametrize(
    ("later", "is_freed"),
    [
        ("def push(t): t.backward()\ndef late(t, n):\n if n > 9: push(t)\nlate(out, n)", False),
        ("if n > 9:\n imported.update(out)", False),
        ("if n > 9:\n imported.log(out.item(), n)\n print(out)", True),
        ("score = accuracy(out, x)", True),
    ],
)
def test_a_graph_is_not_freed_if_a_function_may_use_it_later(later, is_freed):
    body = f"out = net(x)\nout.backward(retain_graph=True)\n{later}"
    assert bool(ways(body, edits.FreeGraph, "out.backward", forward="out =")) == is_freed


def test_a_graph_is_not_freed_in_a_loop_over_its_losses():
    body = "out = net(x)\nfor loss in losses(out):\n loss.backward(retain_graph=True)"
    assert ways(body, edits.FreeGraph, "loss.backward", forward="out =") == []


@pytest.mark.parametrize(("result", "count"), [("return out", 0), ("print(out)", 1)])
def test_a_graph_is_not_freed_if_the_caller_gets_it_for_a_backward(result, count):
    text = f"def fit():\n out = net(x)\n out.backward(retain_graph=True)\n {result}\n"
    text += "y = fit()\nif late: y.backward()\n"
    at, forward = (Place("f", n, "fit", "f", "", (Line("f", 5, "", "f", ""),)) for n in (3, 2))
    remedy = Remedy("", "", (edits.FreeGraph(at, forward),))
    assert len(list(patches_for(remedy, lambda _: text))) == count


@pytest.mark.parametrize(
    "change",
    ["for p in weights: p.grad.clamp_(-1, 1)", "clip_grad_norm(weights, 1)", "average(net)"],
)
def test_a_step_is_added_below_whatever_changes_the_gradients(change):
    body = f"loss.backward()\n{change}\nprint(loss)\nschedule.step()\nopt.zero_grad()\nlog(x)"
    lines = edited(body, edits.AddStep, "loss.backward", optimizer="opt")
    assert lines[1:4] == [change, "opt.step()", "print(loss)"]


@pytest.mark.parametrize(
    "body",
    [
        "loss = scaler.scale(loss)\nloss.backward()",
        "loss.backward()\nif late: trainer.opt.step()",
        "loss.backward()\nif late: apply(opt)",
        "if due:\n loss.backward()\nw.grad *= mask",
        "loss.backward()\nif bad: continue\nw.grad *= mask",
    ],
)
def test_no_step_is_added_where_its_place_is_in_doubt(body):
    assert ways(f"opt.zero_grad()\n{body}", edits.AddStep, "loss.back", optimizer="opt") == []


def test_a_gradient_that_only_weighs_the_next_loss_gets_no_graph():
    rest = ["outer = f(slopes)", "shares = grad(outer, eps)", "(shares * costs).backward()"]
    lines = edited("\n".join(("slopes = grad(inner, w)", *rest)), edits.CreateGraph, "slopes")
    assert lines == ["slopes = grad(inner, w, create_graph=True)", *rest]


def test_a_network_that_is_hidden_in_a_list_is_not_registered():
    edit, path = (edits.RegisterContainer, "self.held"), "nets[1].held[0].weight"
    with pytest.raises(Unfit, match="A list of one"):
        ways("self.held = [teacher]", *edit, parameter=path)
    lines = edited("self.held = [first]\nself.held.append(nn.Tanh())", *edit, parameter=path)
    assert lines[0] == "self.held = nn.ModuleList([first])"


@pytest.mark.parametrize(("networks", "inputs"), [("ab", "[*a.parameters()"), ("abcd", "[p for g")])
def test_many_networks_are_named_by_their_optimizer(networks, inputs):
    body = "loss = a(b(c(d(x))))\nloss.backward()\nopt.step()"
    lines = edited(body, edits.Aim, "loss.backward", networks=tuple(networks))
    assert lines[1].startswith(f"loss.backward(inputs={inputs}")


@pytest.mark.parametrize(
    ("outside", "is_inside"), [("log(x)", True), ("other.backward()", False), ("b.step()", False)]
)
def test_a_forward_is_repeated_only_where_a_step_has_outdated_it(outside, is_inside):
    body = f"y = net(x)\nif on:\n f(y).backward()\n a.step()\n{outside}\ng(y).backward()"
    steps = ["a.step", *[outside] * ("step" in outside)]
    text = ways(body, edits.Recompute, "g(y)", lines=["y ="], steps=steps)[0].texts["f"]
    assert ("a.step()\n   y = net(x)\n" in text) == is_inside and text.count("net(x)") == 2
