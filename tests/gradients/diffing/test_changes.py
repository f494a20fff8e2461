"""What `graphlab.diff` says of each kind of edit."""

import json
import runpy
import signal
import textwrap
import time
from functools import partial

import pytest
import torch
from torch import nn

import graphlab
from graphlab.gradients.runs import Settings
from graphlab.programs import Function

ACTOR_CRITIC = """
actor = nn.Sequential(nn.Linear(3, 6), nn.Tanh(), nn.Linear(6, 2))
critic = nn.Sequential(nn.Linear(2, 6), nn.Tanh(), nn.Linear(6, 1))
opt_a = torch.optim.Adam(actor.parameters(), lr=0.01)
opt_c = torch.optim.SGD(critic.parameters(), lr=0.1)
def descend(net):
    for p in net.parameters():
        p.data -= 0.1 * p.grad
for round in range(4):
    x = torch.randn(8, 3)
    actions = actor(x)
    loss_c = (critic(actions.detach()) - 1).square().mean()
    loss_a = -critic(actions).mean()
    opt_a.zero_grad(); opt_c.zero_grad()
"""
CRITIC = "loss_c.backward(); opt_c.step()"
ACTOR = "loss_a.backward(); opt_a.step()"
BROKEN = f"{CRITIC}\n{ACTOR}"
AIMED = "loss_a.backward(inputs=list(actor.parameters()))"
STEPS = "opt_c.step(); opt_a.step()"
SIMULTANEOUS = f"loss_c.backward()\n{AIMED}\n{STEPS}"
LEAKING = f"loss_c.backward()\nloss_a.backward()\n{STEPS}"
MERGED = f"(loss_c + loss_a).backward()\n{STEPS}"
AGAIN = "loss_a = -critic(actions).mean()"
ALTERNATING = f"{CRITIC}\n{AGAIN}\n{ACTOR}"


@pytest.fixture
def diff(write_program):
    def diff(before, after, **options):
        paths = write_program(before, "before.py"), write_program(after, "after.py")
        return graphlab.diff(*(partial(runpy.run_path, str(path)) for path in paths), **options)

    return diff


def loop(body):
    return ACTOR_CRITIC + textwrap.indent(body, "    ")


def named(result, name):
    return next(network for network in result.networks if network.name == name)


@pytest.mark.parametrize(
    ("before", "after", "actor", "critic"),
    [
        (BROKEN, SIMULTANEOUS, "same", "same"),
        (BROKEN, f"{ACTOR}; opt_c.zero_grad()\n{CRITIC}", "same", "same"),
        (BROKEN, ALTERNATING, "newer-weights", "same"),
        (BROKEN, LEAKING, "same", "added"),
        (BROKEN, MERGED, "same", "added"),
        (BROKEN, f"{CRITIC}; opt_a.step()", "dropped", "same"),
        (BROKEN, CRITIC, "dropped", "same"),
        (BROKEN, f"loss_c.backward(); descend(critic)\n{ACTOR}", "other", "same"),
        (BROKEN, f"loss_c *= 2\n{SIMULTANEOUS}", "same", "other"),
        (BROKEN, f"loss_c *= 2\n{ALTERNATING}", "newer-weights", "other"),
        (LEAKING, SIMULTANEOUS, "same", "dropped"),
        (LEAKING, MERGED, "same", "same"),
        (LEAKING, ALTERNATING, "newer-weights", "dropped"),
        (MERGED, SIMULTANEOUS, "same", "dropped"),
        (SIMULTANEOUS, MERGED, "same", "added"),
        (ALTERNATING, SIMULTANEOUS, "other", "same"),
        (
            MERGED,
            MERGED.replace("+ loss_a", "- critic(actions.detach()).mean()"),
            "dropped",
            "same",
        ),
        (MERGED, MERGED.replace("+ loss_a", "+ loss_a - actions.sum()"), "added", "same"),
        (MERGED, MERGED.replace("+ loss_a", "+ 2 * loss_a"), "other", "other"),
        (ACTOR, SIMULTANEOUS, "same", "added"),
    ],
    ids=lambda value: value if value.replace("-", "").isalpha() else "",
)
def test_edits_of_an_actor_and_a_critic(diff, before, after, actor, critic):
    result = diff(loop(before), loop(after))
    assert result.changes == {"actor": actor, "critic": critic}
    assert result.verdict == ("same" if actor == critic == "same" else "changed")
    assert bool(result) == (result.verdict == "same")
    assert all((each.error == 0) == (each.change == "same") for each in result.networks)


def test_the_error_is_that_of_the_real_gradients(diff):
    critic = named(diff(loop(BROKEN), loop(f"loss_c *= -2\n{SIMULTANEOUS}")), "critic")
    assert (critic.error, critic.cosine, critic.step) == pytest.approx((3, -1, 1))


def test_places_are_the_backward_calls_in_the_program_that_takes_the_loss(diff):
    for before, after, file in (BROKEN, LEAKING, "after.py"), (LEAKING, ALTERNATING, "before.py"):
        (place,) = named(diff(loop(before), loop(after)), "critic").places
        assert (place.label, place.text) == (file, "loss_a.backward()")


def test_an_edit_that_still_raises(diff):
    result = diff(loop(BROKEN), loop(BROKEN.replace("backward()", "backward(retain_graph=True)")))
    assert (result.verdict, result.networks) == ("raises", ())
    assert "modified by an inplace operation" in result.reason
    assert result.place.text.startswith("loss_a.backward(retain_graph=True)")


def test_a_silent_overwrite_is_named_as_the_cause(diff):
    result = diff(loop(BROKEN), loop(f"loss_c.backward(); descend(critic)\n{ACTOR}"))
    assert "silent-overwrite at after.py:8" in named(result, "actor").causes[0]


def test_a_shifted_random_stream_is_named_as_the_cause(diff):
    result = diff(loop(SIMULTANEOUS), loop(f"{SIMULTANEOUS}\ntorch.rand(1)"))
    assert result.changes == {"actor": "other", "critic": "other"}
    assert all(each.step == 2 and "random stream" in each.causes[0] for each in result.networks)


def test_a_change_that_begins_late_is_not_taken_for_anothers_echo(diff):
    late = f"loss_a = loss_a * (1 + (round == 3))\n{LEAKING}"
    result = diff(loop(SIMULTANEOUS), loop(late))
    assert [(each.change, each.step) for each in result.networks] == [("added", 1), ("other", 4)]


def test_another_learning_rate_is_charged_to_its_own_network(diff):
    result = diff(loop(SIMULTANEOUS), loop(SIMULTANEOUS).replace("lr=0.1", "lr=0.3"))
    assert result.changes == {"actor": "same", "critic": "other"}
    assert "another update" in named(result, "critic").causes[0]


def test_newer_weights_are_those_of_the_network_that_stepped(diff):
    actor = named(diff(loop(BROKEN), loop(ALTERNATING)), "actor")
    assert actor.sentence == "the same losses, computed after the step of critic"


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_is_forgiven_too(diff, reentrant):
    call = f"torch.utils.checkpoint.checkpoint(critic, actions, use_reentrant={reentrant})"
    before = loop(BROKEN).replace("-critic(actions)", f"-{call}")
    assert diff(before, loop(SIMULTANEOUS)).verdict == "same"


def test_the_rounding_of_autocast_is_no_change_and_hides_none(diff):
    def halved(body):
        return loop(body).replace(
            "for round", "with torch.autocast('cpu', cache_enabled=False):\n  for round"
        )

    shared = "loss_c = critic(actions).square().mean()\n"
    leaking = shared + LEAKING.replace("()", "(retain_graph=True)", 1)
    assert diff(halved(leaking), halved(shared + MERGED)).verdict == "same"
    assert diff(halved(BROKEN), halved(ALTERNATING)).changes["actor"] == "newer-weights"


def test_hand_written_updates_are_steps(diff):
    by_hand = loop(ALTERNATING).replace("opt_c.step()", "descend(critic)")
    assert diff(loop(ALTERNATING), by_hand).verdict == "same"
    leaking = loop(LEAKING).replace("opt_c.step()", "descend(critic)")
    assert diff(leaking, by_hand).changes == {"actor": "newer-weights", "critic": "dropped"}


MODEL = """
model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for round in range(6):
    loss = model(torch.randn(8, 3)).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
"""


def test_a_missing_zero_grad_is_a_loss_left_over(diff):
    (model,) = diff(MODEL.replace("opt.zero_grad()", ""), MODEL).networks
    assert (model.change, model.step, model.places[0].text) == ("dropped", 2, "loss.backward()")
    assert "left over" in model.causes[0]


def test_accumulating_in_two_halves_changes_nothing(diff):
    whole = MODEL.replace("model(torch.randn(8, 3)).square()", "(y := model(torch.randn(8, 3))**2)")
    halves = "for half in y.chunk(2): (half.mean() / 2).backward(retain_graph=True)"
    assert diff(whole, whole.replace("loss.backward()", halves)).verdict == "same"


def test_clipping_is_told_from_another_loss(diff):
    clip = "nn.utils.clip_grad_norm_(model.parameters(), 0.01); opt.step()"
    (model,) = diff(MODEL, MODEL.replace("opt.step()", clip)).networks
    assert (model.change, model.cosine) == ("other", pytest.approx(1))
    assert "on its way to the step" in model.causes[0]


def test_parameters_that_lose_their_gradient_are_named(diff):
    cut = MODEL.replace(
        "model(torch.randn(8, 3))", "model[2](model[:2](torch.randn(8, 3)).detach())"
    )
    result = diff(MODEL, cut)
    assert result.lost == ("model.0.weight", "model.0.bias")
    assert result.networks[0].causes == ("No gradient now reaches 0.weight and 0.bias.",)


def test_renaming_and_reordering_change_nothing(diff):
    edited = MODEL.replace("model.parameters()", "[*model.parameters()][::-1]")
    assert diff(MODEL, edited.replace("model", "net")).changes == {"net": "same"}


def test_rounding_before_batch_norm_is_no_change(diff):
    before = MODEL.replace("nn.Tanh()", "nn.BatchNorm1d(4), nn.Tanh()").replace("(6)", "(40)")
    after = before.replace(".square().mean()", ".div(3).square().sum() * 9 / 8")
    assert diff(before, after).verdict == "same"


def test_a_nan_that_is_mended(diff):
    before = MODEL.replace("square()", "mul(0).square().sqrt()")
    result = diff(before, MODEL)
    assert "In BEFORE the gradient is not finite." in result.networks[0].causes
    assert json.dumps(result.to_dict(), allow_nan=False)
    assert diff(before, before).verdict == "same"


RECURRENT = """
cell, h = nn.GRUCell(2, 3), torch.zeros(4, 3)
opt = torch.optim.SGD(cell.parameters(), lr=0.1)
for round in range(4):
    h = cell(torch.randn(4, 2), h)
    opt.zero_grad()
    h.square().mean().backward()
    opt.step()
"""


def test_cutting_a_carried_state_is_said(diff):
    (cell,) = diff(RECURRENT, RECURRENT.replace("2), h)", "2), h.detach())")).networks
    assert (cell.change, cell.step) == ("other", 2)
    assert cell.causes == ("Its backward no longer runs on into the graph of an earlier step.",)


SALIENCY = """
net = nn.Linear(3, 3).requires_grad_(False)
for round in range(3):
    x = torch.randn(3, requires_grad=True)
    h = net(x).exp()
    h += 1
    h.sum().backward()
"""


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("h += 1", "h = h + 1", "same"),
        ("h += 1", "h = h * 2", "other"),
        ("h += 1", "h.max().backward(retain_graph=True)", "added"),
        ("h += 1\n    h.sum().backward()", "torch.autograd.grad(h.sum(), x)", "same"),
    ],
)
def test_with_no_update_the_gradients_themselves_are_compared(diff, old, new, change):
    assert diff(SALIENCY, SALIENCY.replace(old, new)).changes == {"x": change}


@pytest.mark.parametrize(
    ("before", "words"),
    [
        (MODEL + "model[0].weight.add_(1)", "cannot run, even forgiven"),
        ("; torch.seed()" + MODEL, "does not repeat"),
    ],
)
def test_no_baseline_says_why(diff, before, words):
    result = diff(before, MODEL)
    assert (result.verdict, result.networks) == ("no-baseline", ())
    assert words in result.reason


def test_nothing_to_compare_is_not_called_the_same(diff):
    assert diff("", "").verdict == "no-baseline"


def test_an_endless_program_is_stopped_a_few_steps_past_its_fault(diff):
    def endless(body):
        return loop(f"if round < 30: {ACTOR}; continue\n{body}").replace("(4)", "(10**9)")

    result = diff(endless(BROKEN), endless(SIMULTANEOUS))
    assert (result.verdict, result.steps) == ("same", 40)


def test_an_endless_program_that_stops_updating_is_stopped_too(diff):
    idle = "w = torch.ones(1, requires_grad=True)\nwhile True: w.sum().backward()"
    assert diff(MODEL, MODEL + idle).verdict == "same"


def test_steps_says_how_far_to_look(diff):
    late = MODEL.replace("loss.backward", "(loss * (1 + (round > 3))).backward")
    assert [diff(MODEL, late, steps=steps).verdict for steps in (4, 5)] == ["same", "changed"]


def test_a_bare_parameter_goes_by_its_own_name(diff):
    extra = "scale = nn.Parameter(torch.ones(1))\nopt.add_param_group({'params': scale})\nfor round"
    before = MODEL.replace("for round", extra).replace(".mean()", ".mean() + scale.sum()")
    after = before.replace("scale.sum()", "scale.exp().sum()")
    assert diff(before, after).changes == {"model": "same", "scale": "other"}


@pytest.mark.parametrize(
    "handler",
    [signal.default_int_handler, signal.SIG_IGN, signal.SIG_DFL, lambda *_: None],
    ids=["in a terminal", "in a background job", "with no handler", "with the program's handler"],
)
def test_a_function_that_hangs_is_stopped(handler):
    def hang():
        for _ in range(3000):
            time.sleep(0.01)

    before = signal.signal(signal.SIGINT, handler)
    try:
        assert Function(hang).run(Settings(timeout=0.5)).timed_out
        assert signal.getsignal(signal.SIGINT) is handler
    finally:
        signal.signal(signal.SIGINT, before)


def test_on_an_accelerator(diff, accelerator):
    def there(body):
        return loop(body).replace(
            "\nactor =", f"\ntorch.set_default_device({accelerator!r})\nactor ="
        )

    result = diff(there(LEAKING), there(ALTERNATING))
    assert result.changes == {"actor": "newer-weights", "critic": "dropped"}


def test_a_large_gradient_is_measured_from_its_sketch():
    def train(scale):
        model = nn.Linear(400, 400, bias=False)
        opt = torch.optim.SGD(model.parameters(), lr=0.01)
        for round in range(14):
            opt.zero_grad()
            (model(torch.randn(4, 400)).square().mean() * scale(round)).backward()
            opt.step()

    for first in 0, 13:
        before, after = lambda _: 1, lambda round, first=first: 1.5 if round >= first else 1
        (model,) = graphlab.diff(partial(train, before), partial(train, after)).networks
        assert (model.step, model.error) == (first + 1, pytest.approx(0.5, rel=1e-3))


def test_the_callers_random_state_is_left_alone(diff):
    state = torch.get_rng_state()
    diff(loop(BROKEN), loop(LEAKING))
    assert torch.equal(torch.get_rng_state(), state)


def test_bad_input_is_refused():
    with pytest.raises(graphlab.GraphlabError, match="before must be a function, not NoneType"):
        graphlab.diff(None, print)
    with pytest.raises(graphlab.GraphlabError, match="at least one step"):
        graphlab.diff(print, print, steps=0)
