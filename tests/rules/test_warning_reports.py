"""The all-clear, who trains whom, silencing, and what the warnings cost the program."""

import gc
import json
import runpy
import weakref

import pytest
import torch
from device_support import count_host_waits
from programs import graphlab_run
from torch import nn
from training_programs import program_of

import graphlab
from graphlab.api.recording import Recording
from graphlab.api.traces import timeline_of
from graphlab.view.explanation import explanation_html
from graphlab.view.scene import build_scene

GAN = program_of("""
    generator = mlp(4, 4)
    opt_g, opt_d = sgd(generator), sgd(net)
    for step in range(30):
        loss_d = (net(generator(x).detach()) - net(x)).mean()
        opt_d.zero_grad()
        loss_d.backward()
        opt_d.step()
        loss_g = -net(generator(x)).mean()
        opt_g.zero_grad()
        loss_g.backward()
        opt_g.step()
""")
STALE = program_of("""
    opt = sgd(net)
    for step in range(3):
        net(x).mean().backward()  # COMMENT
        opt.step()
""")


def test_a_healthy_gan_shows_who_trains_whom(run, tmp_path):
    trace = run(GAN).trace
    rows = [(f.loss, f.network, f.reached, f.applied, f.thrown_away) for f in trace.flows]
    assert sorted(rows) == [
        ("loss_d", "net", 30, 30, 0),
        ("loss_g", "generator", 30, 30, 0),
        ("loss_g", "net", 30, 0, 29),
    ]
    assert "→ net        thrown away (29), left in .grad (1)" in str(trace)
    clear = "graphlab found no autograd fault in 60 backward calls and 60 steps.\n\n"
    assert str(trace).startswith(clear) and "leaked losses" in trace.checks
    trace.save(tmp_path / "trace.json")
    loaded = graphlab.load(tmp_path / "trace.json")
    assert str(loaded) == str(trace)
    assert len(build_scene(timeline_of(loaded))["flows"]) == 3
    assert "applied by opt_g (30)" in explanation_html(timeline_of(loaded))


def test_with_no_step_the_all_clear_claims_less(run):
    checks = run(program_of("net(x).mean().backward()")).trace.checks
    assert "NaN and infinity" in checks
    assert not any("gradients" in check or "parameters" in check for check in checks)


def test_the_all_clear_claims_nothing_of_optimizers_that_the_program_lacks(run):
    loop = """
        for step in range(6):
            net.zero_grad()
            net(x).mean().backward()
            {}
    """
    by_hand = "for p in net.parameters(): p.data -= 0.1 * p.grad"
    none = run(program_of(loop.format(by_hand))).trace.checks
    one = run(program_of("\n        opt = sgd(net)" + loop.format("opt.step()"))).trace.checks
    assert "stale gradients" in none and not any("parameters" in check for check in none)
    assert "parameters with no gradient" in one and "leaked losses" not in one


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (ValueError("secret"), "The program raised ValueError, which graphlab cannot explain."),
        (KeyboardInterrupt(), "The program was interrupted. graphlab saw 1 backward call."),
        (SystemExit(2), "The program exited with an error code."),
        (SystemExit(0), "graphlab found no autograd fault in 1 backward call."),
    ],
)
def test_no_all_clear_follows_an_uncaught_exception(tmp_path, error, said):
    with pytest.raises(type(error)), graphlab.record() as trace:
        nn.Linear(2, 1)(torch.ones(2)).backward()
        raise error
    trace.save(tmp_path / "trace.json")
    loaded, is_clear = graphlab.load(tmp_path / "trace.json"), "found no" in said
    summary = build_scene(timeline_of(loaded))["summary"]
    for view in (str(trace), str(loaded), explanation_html(timeline_of(loaded)), summary["text"]):
        assert said in view and ("found no" in view) == is_clear
    assert (summary["tone"] == "fine") == bool(summary["checks"]) == is_clear


def test_warnings_are_still_given_after_an_uncaught_exception(write_program):
    with pytest.raises(KeyError), graphlab.record() as trace:
        runpy.run_path(str(write_program(STALE + "{}[0]")))
    assert "Warning (stale-gradient)" in str(trace) and "raised KeyError." in str(trace)


@pytest.mark.parametrize(
    ("claim", "steps_to_show", "rest"),
    [
        ("stale gradients", 2, "pass"),
        ("never updated", 3, "opt.zero_grad(); extra.zero_grad()"),
        ("pile up", 5, "opt.zero_grad(); history.append(loss)"),
    ],
)
def test_a_run_too_short_to_show_a_fault_does_not_rule_it_out(run, claim, steps_to_show, rest):
    def trace_of(steps):
        program = program_of(f"""
            opt, history = sgd(net), []
            extra = mlp(4, 4).requires_grad_({"extra" in rest})
            for step in range({steps}):
                loss = net(extra(x)).mean()
                loss.backward()
                opt.step()
                {rest}
        """)
        return run(program).trace

    said = ", ".join(trace_of(steps_to_show - 1).checks)
    assert "lost gradients" in said and claim not in said
    assert len(trace_of(steps_to_show).warnings) == 1


def test_a_step_with_two_callers_has_one_row_for_each_network(run):
    program = program_of("""
        def step(model, opt):
            opt.zero_grad()
            model(x).mean().backward()
            opt.step()

        other = mlp(4, 4)
        opt_n, opt_o = sgd(net), sgd(other)
        step(net, opt_n)
        step(other, opt_o)
        step(net, opt_n)
    """)
    assert [(each.reached, each.applied) for each in run(program).trace.flows] == [(2, 2), (1, 1)]


def test_one_step_of_each_of_two_optimizers_does_not_rule_out_stale_gradients(run):
    program = program_of("""
        for each in (net, mlp(4, 4)):
            each(x).mean().backward()
            sgd(each).step()
    """)
    checks = run(program).trace.checks
    assert "lost gradients" in checks and "stale gradients" not in checks


def test_a_warning_replaces_the_all_clear(run):
    assert "found no" not in str(run(STALE).trace)


@pytest.mark.parametrize(
    ("comment", "is_silenced"),
    [
        ("graphlab: ignore", True),
        ("graphlab: ignore[graph-kept, stale-gradient]", True),
        ("graphlab: ignore[graph-kept]", False),
    ],
)
def test_a_comment_silences_a_line(run, comment, is_silenced):
    trace = run(STALE.replace("COMMENT", comment)).trace
    assert (trace.warnings == []) == is_silenced
    assert ("Silenced: stale-gradient." in str(trace)) == is_silenced
    assert "stale gradients" not in trace.checks


def test_a_kind_can_be_silenced_for_a_block_or_a_cell(write_program):
    from graphlab.notebook.magics.arguments import cell_options, on_options

    with graphlab.record(ignore="stale-gradient") as trace:
        runpy.run_path(str(write_program(STALE)))
    assert (trace.warnings, timeline_of(trace).silenced) == ([], ["stale-gradient"])
    assert cell_options("--ignore=graph-kept,non-finite t").ignore == {"graph-kept", "non-finite"}
    assert on_options("t --ignore graph-kept").name == "t"
    with pytest.raises(graphlab.GraphlabError, match=r"stale-gradient,.* not 'graph-freed'"):
        graphlab.record(ignore=["graph-freed"])


def test_the_command_line_reports_and_silences(write_program, tmp_path):
    script = write_program(STALE + "(net(x) - 9).log().mean().backward()\n")
    done = graphlab_run("--json", tmp_path / "r.json", "--ignore", "stale-gradient", script)
    report = json.loads((tmp_path / "r.json").read_text())
    assert (done.returncode, report["findings"]) == (0, [])
    assert [each["kind"] for each in report["warnings"]] == ["non-finite"]
    assert report["flows"][0]["applied_by"] == ["opt"]
    assert done.stderr.startswith("graphlab: In step 4, the loss was NaN. It began at train.py:")


def test_across_cells_a_warning_is_news_only_while_it_goes_on():
    from graphlab.notebook.magics.across_cells import AcrossCells

    net = nn.Linear(2, 1)
    opt, recording = torch.optim.SGD(net.parameters()), Recording()
    cells = AcrossCells(recording)

    def cell(clears):
        for _ in range(3):
            if clears:
                opt.zero_grad()
            net(torch.ones(2)).backward()
            opt.step()
        news = cells.news()
        return news and [warning.count for warning in news.warnings]

    with recording as trace:
        assert [cell(True), cell(False), cell(True), cell(False)] == [None, [3], None, [6]]
    assert len(trace.warnings) == 1


def test_the_explorer_marks_the_node_in_which_a_late_nan_was_born(run):
    trace = run(
        program_of("""
            opt = sgd(net)
            for step in range(30):
                loss = (net(x) * 0 + (step < 25)).sqrt().mean()
                loss.backward(); opt.step(); opt.zero_grad()
        """)
    ).trace
    scene = build_scene(timeline_of(trace))
    (banner,) = scene["findings"]
    assert "Sqrt" in str(scene["items"][banner["item"]])
    assert banner["item"] in banner["path"]
    for beat in banner["story"]:
        assert (
            scene["places"][scene["steps"][beat["step"]]["place"]]["line"]
            == (scene["places"][beat["place"]]["line"])
        )


def test_a_device_is_waited_for_once_a_backward_however_many_operations_are_watched(accelerator):
    net, x = nn.Linear(4, 4).to(accelerator), torch.ones(8, 4, device=accelerator)
    opt = torch.optim.SGD(net.parameters())
    with graphlab.record() as trace, count_host_waits() as waits:
        for _ in range(12):
            opt.zero_grad(set_to_none=False)
            scores = (net(x).exp() / 3).softmax(1).sqrt().log()
            scores.mean().backward(retain_graph=True)
            scores.square().mean().backward()
            opt.step()
    assert (waits.count, trace.backward_count, trace.warnings) == (24, 24, [])


def test_nothing_is_kept_alive(no_cycle_collector):
    with graphlab.record() as trace:
        net, x = nn.Linear(4, 4), torch.zeros(8, 4, requires_grad=True)
        opt = torch.optim.SGD(net.parameters())
        hidden = net(x) * 0
        loss = hidden.sqrt().log().mean()
        loss.backward(retain_graph=True)
        opt.step()
        alive = [weakref.ref(each) for each in (net, opt, net.weight.grad, x, hidden, loss)]
        del net, opt, x, hidden, loss
        assert [each() for each in alive] == [None] * 6
    assert [warning.kind for warning in trace.warnings] == ["non-finite"]


def test_memory_stays_flat_when_every_round_has_new_leaves(monkeypatch):
    monkeypatch.setattr("graphlab.rules.shared.training._MAX_REMEMBERED", 64)
    net = nn.Linear(2, 1)
    opt = torch.optim.SGD(net.parameters())

    def records_after(rounds):
        for _ in range(rounds):
            opt.zero_grad()
            net(torch.ones(2, requires_grad=True)).backward()
            opt.step()
        gc.collect()
        kinds = (type(each).__module__ for each in gc.get_objects())
        return sum(kind == "graphlab.trace.light_events" for kind in kinds)

    of_other_tests = records_after(0)
    with graphlab.record():
        assert max(records_after(700), records_after(900)) - of_other_tests < 1000


def test_a_recording_inside_another_counts_only_its_own_steps():
    net = nn.Linear(2, 1)
    opt = torch.optim.SGD(net.parameters())
    with Recording():
        for _ in range(20):
            net(torch.ones(2)).backward()
            opt.step()
            opt.zero_grad()
        with Recording() as inner:
            for step in range(5):
                (net(torch.ones(2)) / 100 + 2.5 - step).sqrt().backward()
                opt.step()
    headlines = sorted(warning.headline for warning in inner.warnings)
    assert headlines[0].startswith("In 4 of 5 steps")
    assert headlines[1].startswith("In step 4,")


CHANCES = {
    "": "net(x).mean().backward(); opt.step()",
    "clipping that limits no step": (
        "net(x).mean().backward(); nn.utils.clip_grad_norm_(net.parameters(), 1); opt.step()"
    ),
    "gradients that are used while scaled": (
        "scaler.scale(net(x).mean()).backward(); scaler.step(opt); scaler.update()"
    ),
    "casts of the weights that miss a step": (
        "with torch.autocast('cpu'): net(x).float().mean().backward(); opt.step()"
    ),
    "a model that is left in eval mode": (
        "net(x).mean().backward(); opt.step(); net.eval(); net(x); net.train()"
    ),
    "terms of a loss that train nothing": (
        "(net(x).mean() + net[0].weight.square().sum()).backward(); opt.step()"
    ),
    "probabilities in place of logits": (
        "F.binary_cross_entropy_with_logits(net(x), y.sigmoid()).backward(); opt.step()"
    ),
    "a column that meets a row in a loss": "F.mse_loss(net(x), y).backward(); opt.step()",
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("claim", CHANCES)
def test_the_all_clear_claims_a_check_only_where_the_program_gave_it_a_chance(run, claim):
    program = program_of(f"""
        net.insert(1, nn.Dropout())
        opt, scaler = sgd(net), torch.amp.GradScaler("cpu")
        for step in range(6):
            opt.zero_grad()
            {CHANCES[claim]}
    """)
    checks = run(program).trace.checks
    assert checks and {*checks} & {*CHANCES, "replicas that are not averaged"} == {claim} - {""}
