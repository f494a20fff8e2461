"""Which backward calls put gradient into what a step consumed."""

import pytest

from graphlab.trace.events import Step


def test_a_step_fed_by_two_lines_shows_both_in_the_table(run):
    outcome = run("""
        w = torch.ones(1, requires_grad=True)
        opt = torch.optim.SGD([w], 0.1)
        w.exp().backward()
        w.sin().backward()
        opt.step()
    """)
    outcome.assert_healthy()
    rows = [(flow.place.line, flow.network, flow.appliers) for flow in outcome.trace.flows]
    assert rows == [(4, "w", ("opt",)), (5, "w", ("opt",))]


@pytest.mark.parametrize("when", [2, 45])
def test_a_weight_that_is_swapped_stays_its_optimizers(run, when):
    outcome = run(f"""
        net = nn.Linear(2, 1)
        opt = torch.optim.SGD(net.parameters(), 0.01)
        for step in range(60):
            opt.zero_grad(); net(torch.ones(2)).sum().backward(); opt.step()
            if step == {when}:
                torch.utils.swap_tensors(net.weight, nn.Parameter(torch.ones(1, 2)))
    """)
    assert outcome.error is None and outcome.trace.warnings == []
    assert [(flow.reached, flow.applied) for flow in outcome.trace.flows] == [(60, 60)]


def test_a_gradient_that_is_swapped_along_is_not_lost(run):
    outcome = run("""
        torch.__future__.set_swap_module_params_on_conversion(True)
        try:
            net = nn.Linear(2, 1)
            opt = torch.optim.SGD(net.parameters(), 0.01)
            for step in range(6):
                opt.zero_grad()
                net(torch.ones(2, dtype=net.bias.dtype)).sum().backward()
                if step == 3:
                    net.double()
                opt.step()
        finally:
            torch.__future__.set_swap_module_params_on_conversion(False)
    """)
    assert outcome.error is None and outcome.trace.warnings == []


def test_layers_in_a_plain_list_are_not_called_the_whole_model(run):
    outcome = run("""
        model = nn.Linear(2, 1)
        model.hidden = [nn.Linear(2, 2), nn.Linear(2, 2)]
        opt = torch.optim.SGD(model.parameters(), 0.1)
        model(model.hidden[1](model.hidden[0](torch.ones(2)))).backward()
        opt.step()
    """)
    rows = {flow.network: flow.applied for flow in outcome.trace.flows}
    assert rows == {"model": 1, "model.hidden": 0}


def test_a_missing_zero_grad_gets_a_warning(run):
    outcome = run("""
        w = torch.ones(1, requires_grad=True)
        opt = torch.optim.SGD([w], 0.1)
        for _ in range(2):
            w.exp().backward()
            opt.step()
    """)
    assert [warning.kind for warning in outcome.trace.warnings] == ["stale-gradient"]


def feeds(run, body):
    trace = run(f"""
        net, x = nn.Linear(2, 1), torch.ones(2, requires_grad=True)
        opt = torch.optim.SGD(net.parameters(), 0.1)
        a = lambda: net(x).backward()
        b = lambda: net(x).backward()
        {body}
    """).trace
    step = [event for event in trace.events if isinstance(event, Step)][-1]
    assert (step.name, step.action) == ("opt", "SGD")
    fed = {gradient.leaf.name: gradient.fed_by for gradient in step.gradients}
    return [feed.action and feed.place.text[0] for feed in fed.get("net.weight", ())]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a(); b(); opt.step()", ["a", "b"]),
        ("a(); opt.step(); b(); opt.step()", ["a", "b"]),
        ("a(); opt.zero_grad(); b(); opt.step()", ["b"]),
        ("a(); opt.zero_grad(set_to_none=False); b(); opt.step()", ["b"]),
        ("a(); net.zero_grad(); b(); opt.step()", ["b"]),
        ("a(); net.weight.grad.data.zero_(); b(); opt.step()", ["b"]),
        ("a(); net.bias.grad.zero_(); b(); opt.step()", ["a", "b"]),
        ("a(); net(x).backward(inputs=[net.bias]); opt.step()", ["a"]),
        ("a(); torch.autograd.grad(net(x), net.weight); opt.step()", ["a"]),
        ("a(); opt.zero_grad(); opt.step()", []),
        ("a(); net.weight.grad = torch.ones(1, 2); b(); opt.step()", [None, "b"]),
        ("opt.step(a)", ["a"]),
        (
            "c = __import__('torch.utils.checkpoint').utils.checkpoint;"
            " c.checkpoint(net, x, use_reentrant=True).backward(); opt.step()",
            ["c"],
        ),
    ],
)
def test_feeds(run, body, expected):
    assert feeds(run, body) == expected
