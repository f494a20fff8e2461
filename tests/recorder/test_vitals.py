"""What is sampled of each step, and that sampling leaves the program alone."""

import math
import sys
import weakref

import pytest
import torch
from device_support import count_host_waits
from torch import nn

import graphlab
from graphlab.api.recording import Recording
from graphlab.api.traces import timeline_of
from graphlab.recorder.observe.training.compiled_steps import CompiledSteps
from graphlab.rules.shared import vitals_log

X = torch.tensor([3.0, 0.0, 0.0, 1.0])


def vitals(trace):
    assert not trace.notices
    return {layer.name: layer for layer in timeline_of(trace).vitals}


def steps_in(trace, name="net"):
    return [sample.step for sample in vitals(trace)[name].samples]


def train(net, opt, steps, x=None):
    for _ in range(steps):
        opt.zero_grad()
        net(torch.randn(8, 4) if x is None else x).square().mean().backward()
        opt.step()


class ThroughData(torch.optim.Optimizer):
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.data = p.data - 0.1 * p.grad
            p.grad = None


def by_hand(net, backward):
    backward()
    net.weight.data -= 0.1 * net.weight.grad
    net.bias.data -= 0.1 * net.bias.grad


def from_grad(net, _):
    gradients = torch.autograd.grad(net(X).sum(), [*net.parameters()])
    for p, gradient in zip(net.parameters(), gradients, strict=True):
        p.data -= 0.1 * gradient


def scaled(net, backward, **options):
    scaler = torch.amp.GradScaler("cpu")
    backward(scaler.scale)
    scaler.step(torch.optim.SGD(net.parameters(), 0.1, **options))


STEPS = {
    "plain": lambda net, run: (run(), torch.optim.SGD(net.parameters(), 0.1).step()),
    "fused": lambda net, run: (run(), torch.optim.SGD(net.parameters(), 0.1, fused=True).step()),
    "through .data": lambda net, run: (run(), ThroughData(net.parameters(), {}).step()),
    "closure": lambda net, run: torch.optim.SGD(net.parameters(), 0.1).step(run),
    "scaled": scaled,
    "scaled and fused": lambda net, run: scaled(net, run, fused=True),
    "by hand": by_hand,
    "by hand, from autograd.grad": from_grad,
}


@pytest.mark.parametrize("how", STEPS)
def test_the_figures_are_those_of_the_step(how):
    net = nn.Linear(4, 1)
    weights = math.hypot(net.weight.norm().item(), net.bias.item())
    with graphlab.record() as trace:
        STEPS[how](net, lambda scale=lambda loss: loss: scale(net(X).sum()).backward())
    layer = vitals(trace)["net"]
    (sample,) = layer.samples
    assert (layer.size, sample.step) == (5, 1)
    expected = math.sqrt(11 / 5), 0.1 * math.sqrt(11) / weights, 0.4
    assert (sample.gradient, sample.update, sample.zeros) == pytest.approx(expected, rel=1e-4)


def test_samples_thin_out_and_are_bounded(monkeypatch):
    net = nn.Linear(4, 1)
    opt = torch.optim.SGD(net.parameters(), 0.01)
    with graphlab.record() as trace:
        train(net, opt, 500)
    steps = steps_in(trace)
    assert steps[:8] == [*range(1, 9)] and 25 < len(steps) < 35 and steps[-1] > 400
    monkeypatch.setattr(vitals_log, "MAX_SAMPLES", 8)
    with graphlab.record() as trace:
        train(net, opt, 60)
    steps = steps_in(trace)
    assert (len(steps), steps[0], steps[-1]) == (8, 1, 51)


def test_layers_are_in_the_order_of_the_forward_and_are_bounded(monkeypatch):
    monkeypatch.setattr(vitals_log, "MAX_LAYERS", 3)
    net = nn.Sequential(*(nn.Linear(4, 4) for _ in range(5)))
    with graphlab.record() as trace:
        train(net, torch.optim.Adam([*net.parameters()][::-1]), 2)
    assert list(vitals(trace)) == ["net.0", "net.2", "net.4"]


def test_the_step_of_a_nan_is_sampled_and_marked(device):
    net, x = nn.Linear(4, 1).to(device), torch.ones(4, device=device)
    opt = torch.optim.SGD(net.parameters(), 0.01)
    with graphlab.record() as trace:
        train(net, opt, 29, x)
        train(net, opt, 3, x * math.nan)
    spoiled = [each.step for each in vitals(trace)["net"].samples if math.isnan(each.gradient)]
    (warning,) = trace.warnings
    assert (spoiled[0], warning.step, warning.layers) == (30, 30, ("net",))


def test_a_nan_in_a_later_model_is_dated_by_that_models_steps(device):
    first, net = nn.Linear(4, 1).to(device), nn.Linear(4, 1).to(device)
    opt, x = torch.optim.SGD(net.parameters(), 0.01), torch.ones(4, device=device)
    with graphlab.record() as trace:
        train(first, torch.optim.SGD(first.parameters(), 0.01), 9, x)
        train(net, opt, 3, x)
        (0 * net(x)).sqrt().sum().backward()  # only the gradients are spoiled
        opt.step()
    spoiled = [each.step for each in vitals(trace)["net"].samples if math.isnan(each.gradient)]
    assert spoiled == [trace.warnings[0].step] == [4]


def test_a_lazy_layer_may_be_built_inside_a_closure():
    net = nn.LazyLinear(1)
    with graphlab.record() as trace:
        torch.optim.SGD(net.parameters(), 0.1).step(lambda: net(X).sum().backward())
    assert [layer.size for layer in vitals(trace).values()] == [5]


def test_the_weights_of_a_replaced_layer_are_named_by_their_line():
    with graphlab.record() as trace:
        net, line = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2)), sys._getframe().f_lineno
        opt = torch.optim.SGD(net.parameters(), 0.1)
        net[1] = nn.Linear(4, 1)
        train(net, opt, 1)
    origin = f"tensor from test_vitals.py:{line}"
    assert list(vitals(trace)) == ["net.0", f"a [2, 4] {origin}", f"a [2] {origin}"]


def test_the_lines_of_an_update_by_hand_are_one_step():
    net = nn.Linear(4, 1)
    with graphlab.record() as trace:
        for x in (X, X, X, X * math.nan):
            net.zero_grad()
            by_hand(net, net(x).sum().backward)
    assert (steps_in(trace), trace.warnings[0].step) == ([1, 2, 3, 4], 4)


def test_a_layer_that_another_optimizer_trains_is_not_called_stopped():
    net, head = nn.Linear(4, 4), nn.Linear(4, 1)
    with graphlab.record() as trace:
        first, both = (
            torch.optim.SGD([*net.parameters(), *head.parameters()], 0.01) for _ in range(2)
        )
        for _ in range(4):
            train(net, first, 1)
            train(lambda x: head(net(x)), both, 1)
    rows = [(layer.name, layer.optimizer) for layer in timeline_of(trace).vitals]
    assert sorted(rows) == [("head", "both"), ("net", "both"), ("net", "first")]
    assert "Vitals of 2 layers" in str(trace)
    assert "no gradient" not in str(trace)


def test_a_parameter_that_is_no_weight_or_bias_is_a_layer_by_itself():
    net = nn.Linear(4, 1)
    net.token, net.extras = nn.Parameter(torch.ones(4)), nn.ParameterList([X + 1, X - 1])
    with graphlab.record() as trace:
        opt = torch.optim.SGD(net.parameters(), 0.01)
        train(lambda x: net(x + net.token + sum(net.extras)), opt, 3)
    sizes = {name: layer.size for name, layer in vitals(trace).items()}
    assert sizes == {"net": 5, "net.token": 4, "net.extras.0": 4, "net.extras.1": 4}


def test_layers_that_first_ran_in_a_constructor_take_the_models_name():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Linear(4, 3))
            self.head = nn.Linear(self.body(X).shape[0], 1)

        def forward(self, x):
            return self.head(self.body(x))

    with graphlab.record() as trace:
        model = Model()
        train(model, torch.optim.SGD(model.parameters(), 0.01), 3)
    assert [*vitals(trace)] == ["model.body.0", "model.head"]
    assert [flow.network for flow in trace.flows] == ["model"]


def test_recordings_that_overlap_count_their_own_steps():
    net = nn.Linear(4, 1)
    opt = torch.optim.SGD(net.parameters(), 0.01)
    with (notebook := Recording()) as whole:
        train(net, opt, 40)
        with graphlab.record() as cell:
            train(net, opt, 3)
        train(net, opt, 40)
        notebook.review()
        train(net, opt, 3)
    assert steps_in(cell) == [1, 2, 3]
    assert {1, 41, 42, 43, 84, 85, 86} < {*steps_in(whole)}


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_large_tensors_update_is_estimated_from_a_part(layout):
    net = nn.Conv2d(32, 64, 3, bias=False).to(memory_format=layout)
    before, x = net.weight.detach().clone(), torch.randn(2, 32, 4, 4)
    random_state = torch.get_rng_state()
    with graphlab.record() as trace:
        train(net, torch.optim.SGD(net.parameters(), 0.1), 1, x)
    assert torch.equal(torch.get_rng_state(), random_state)
    true = (net.weight.dist(before) / before.norm()).item()
    assert vitals(trace)["net"].samples[0].update == pytest.approx(true, rel=0.15)


@pytest.mark.parametrize("sparse", [False, True])
def test_an_update_that_the_part_misses_is_unknown(sparse):
    net = nn.Embedding(50_000, 2, sparse=sparse)
    with graphlab.record() as trace:
        train(net, torch.optim.SGD(net.parameters(), 0.1), 1, torch.tensor([1, 1]))
    (sample,) = vitals(trace)["net"].samples
    assert sample.update is None and sample.gradient > 0 and sample.zeros == 1 - 2 / 100_000


def test_a_sharded_parameter_is_measured_on_its_shard():
    from torch.distributed import tensor as sharding
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        mesh = sharding.init_device_mesh("cpu", (2,))
        weight = nn.Parameter(sharding.DTensor.from_local(torch.ones(3), mesh, [sharding.Shard(0)]))
        with graphlab.record() as trace:
            (2 * weight.to_local()).sum().backward()
            torch.optim.SGD([weight], 0.1).step()
    finally:
        torch.distributed.destroy_process_group()
    layer = vitals(trace)["weight"]
    (sample,) = layer.samples
    assert (layer.size, sample.gradient, sample.update) == pytest.approx((3, 2, 0.2))


def test_sampling_keeps_no_weight_or_optimizer_alive(no_cycle_collector):
    with graphlab.record():
        net = nn.Linear(4, 1)
        opt = torch.optim.SGD(net.parameters(), 0.01)
        train(net, opt, 3)
        references = [weakref.ref(each) for each in (opt, net.weight, net.weight.untyped_storage())]
        del net, opt
        assert [each() for each in references] == [None] * 3


def test_sampling_and_looking_for_a_cause_add_no_wait(accelerator):
    net = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 1)).to(accelerator)
    nn.init.constant_(net[0].bias, -10)
    opt, x = torch.optim.SGD(net.parameters(), 0.01), torch.ones(4, device=accelerator)
    with graphlab.record() as trace, count_host_waits() as waits:
        train(net, opt, 10, x)
    assert waits.count == 10
    assert steps_in(trace, "net.0") == [*range(1, 9), 10]
    assert [each.kind for each in trace.warnings] == ["weights-still"]


COMPILED = {
    "the step": """
        step = torch.compile(opt.step, backend="eager")
        def iteration():
            net(x).square().mean().backward(); step(); opt.zero_grad()
    """,
    "a fused step": """
        opt = torch.optim.Adam(net.parameters(), fused=net.weight.is_cpu)
        step = torch.compile(lambda: opt.step(), backend="aot_eager")
        def iteration():
            net(x).square().mean().backward(); step(); opt.zero_grad()
    """,
    "a function that steps and clears, after a step that is not compiled": """
        @torch.compile(backend="eager")
        def update():
            opt.step(); opt.zero_grad(set_to_none=False)
        updates = iter([lambda: (opt.step(), opt.zero_grad())] + [update] * 11)
        def iteration():
            net(x).square().mean().backward(); next(updates)()
    """,
    "two networks' whole turns": """
        critic = nn.Linear(1, 1)
        opt_critic = torch.optim.SGD(critic.parameters(), 0.1)
        @torch.compile(backend="eager")
        def iteration():
            opt_critic.zero_grad(); critic(net(x).detach()).mean().backward(); opt_critic.step()
            opt.zero_grad(); (-critic(net(x)).mean()).backward(); opt.step()
    """,
}


@pytest.mark.parametrize("name", COMPILED)
def test_a_compiled_step_is_a_step(run, name):
    source = f"""
    def main():
        net, x = nn.Linear(4, 1), torch.randn(8, 4)
        opt = torch.optim.SGD(net.parameters(), 0.1)
        {COMPILED[name]}
        for _ in range(12):
            iteration()
    main()
    """
    with graphlab.clean_slate():
        outcome = run(source)
    outcome.assert_no_warning()
    samples = vitals(outcome.trace)["net"].samples
    assert [each.step for each in samples] == [*range(1, 9), 10, 12]
    assert all(each.update > 0 and each.gradient > 0 for each in samples)


def test_a_compiled_forward_is_not_searched_for_a_step_for_ever(monkeypatch):
    searches, get_ready = [], CompiledSteps.get_ready
    monkeypatch.setattr(CompiledSteps, "get_ready", lambda self: searches.append(get_ready(self)))
    with graphlab.clean_slate(), graphlab.record():
        forward = torch.compile(lambda x: x + 1, backend="eager")
        for _ in range(300):
            forward(X)
    assert 0 < len(searches) < 300


def test_weights_that_moved_unseen_were_updated(run):
    run("""
    def main():
        net, head, x = nn.Linear(4, 4), nn.Linear(4, 1), torch.randn(8, 4)
        opt = torch.optim.SGD(head.parameters(), 0.1)
        arrays = [p.detach().numpy() for p in net.parameters()]
        for _ in range(12):
            net.zero_grad(); opt.zero_grad()
            head(net(x)).square().mean().backward()
            opt.step()
            for array in arrays:
                array -= 0.01
    main()
    """).assert_no_warning()
