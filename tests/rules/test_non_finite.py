"""Where a NaN or an infinity was born, and the ones that do no harm."""

import pytest
import torch
from training_programs import each, program_of

import graphlab

BROKEN = {
    "log of a probability of zero": """
        opt = sgd(net)
        for step in range(4):
            p = (net(x) * 1e4).sigmoid()
            loss = -(p.log() + (1 - p).log()).mean()  # culprit
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "acos at one": """
        opt = sgd(net)
        for step in range(4):
            cosine = (net(x) * 1e4).clamp(-1, 1) + 0 * net(x)
            loss = cosine.acos().mean()  # culprit
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a fractional power at zero": """
        opt = sgd(net)
        for step in range(4):
            error = (net(x) - net(x)).abs()
            loss = (error ** 0.5).mean()  # culprit
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a row that is all masked": """
        opt = sgd(net)
        for step in range(4):
            scores = net(x).expand(16, 3).masked_fill(y > 2 - step, -torch.inf)
            weights = scores.softmax(1)  # culprit
            loss = weights.square().mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "attention over nothing but padding": """
        attention = nn.MultiheadAttention(4, 2)
        padding = torch.tensor([[False] * 8, [True] * 8])
        opt = sgd(net, attention)
        for step in range(4):
            tokens = x.view(8, 2, 4)
            mixed, _ = attention(tokens, tokens, tokens, key_padding_mask=padding)  # culprit
            loss = net(mixed).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "the mean of no values": """
        opt = sgd(net)
        for step in range(4):
            errors = (net(x) - y).square()
            rare = errors[y > step].mean()  # culprit
            loss = errors.mean() + rare
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "every target ignored": """
        opt = sgd(net)
        for step in range(4):
            labels = torch.full((16,), -100 if step == 2 else 0)
            loss = F.cross_entropy(net(x), labels)  # culprit
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "the range of one return, outside any graph": """
        opt = sgd(net)
        for step in range(4):
            returns = y[: 4 - step]
            returns = (returns - returns.min()) / (returns.max() - returns.min())  # culprit
            loss = (net(x[: 4 - step]) * returns).sum()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a constant feature, scaled before the loop": """
        x[:, 2] = 1
        x = (x - x.mean(0)) / x.std(0)  # culprit
        opt = sgd(net)
        for step in range(4):
            loss = F.mse_loss(net(x), y)
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a missing value in a late batch": """
        x[13, 1] = torch.nan
        opt = sgd(net)
        for step in range(4):
            out = net(x[4 * step : 4 * step + 4])  # culprit
            loss = out.square().mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a missing target": """
        y[3] = torch.nan
        opt = sgd(net)
        for step in range(4):
            out = net(x)
            loss = F.mse_loss(out, y)  # culprit
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a missing target that is masked too late": """
        y[3] = torch.nan
        opt = sgd(net)
        for step in range(4):
            errors = (net(x) - y) ** 2  # culprit
            loss = errors[~y.isnan()].mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "an overflow in the branch that is not taken": """
        opt = sgd(net)
        for step in range(4):
            out = net(x) * 1e4
            soft = torch.log1p(out.exp())  # culprit
            loss = torch.where(out > 20, out, soft).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "the entropy of masked logits": """
        opt = sgd(net)
        for step in range(4):
            logits = net(x).expand(16, 2).masked_fill(torch.tensor([True, False]), -torch.inf)
            log_p = logits.log_softmax(1)
            entropy = log_p.exp() * log_p  # culprit
            loss = entropy.sum()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a harmless birth comes before the real one": """
        opt = sgd(net)
        for step in range(4):
            out = net(x)
            tame = torch.nan_to_num(y.log()) + out.relu().sqrt()
            loss = tame.mean() + (out + 9 - 6 * step).log().mean()  # culprit
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a weight that was never initialised": """
        net.scale = nn.Parameter(torch.full((1,), torch.nan))  # culprit
        opt = sgd(net)
        for step in range(4):
            loss = (net(x) * net.scale).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "Adam in half precision": """
        net, x = net.half(), x.half()
        opt = torch.optim.Adam(net.parameters())
        for step in range(3):
            opt.zero_grad()
            (net(x * 0).float().mean() * 1e-3).backward()
            opt.step()  # culprit
    """,
    "a learning rate that is far too large": """
        opt = torch.optim.SGD(net.parameters(), lr=1e3)
        for step in range(20):
            loss = F.mse_loss(net(x), y)  # culprit
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a custom backward": """
        class Root(torch.autograd.Function):
            forward = staticmethod(lambda ctx, value: value.abs())
            backward = staticmethod(lambda ctx, gradient: gradient / 0)
        opt = sgd(net)
        for step in range(4):
            loss = Root.apply(net(x)).mean()  # culprit
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "under a GradScaler, which then skips every step": """
        opt, scaler = sgd(net), torch.amp.GradScaler(x.device.type)
        for step in range(12):
            loss = (net(x) - net(x)).square().sqrt().mean()  # culprit
            opt.zero_grad()
            scaler.scale(loss).backward(); scaler.step(opt); scaler.update()
    """,
    "a guard skips every step": """
        opt = sgd(net)
        for step in range(12):
            opt.zero_grad()
            (net(x) * 0).sqrt().mean().backward()  # culprit
            if nn.utils.clip_grad_norm_(net.parameters(), 1).isfinite():
                opt.step()
    """,
    "in the gradient penalty of a flat critic": """
        opt = sgd(net)
        for step in range(4):
            inputs = x.clone().requires_grad_()
            (slope,) = torch.autograd.grad((net(inputs) * 0).sum(), inputs, create_graph=True)
            loss = (slope.square().sum(1).sqrt() - net(x)[:, 0]).mean()  # culprit
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "gradients that the program applies itself": """
        for step in range(3):
            loss = (net(x) * 0).sqrt().mean()  # culprit
            torch.autograd.grad(loss, list(net.parameters()))
    """,
}

HEALTHY = {
    "an attention mask": """
        opt = sgd(net)
        for step in range(4):
            scores = (net(x) @ net(x).T).masked_fill(torch.ones(16, 16).triu(1) > 0, -torch.inf)
            loss = (scores.softmax(1) @ y).mean() - scores.log_softmax(1)[:, 0].mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "the logarithm of a mask": """
        opt = sgd(net)
        for step in range(4):
            loss = (net(x) + torch.eye(16).log()).logsumexp(1).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "an infinite slope that is masked again": """
        opt = sgd(net)
        for step in range(4):
            loss = net(x).relu().sqrt().mean() + (net(x) * 0).norm()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a metric that is not a number": """
        opt = sgd(net)
        for step in range(4):
            loss = F.mse_loss(net(x), y)
            recall = (y > 9).sum() / (y > 9).sum()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "missing values that are masked first": """
        y[3] = torch.nan
        opt = sgd(net)
        for step in range(4):
            loss = (net(x) - y)[~y.isnan()].square().mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "forbidden transitions in a weight": """
        net.table = nn.Parameter(torch.tensor([0.0, -torch.inf]))
        opt = sgd(net)
        for step in range(4):
            loss = (net(x) + net.table).logsumexp(1).mean()
            loss.backward(); opt.step(); opt.zero_grad()
    """,
    "a scale that overflows at first": """
        opt, scale = sgd(net), 1e38
        for step in range(8):
            opt.zero_grad()
            ((net(x * 1e4) * 1e3).sin().mean() * scale).backward()
            if all(p.grad.isfinite().all() for p in net.parameters()):
                for p in net.parameters():
                    p.grad /= scale
                opt.step()
            else:
                scale /= 1e3
    """,
    "batched gradients": """
        out = net(x).abs().sqrt()
        torch.autograd.grad(out, net[2].weight, torch.ones(2, 16, 1), is_grads_batched=True)
    """,
    "sparse and complex gradients": """
        table, phase = nn.Embedding(9, 4, sparse=True), nn.Linear(4, 4, dtype=torch.cfloat)
        phase(table(torch.arange(3)).cfloat()).abs().sum().backward()
    """,
}


@each(BROKEN)
def test_broken(run, program):
    run(program).warning("non-finite")


@each(HEALTHY)
def test_healthy(run, program):
    run(program).assert_no_warning()


def test_it_says_when_from_what_and_whom_it_reached(run, capsys):
    source = """
        opt = sgd(net)
        for step in range(1, 31):
            floor = 0 if step == 25 else 1
            loss = (net(x) * 0 + floor).sqrt().mean()  # culprit
            loss.backward(); opt.step(); opt.zero_grad()
            print("after", step, file=__import__("sys").stderr)
    """
    warning = run(program_of(source)).warning("non-finite")
    assert warning.headline == "In step 25, the gradients of net stopped being finite."
    assert "in the backward of sqrt" in warning.message
    assert "16 values of 0" in warning.story[0].note
    assert warning.count == 6
    printed = capsys.readouterr().err
    assert printed.index("after 24") < printed.index(warning.headline) < printed.index("after 26")


@pytest.mark.parametrize(
    ("loss", "advice"),
    [
        ("(net(x) * 0).log().mean()", "For probabilities, use log_softmax"),
        ("(net(x).tanh() - 2).log().mean()", "Its input is negative, so check the lines"),
        ("(net(x) * 0 - 1e-7).sqrt().mean()", "Keep its input above zero"),
        ("torch.where(y > 9, (net(x).tanh() - 2).sqrt(), 0).mean()", "Keep its input above zero"),
        ("y[3] = torch.nan; (net(x) - y).square().nanmean()", "Leave those values out"),
    ],
)
def test_a_clamp_or_a_filling_is_not_the_first_advice_where_it_would_hide_the_fault(
    run, loss, advice
):
    source = f"for step in range(2): {loss}.backward()  # culprit"
    assert run(program_of(source)).warning("non-finite").advice[0].startswith(advice)


@pytest.mark.parametrize(
    ("factor", "says"),
    [("rainfall", "rainfall holds NaN"), ("torch.inf * 0", "made on this line or before it")],
)
def test_a_variable_is_blamed_only_in_a_cell_that_uses_it(write_program, factor, says):
    cell = write_program(f"""
        w = torch.ones(2, requires_grad=True)
        (w * {factor}).square().nanmean().backward()
    """)
    namespace = {"rainfall": torch.tensor([torch.nan])}
    with graphlab.record() as trace:
        exec(compile(cell.read_text(), str(cell), "exec"), namespace)
    (warning,) = trace.warnings
    assert says in warning.message
