"""One network's loss in another network's step, and trunks that are shared on purpose."""

import pytest
from training_programs import each, program_of

BROKEN = {
    "a discriminator that is cleared after its step": """
        generator = mlp(4, 4)
        opt_g, opt_d = sgd(generator), sgd(net)
        for step in range(4):
            (net(generator(x).detach()) - net(x)).sigmoid().mean().backward()
            opt_d.step(); opt_d.zero_grad()
            (-net(generator(x))).sigmoid().mean().backward()  # culprit
            opt_g.step(); opt_g.zero_grad()
    """,
    "fakes that are not detached": """
        generator = mlp(4, 4)
        opt_g, opt_d = sgd(generator), sgd(net)
        for step in range(4):
            opt_g.zero_grad(); opt_d.zero_grad()
            (net(generator(x)) - net(x)).mean().backward()  # culprit
            opt_d.step()
            (-net(generator(x))).mean().backward()
            opt_g.step()
    """,
    **{
        f"only one of two losses is aimed, then {steps}": f"""
        generator = mlp(4, 4)
        opt_g, opt_v = sgd(generator), sgd(net)
        predicted = net(generator(x))
        loss_v = F.l1_loss(net(x), y) + F.l1_loss(predicted, y)
        (-predicted.mean()).backward(retain_graph=True, inputs=list(generator.parameters()))
        loss_v.backward()  # culprit
        {steps}
    """
        for steps in ("opt_g.step(); opt_v.step()", "opt_v.step(); opt_g.step()")
    },
    "opposite losses on one forward": """
        generator = mlp(4, 4)
        opt_g, opt_d = sgd(generator), sgd(net)
        scores = net(generator(x))
        loss_d, loss_g = F.softplus(scores).mean(), F.softplus(-scores).mean()
        loss_d.backward(retain_graph=True)
        loss_g.backward()  # culprit
        opt_d.step(); opt_g.step()
    """,
    "twin critics that are cleared too early": """
        actor, twin = mlp(4, 4), mlp()
        opt_a, opts = sgd(actor), [sgd(net), sgd(twin)]
        for step in range(3):
            for opt in (opt_a, *opts):
                opt.zero_grad()
            action = actor(x)
            (-torch.min(net(action), twin(action)).mean()).backward()  # culprit
            (F.mse_loss(net(x), y) + F.mse_loss(twin(x), y)).backward()
            for opt in (opt_a, *opts):
                opt.step()
    """,
    "an advantage that is not detached": """
        actor, critic = mlp(4, 2), mlp()
        opt_a, opt_c = sgd(actor), sgd(critic)
        for step in range(3):
            advantage = y - critic(x)
            actor_loss = -(actor(x).log_softmax(1)[:, :1] * advantage).mean()
            opt_a.zero_grad(); opt_c.zero_grad()
            actor_loss.backward(retain_graph=True)  # culprit
            advantage.square().mean().backward()
            opt_a.step(); opt_c.step()
    """,
    "a normalised advantage, summed over an episode": """
        actor, critic = mlp(4, 2), mlp()
        opt_a, opt_c = sgd(actor), sgd(critic)
        for step in range(3):
            values = torch.cat([critic(row) for row in x])
            advantage = y[:, 0] - values
            advantage = (advantage - advantage.mean()) / advantage.std()
            loss = F.mse_loss(values, y[:, 0]) - (actor(x).log_softmax(1)[:, 0] * advantage).sum()
            opt_a.zero_grad(); opt_c.zero_grad()
            loss.backward()  # culprit
            opt_a.step(); opt_c.step()
    """,
    "a temperature in the actor's loss": """
        log_alpha = torch.zeros(1, requires_grad=True)
        opt, alpha_opt = sgd(net), torch.optim.SGD([log_alpha], lr=0.1)
        for step in range(3):
            opt.zero_grad(); alpha_opt.zero_grad()
            log_p = net(x).tanh()
            (log_alpha.exp() * log_p).mean().backward()  # culprit
            (-log_alpha * log_p.detach()).mean().backward()
            opt.step(); alpha_opt.step()
    """,
    "a teacher that learns from its student's loss": """
        teacher = mlp()
        opt_t, opt_s = sgd(teacher), sgd(net)
        for step in range(3):
            opt_t.zero_grad(); opt_s.zero_grad()
            goal = teacher(x)
            F.mse_loss(goal, y).backward(retain_graph=True)
            F.mse_loss(net(x), goal).backward()  # culprit
            opt_t.step(); opt_s.step()
    """,
    "only for a while, late in the run": """
        generator = mlp(4, 4)
        opt_g, opt_d = sgd(generator), sgd(net)
        for step in range(40):
            if not 25 < step < 28:
                opt_d.zero_grad()
            (net(generator(x).detach()) - net(x)).sigmoid().mean().backward()
            opt_d.step(); opt_d.zero_grad()
            (-net(generator(x))).sigmoid().mean().backward()  # culprit
            opt_g.step(); opt_g.zero_grad()
    """,
}

HEALTHY = {
    "a GAN with a gradient penalty and five critic steps": """
        generator = mlp(4, 4)
        opt_g, opt_d = sgd(generator), sgd(net)
        for step in range(20):
            fake = generator(x)
            mixed = torch.lerp(x, fake.detach(), 0.5).requires_grad_()
            (slope,) = torch.autograd.grad(net(mixed).sum(), mixed, create_graph=True)
            opt_d.zero_grad()
            (net(fake).mean() - net(x).mean() + (slope.norm(dim=1) - 1).square().mean()).backward()
            opt_d.step()
            opt_g.zero_grad()
            if step % 5 == 0:
                (-net(generator(x)).mean()).backward()
                opt_g.step()
    """,
    "a CycleGAN with an optimizer for each network": """
        there, back = mlp(4, 4), mlp(4, 4)
        opts, opt_d = [sgd(there), sgd(back)], sgd(net)
        for step in range(3):
            net.requires_grad_(False)
            fake = there(x)
            cycles = F.l1_loss(back(fake), x) + F.l1_loss(there(back(x)), x)
            for opt in opts:
                opt.zero_grad()
            (cycles + F.l1_loss(back(x), x) + net(fake).square().mean()).backward()
            for opt in opts:
                opt.step()
            net.requires_grad_(True)
            opt_d.zero_grad(); (net(fake.detach()) - net(x)).mean().backward(); opt_d.step()
    """,
    "leftovers that are logged, and replaced by zeros": """
        generator = mlp(4, 4)
        opt_g, opt_d = sgd(generator), sgd(net)
        for step in range(3):
            (-net(generator(x))).mean().backward()
            opt_g.step(); opt_g.zero_grad()
            for p in net.parameters():
                size = p.grad.norm()
                p.grad = torch.zeros_like(p.grad)
            (net(generator(x).detach()) - net(x)).mean().backward()
            opt_d.step(); opt_d.zero_grad()
    """,
    "soft actor-critic": """
        actor, target, log_alpha = mlp(4, 4), copy.deepcopy(net), torch.zeros(1, requires_grad=True)
        opts = sgd(net), sgd(actor), torch.optim.SGD([log_alpha], lr=0.1)
        def update(opt, loss):
            opt.zero_grad(); loss.backward(); opt.step()
        for step in range(12):
            update(opts[0], F.mse_loss(net(x), y + target(actor(x)).detach()))
            action = actor(x)
            update(opts[1], (log_alpha.exp() * action.square().sum(1, True) - net(action)).mean())
            update(opts[2], -(log_alpha * action.detach()).mean())
            for slow, fast in zip(target.parameters(), net.parameters()):
                slow.data.copy_(0.9 * slow.data + 0.1 * fast.data)
    """,
    "an actor and a critic on a shared trunk": """
        trunk, actor = mlp(4, 4), mlp(4, 2)
        opts = [sgd(trunk), sgd(actor), sgd(net)]
        for step in range(3):
            features = trunk(x)
            advantage = y - net(features)
            (actor(features).log_softmax(1) * advantage.detach()).mean().backward(retain_graph=True)
            advantage.square().mean().backward()
            for opt in opts:
                opt.step(); opt.zero_grad()
    """,
    "an autoencoder with penalties on its code and its weights": """
        encoder, decoder = mlp(4, 2), mlp(2, 4)
        opt_e, opt_d = sgd(encoder), sgd(decoder)
        for step in range(3):
            code = encoder(x)
            decay = sum(p.square().sum() for p in decoder.parameters())
            (F.mse_loss(decoder(code), x) + code.square().mean() + 0.01 * decay).backward()
            opt_e.step(); opt_d.step(); opt_e.zero_grad(); opt_d.zero_grad()
    """,
    "two friendly losses on one forward": """
        encoder, decoder = mlp(4, 2), mlp(2, 4)
        opt_e, opt_d = sgd(encoder), sgd(decoder)
        for step in range(3):
            out = decoder(encoder(x))
            F.mse_loss(out, x).backward(retain_graph=True)
            out.abs().mean().backward()
            opt_e.step(); opt_d.step(); opt_e.zero_grad(); opt_d.zero_grad()
    """,
    "a reversed gradient": """
        encoder, decoder = mlp(4, 2), mlp(2, 4)
        opt_e, opt_d = sgd(encoder), sgd(decoder)
        opt = sgd(decoder, net)
        for step in range(3):
            code = encoder(x)
            reversed_code = 2 * code.detach() - code
            (decoder(code).exp().mean() + net(reversed_code.repeat(1, 2)).exp().mean()).backward()
            opt_e.step(); opt.step(); opt_e.zero_grad(); opt.zero_grad()
    """,
    "two towers, one with a loss of its own": """
        other = mlp(4, 3)
        tower = mlp(4, 3)
        opt_a, opt_c = sgd(tower), sgd(other)
        for step in range(3):
            left, right = tower(x), other(x)
            (F.cross_entropy(left @ right.T, torch.arange(16)) + left.square().mean()).backward()
            opt_a.step(); opt_c.step(); opt_a.zero_grad(); opt_c.zero_grad()
    """,
    "class centres with an optimizer of their own": """
        centres = torch.zeros(16, 1, requires_grad=True)
        opt, opt_c = sgd(net), torch.optim.SGD([centres], lr=0.5)
        for step in range(3):
            out = net(x)
            F.mse_loss(out, y).backward(retain_graph=True)
            (out - centres).square().mean().backward()
            opt.step(); opt_c.step(); opt.zero_grad(); opt_c.zero_grad()
    """,
    "matrices and vectors in different optimizers": """
        opts = [torch.optim.SGD(p for p in net.parameters() if p.ndim == n) for n in (1, 2)]
        for step in range(3):
            (net(x).square().mean() + net[0](x).abs().mean()).backward()
            for opt in opts:
                opt.step(); opt.zero_grad()
    """,
}


@each(BROKEN)
def test_broken(run, program):
    run(program).warning("gradient-leak")


USUAL_GAN = """
    generator = mlp(4, 4)
    opt_g, opt_d = sgd(generator), sgd(net)
    for step in range(3):
        opt_d.zero_grad(); opt_g.zero_grad()
        on_real = F.softplus(-net(x)).mean()
        fake = generator(x)
        on_fake = F.softplus(net(fake{detach})).mean()
        {turn_of_d}  # culprit
        opt_d.step()
        {turn_of_g}
        opt_g.step()
"""


@pytest.mark.parametrize(
    "turn_of_d",
    [
        "on_real.backward(); on_fake.backward(retain_graph=True)",
        "(on_real + on_fake).backward(retain_graph=True)",
    ],
)
@pytest.mark.parametrize(
    "turn_of_g",
    [
        "net(fake).mean().backward()",
        "net(fake).mean().backward(inputs=list(generator.parameters()))",
        "net.requires_grad_(False); net(fake).mean().backward(); net.requires_grad_(True)",
    ],
)
def test_fakes_that_are_not_detached_leak_into_the_generator(run, turn_of_d, turn_of_g):
    def program(detach):
        return program_of(USUAL_GAN.format(detach=detach, turn_of_d=turn_of_d, turn_of_g=turn_of_g))

    warning = run(program("")).warning("gradient-leak")
    assert warning.headline.startswith("In 3 of 3 steps, opt_g trained generator on")
    assert ".detach() on the output of generator where it goes into net" in warning.advice[0]
    run(program(".detach()")).assert_no_warning()


@each(HEALTHY)
def test_healthy(run, program):
    run(program).assert_no_warning()
