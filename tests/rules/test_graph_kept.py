"""Finished graphs that pile up, and graphs that are kept for a reason."""

import re
import textwrap

import pytest
from training_programs import each, program_of

BROKEN = {
    "an ensemble's losses": """
        nets, losses = [mlp() for _ in range(3)], []
        optimizers = [sgd(each) for each in nets]
        for step in range(12):
            outputs = [each(x) for each in nets]
            for out, opt in zip(outputs, optimizers):
                loss = F.mse_loss(out, y)
                opt.zero_grad(); loss.backward(); opt.step()
                losses.append(loss)  # culprit
    """,
    "a list of losses": """
        losses, scores = [], []
        opt = sgd(net)
        for step in range(8):
            out = net(x)
            loss = F.mse_loss(out, y)
            (loss / 2).backward(); opt.step(); opt.zero_grad()
            scores.append(loss.item())
            losses.append(loss)  # culprit
    """,
    "a long list of numbers that then takes tensors": """
        opt, losses = sgd(net), [0.0] * 5000
        for step in range(8):
            loss = net(x).mean()
            loss.backward(); opt.step(); opt.zero_grad()
            losses.append(loss)  # culprit
    """,
    "a history by name": """
        history = collections.defaultdict(list)
        opt = sgd(net)
        for step in range(8):
            out = net(x)
            loss = F.mse_loss(out, y)
            (loss / 2).backward(); opt.step(); opt.zero_grad()
            history["step"].append(step)
            history["loss"].append(loss)  # culprit
    """,
    "outputs by step": """
        outputs = {}
        opt = sgd(net)
        for step in range(8):
            out = net(x)
            loss = F.mse_loss(out, y)
            (loss / 2).backward(); opt.step(); opt.zero_grad()
            outputs[step] = out.cpu()  # culprit
    """,
    "a meter": """
        class Meter:
            total = count = 0
            def update(self, value):
                self.total += value * 16  # culprit
                self.count += 16
                self.average = self.total / self.count
        meter = Meter()
        opt = sgd(net)
        for step in range(8):
            out = net(x)
            loss = F.mse_loss(out, y)
            (loss / 2).backward(); opt.step(); opt.zero_grad()
            meter.update(loss)
    """,
    "a running average that starts late and is reset": """
        average = 0
        opt = sgd(net)
        for step in range(50):
            out = net(x)
            loss = F.mse_loss(out, y)
            (loss / 2).backward(); opt.step(); opt.zero_grad()
            average = 0.9 * average + 0.1 * loss if 30 < step < 40 else 0  # culprit
    """,
    "a bank of features": """
        bank = torch.zeros(8, 16, 1)
        opt = sgd(net)
        for step in range(8):
            out = net(x)
            loss = F.mse_loss(out, y)
            (loss / 2).backward(); opt.step(); opt.zero_grad()
            bank[step] = out  # culprit
    """,
    "a replay buffer of values that have had no backward": """
        Move = collections.namedtuple("Move", "state value")
        class Agent:
            def __init__(self):
                self.memory = collections.deque(maxlen=1000)
            def remember(self, *move):
                self.memory.append(Move(*move))  # culprit
        agent = Agent()
        opt = sgd(net)
        for step in range(30):
            out = net(x)
            loss = F.mse_loss(out, y)
            (loss / 2).backward(); opt.step(); opt.zero_grad()
            agent.remember(x, net(x).max())
    """,
    "a hook that stores activations": """
        seen = []
        net[1].register_forward_hook(lambda module, inputs, output: seen.append(output))  # culprit
        opt = sgd(net)
        for step in range(8):
            out = net(x)
            loss = F.mse_loss(out, y)
            (loss / 2).backward(); opt.step(); opt.zero_grad()
    """,
    "a sum whose old terms every backward runs again": """
        net, total = nn.Linear(4, 1), 0
        opt = sgd(net)
        for step in range(8):
            total = total + net(x).square().mean()  # culprit
            opt.zero_grad(); total.backward(retain_graph=True); opt.step()
    """,
}

HEALTHY = {
    "an ensemble whose forwards all come first": """
        nets = [mlp() for _ in range(8)]
        optimizers = [sgd(each) for each in nets]
        for step in range(12):
            outputs = [each(x) for each in nets]
            for out, opt in zip(outputs, optimizers):
                opt.zero_grad(); F.mse_loss(out, y).backward(); opt.step()
    """,
    "numbers and detached tensors": """
        losses, total = [], 0
        opt = sgd(net)
        for step in range(30):
            out = net(x)
            loss = F.mse_loss(out, y)
            (loss / 2).backward(); opt.step(); opt.zero_grad()
            losses.append((loss.item(), out.detach()))
            total += loss.detach()
    """,
    "the best and the last": """
        best = None
        opt = sgd(net)
        for step in range(30):
            out = net(x)
            loss = F.mse_loss(out, y)
            (loss / 2).backward(); opt.step(); opt.zero_grad()
            best, last = min(best or loss, loss), loss
    """,
    "a short window": """
        recent = collections.deque(maxlen=6)
        opt = sgd(net)
        for step in range(30):
            out = net(x)
            loss = F.mse_loss(out, y)
            (loss / 2).backward(); opt.step(); opt.zero_grad()
            recent.append(loss)
    """,
    "a sum over the batches of one step": """
        opt = sgd(net)
        for step in range(6):
            total = 0
            for row in x:
                loss = net(row).mean()
                loss.backward()
                total += loss
            opt.step(); opt.zero_grad()
    """,
    "log-probabilities that wait while a critic learns": """
        actor = mlp(4, 2)
        opt_a, opt_c = sgd(actor), sgd(net)
        for episode in range(3):
            log_probabilities = []
            for row in x[: 12 if episode < 2 else 7]:
                log_probabilities.append(actor(row).log_softmax(0)[0])
                opt_c.zero_grad(); net(row).square().mean().backward(); opt_c.step()
            if episode < 2:
                opt_a.zero_grad(); sum(log_probabilities).backward(); opt_a.step()
    """,
    "truncated backpropagation through time": """
        cell, state = nn.GRUCell(4, 4), torch.zeros(16, 4)
        opt = sgd(cell)
        for step in range(20):
            state = state.detach()
            for _ in range(3):
                state = cell(x, state)
            opt.zero_grad(); state.mean().backward(); opt.step()
    """,
    "a long rollout in eval mode that is then trained on": """
        net.eval()
        opt = sgd(net)
        for step in range(2):
            total = 0
            for row in x:
                total += net(row).square().mean()
            opt.zero_grad(); total.backward(); opt.step()
    """,
}


@each(BROKEN)
def test_broken(run, program):
    run(program).warning("graph-kept")


@each(HEALTHY)
def test_healthy(run, program):
    run(program).assert_no_warning()


def test_it_says_how_much_the_pile_grows(run):
    source = """
        opt, kept = sgd(net), []
        for step in range(20):
            loss = net(x).exp().sum()
            loss.backward(retain_graph=True); opt.step(); opt.zero_grad()
            kept.append(loss)  # culprit
    """
    warning = run(program_of(source)).warning("graph-kept")
    assert warning.headline == "kept kept the graphs of 20 steps alive at once."
    # The results of tanh and exp. All the graphs share x, so no step adds that.
    assert f"adds 7 nodes and {4 * (16 * 8 + 16)} bytes" in warning.message


@pytest.mark.parametrize("first", [0, 20])
def test_a_generators_forward_counts_for_the_generators_loss(run, first):
    program = f"""
        critic, losses = mlp(1), []
        opt_g, opt_d = sgd(net), sgd(critic)
        for step in range({first} + 30):
            fake = net(x)
            opt_d.zero_grad(); (critic(fake.detach()) - critic(y)).mean().backward(); opt_d.step()
            loss = -critic(fake).mean()
            opt_g.zero_grad()
            loss.backward()
            opt_g.step()
            if step >= {first}:
                losses.append(loss)  # culprit
    """
    trace = run(program_of(program)).trace
    (warning,) = trace.warnings
    assert "30 steps" in warning.headline and "adds 12 nodes" in warning.message
    assert re.search(r"finished .* loss.backward", str(trace))


@pytest.mark.parametrize(
    ("start", "kept"),
    [
        ("given = x", "total += loss"),
        ("given, other = x, net(x)", "kept.append(loss)"),
        ("given, ahead = ahead, x + net[2].bias", "kept.append(loss)"),
    ],
    ids=["a total", "beside a graph with no backward", "begun a step ahead"],
)
def test_every_step_of_a_long_pile_is_counted(run, start, kept):
    program = f"""
        opt, total, kept, ahead = sgd(net), 0, [], x
        for step in range(60):
            {start}
            loss = F.mse_loss(net(given), y)
            opt.zero_grad(); loss.backward(); opt.step()
            {kept}
    """
    (warning,) = run(program_of(program)).trace.warnings
    assert "60 steps" in warning.headline


def test_what_is_computed_after_the_backward_counts_in_full(run):
    source = """
        opt, kept = sgd(net), []
        for step in range(8):
            out = net(x)
            out.sum().backward(); opt.step(); opt.zero_grad()
            kept.append(out.exp().mean())  # culprit
    """
    warning = run(program_of(source)).warning("graph-kept")
    assert f"adds 7 nodes and {4 * 16} bytes" in warning.message  # The result of exp.


def test_a_pile_that_no_variable_leads_to(run):
    source = """
        opt, keep = sgd(net), [].append
        for step in range(321):
            loss = net[0](x).mean() + net[2].weight.sum() + net[2].bias.sum()
            loss.backward(); opt.step(); opt.zero_grad(); keep(loss)
    """
    assert run(program_of(source)).warning("graph-kept").count == 321


TRAINING = """
opt = sgd(net)
for step in range(12):
    opt.zero_grad(); net(x).mean().backward(); opt.step()
"""
VALIDATIONS = {
    "a sum": """
total = 0
for batch in range(40):
    total += F.mse_loss(net(x), y)  # culprit
""",
    "a list in a function": """
def validate():
    outputs = []
    for batch in range(40):
        outputs.append(net(x))  # culprit
    return torch.cat(outputs).mean().item()
validate()
""",
    "a meter": """
class Meter:
    def __init__(self): self.sums = {"loss": 0.0}
    def update(self, loss):
        self.sums["loss"] = self.sums["loss"] + loss * 16  # culprit
meter = Meter()
for batch in range(40):
    meter.update(F.mse_loss(net(x), y))
""",
    "a tensor that grows": """
scores = torch.empty(0, 1)
for batch in range(40):
    scores = torch.cat([scores, net(x)])  # culprit
""",
    "a recurrent network": """
cell, total = nn.GRUCell(4, 4), 0
for batch in range(40):
    state = cell(x, cell(x, cell(x)))
    total = total + net(state).mean()  # culprit
""",
}


@each({name: TRAINING + source for name, source in VALIDATIONS.items()})
def test_graphs_that_pile_up_in_validation(run, program):
    warning = run(program).warning("graph-kept")
    assert "with torch.no_grad():" in warning.message
    before, validation = program.split(TRAINING)
    followed = textwrap.indent(validation, "    ")
    run(f"{before}{TRAINING}with torch.no_grad():{followed}").assert_no_warning()


@each(
    {
        "only numbers are kept": TRAINING
        + "total = sum([net(x).mean().item() for batch in range(40)])",
        "one long recurrence": TRAINING
        + """
cell, state, outputs = nn.GRUCell(4, 4), None, []
for time in range(60):
    state = cell(x, state)
    outputs.append(net(state))
""",
        "episodes that grow": TRAINING
        + """
for length in (20, 60, 150):
    terms = []
    for time in range(length):
        terms.append(net(x).mean())
    opt.zero_grad(); sum(terms).backward(); opt.step()
""",
        "a sum whose slope is taken": TRAINING
        + """
total = 0
for batch in range(40):
    total = total + net(x).mean()
torch.autograd.grad(total, net[2].weight)
""",
    }
)
def test_forwards_that_are_no_pile(run, program):
    run(program).assert_no_warning()


def test_an_episode_that_the_end_of_the_run_cuts_short(run):
    program = program_of("""
        opt, scores = sgd(net), []
        for length in (5, 8, 40):
            for _ in range(length): scores.append(net(x).mean())
            if length < 40:
                opt.zero_grad(); torch.stack(scores).sum().backward(); opt.step(); scores.clear()
    """)
    run(program).assert_no_warning()
