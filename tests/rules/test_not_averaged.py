"""Replicas whose forward goes round the DDP wrapper."""

import socket

import pytest
import torch.distributed as dist
from training_programs import each, program_of

pytestmark = pytest.mark.cpu_only
START = """
import torch.distributed as dist
class Net(nn.Module):
    def __init__(self):
        super().__init__(); self.body = mlp()
    def forward(self, x): return self.score(x)
    def score(self, x): return self.body(x).mean()
plain = Net()
model, opt = nn.parallel.DistributedDataParallel(plain), sgd(plain)
"""


@pytest.fixture(autouse=True)
def process_group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize("call", ["model.module", "plain", "model.module.score"])
@each(
    {
        "from the start": START
        + """
for step in range(20):
    loss = CALL(x)  # culprit
    opt.zero_grad(); loss.backward(); opt.step()
    dist.all_reduce(loss.detach().clone())
    with torch.no_grad(): model(x)
""",
        "in a second stage": START
        + """
for step in range(20):
    opt.zero_grad(); model(x).backward(); opt.step()
for step in range(20):
    opt.zero_grad(); CALL(x).backward(); opt.step()  # culprit
""",
    }
)
def test_a_forward_that_goes_round(run, program, call):
    warning = run(program.replace("CALL", call)).warning("not-averaged")
    assert warning.count == 20 and "Call model(…) here" in warning.message
    run(program.replace("CALL", "model")).assert_no_warning()


@each(
    {
        name: START + "for step in range(20):" + body
        for name, body in {
            "accumulating": """
    plain(x).backward()
    with model.no_sync(): model(x).backward()
    model(x).backward(); opt.step(); opt.zero_grad()
""",
            "wrapped anew for a second stage": """
    if step == 10: first, model = model, nn.parallel.DistributedDataParallel(plain)
    opt.zero_grad(); model(x).backward(); opt.step()
""",
            "averaging by hand": """
    opt.zero_grad(); plain(x).backward()
    for w in plain.parameters(): dist.all_reduce(w.grad)
    opt.step()
""",
            "a generator's loss that only passes through": """
    if step == 0: maker = mlp(4, 4); other = sgd(maker)
    opt.zero_grad(); model(maker(x).detach()).backward(); opt.step()
    other.zero_grad(); model.module(maker(x)).neg().backward(); other.step()
""",
        }.items()
    }
)
def test_gradients_that_are_averaged(run, program):
    run(program).assert_no_warning()


def test_a_loss_that_passes_through_is_not_blamed_for_a_later_fault(run):
    source = """
maker = mlp(4, 4); other = sgd(maker)
for step in range(20):
    opt.zero_grad()
    if step < 15: model(x).backward()
    else: plain(x).backward()  # culprit
    opt.step()
    other.zero_grad(); plain(maker(x)).backward(); other.step()
"""
    assert run(program_of(START + source)).warning("not-averaged").count == 5


@pytest.mark.parametrize("by_hand", [False, True])
def test_the_all_clear_claims_it_unless_the_program_may_average_by_itself(run, by_hand):
    source = f"""
for step in range(5):
    opt.zero_grad(); model(x).backward()
    if {by_hand}: dist.all_reduce(plain.body[0].weight.grad)
    opt.step()
"""
    checks = run(program_of(START + source)).trace.checks
    assert checks and ("replicas that are not averaged" in checks) != by_hand


def test_a_wrapper_that_is_left_in_eval_mode(run):
    source = """
plain.body.append(nn.Dropout())
for step in range(8):
    opt.zero_grad(); model(x).backward(); opt.step()
    model.eval()  # culprit
    with torch.no_grad(): model(x)
"""
    run(program_of(START + source)).warning("left-in-eval")
