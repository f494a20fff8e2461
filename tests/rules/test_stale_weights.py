"""A forward that does not see the step, because it uses an old cast of the weights."""

import pytest
from training_programs import each, program_of

pytestmark = pytest.mark.cpu_only
ROUND = "opt.zero_grad(); net(x).float().mean().backward()"


@each(
    {
        "a block around the loop": f"""
            opt = sgd(net)
            with torch.autocast("cpu"):  # culprit
                for step in range(6):
                    with torch.autocast("cpu"):
                        {ROUND}
                    opt.step()
        """,
        "a decorator on its caller": f"""
            opt = sgd(net)
            def step():
                {ROUND}; opt.step()
            @torch.autocast("cpu")  # culprit
            def train():
                for _ in range(6): step()
            train()
        """,
        "late, with an update by hand": """
            def step():
                net.zero_grad(); net(x).float().mean().backward()
                with torch.no_grad():
                    for w in net.parameters(): w -= 0.01 * w.grad
            for steps in [1] * 30 + [6]:
                with torch.autocast("cpu"):  # culprit
                    for _ in range(steps): step()
        """,
        "a cast of the program's own, below another function's decorator": """
            @torch.autocast("cpu")
            def unrelated(): pass
            w = nn.Parameter(torch.ones(4)); opt = torch.optim.SGD([w], 0.1)
            wide = w.double()  # culprit
            for step in range(6):
                opt.zero_grad(); (x * wide).mean().backward(); opt.step()
        """,
    }
)
def test_an_old_cast(run, program):
    run(program).warning("stale-weights")


@each(
    {
        "a block for each round": f"""
            opt = sgd(net)
            for step in range(6):
                with torch.autocast("cpu"):
                    {ROUND}; opt.step()
        """,
        "accumulating in one block": """
            opt = sgd(net)
            for step in range(6):
                with torch.autocast("cpu"):
                    for part in range(3): net(x).float().mean().backward()
                opt.step(); opt.zero_grad()
        """,
        "no cache": f"""
            opt = sgd(net)
            with torch.autocast("cpu", cache_enabled=False):
                for step in range(6):
                    {ROUND}; opt.step()
        """,
    }
)
def test_a_new_cast(run, program):
    run(program).assert_no_warning()


def test_the_advice_lets_the_loss_see_the_steps(run):
    source = """
        opt, losses = sgd(net), set()
        for step in range(6):
            with torch.autocast("cpu"):
                loss = F.mse_loss(net(x), y + 3)
            opt.zero_grad(); loss.backward(); opt.step(); losses.add(loss.item())
        assert len(losses) == 6
    """
    run(program_of(source)).assert_no_warning()
