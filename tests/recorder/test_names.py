import pytest

FAULT = """
        def train(net):
            loss = net(torch.ones(2, requires_grad=True)).sum()
            with torch.no_grad():
                net[0].weight.add_(1)
            loss.backward()
        make = lambda: nn.Sequential(nn.Linear(2, 1))
"""


@pytest.mark.parametrize(
    ("program", "name"),
    [
        ("critic = make(); train(critic)", "critic.0.weight"),
        ("nets = [make(), make()]; train(nets[1])", "nets[1].0.weight"),
        ("nets = [make()]\n        for each in nets: train(each)", "nets[0].0.weight"),
        ("critic = make(); nets = [critic]; train(critic)", "critic.0.weight"),
        ("nets = {'D': make()}; train(nets['D'])", "nets['D'].0.weight"),
        ("parts = {'net': make()}; train(**parts)", "net.0.weight"),
        ("gan = nn.ModuleDict({'d': make()}); d = gan.d; train(d)", "gan.d.0.weight"),
        (
            "import types; trainer = types.SimpleNamespace(critic=make()); train(trainer.critic)",
            "trainer.critic.0.weight",
        ),
        (
            "class Trainer:\n"
            "            def fit(self):\n"
            "                self.critic = make(); self.critic(torch.ones(2)); train(self.critic)\n"
            "        Trainer().fit()",
            "critic.0.weight",
        ),
        (
            "critic = make(); nn.utils.vector_to_parameters(torch.ones(3), critic.parameters())\n"
            "        train(critic)",
            "critic.0.weight",
        ),
    ],
)
def test_a_parameter_has_the_users_name(run, program, name):
    tensor = run(f"{FAULT}        {program}").trace.findings[0].tensor
    assert (tensor.name, tensor.shape) == (name, [1, 2])


def test_operations_have_module_paths_lines_and_variables(run, default_device):
    trace = run("""
        def score(x):
            return critic(x)
        critic = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
        result = score(torch.ones(1, 2))
    """).trace
    linear, tanh = (event for event in trace.events if event.nodes)
    assert [(op.module.path, op.module.kind) for op in (linear, tanh)] == [
        ("critic.0", "Linear"),
        ("critic.1", "Tanh"),
    ]
    assert (tanh.place.line, [caller.line for caller in tanh.place.callers][:1]) == (3, [5])
    assert [op.nodes[0].name for op in (linear, tanh)] == [None, "result"]
    assert all(
        node.shape is not None and node.device.startswith(default_device) for node in linear.nodes
    )


def test_looking_for_names_runs_none_of_the_users_code(run):
    run("""
        class Touchy:
            def __getattribute__(self, name):
                raise SystemExit(name)
        touchy = [Touchy()]
        nn.Linear(1, 1)(torch.ones(1)).backward()
    """).assert_healthy()
