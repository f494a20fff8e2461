"""Replicas whose forward goes round the DDP wrapper."""

import socket

import pytest
import torch.distributed as dist
from training_programs import each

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
