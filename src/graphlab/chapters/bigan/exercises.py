"""Exercises on two rivals whose losses share a forward."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

from graphlab.chapters._models import mlp, sgd
from graphlab.teaching.exercise import course_exercise
from graphlab.teaching.steps import exact_step


def _alternating_gan_build() -> dict[str, Any]:
    generator, critic = mlp(3, 4), mlp(4, 1)
    return {
        "generator": generator,
        "critic": critic,
        "opt_g": sgd(generator),
        "opt_c": sgd(critic),
        "noise": torch.randn(16, 3),
        "real": torch.randn(16, 4),
    }


def _alternating_gan_start(generator, critic, opt_g, opt_c, noise, real):
    fake = generator(noise)
    fake_score = critic(fake)
    loss_c = F.softplus(fake_score).mean() + F.softplus(-critic(real)).mean()
    opt_c.zero_grad()
    loss_c.backward(retain_graph=True)
    opt_c.step()

    loss_g = F.softplus(-fake_score).mean()
    opt_g.zero_grad()
    loss_g.backward()
    opt_g.step()


def _alternating_gan_solution(generator, critic, opt_g, opt_c, noise, real):
    fake = generator(noise)
    fake_score = critic(fake.detach())
    loss_c = F.softplus(fake_score).mean() + F.softplus(-critic(real)).mean()
    opt_c.zero_grad()
    loss_c.backward()
    opt_c.step()

    loss_g = F.softplus(-critic(fake)).mean()
    opt_g.zero_grad()
    loss_g.backward()
    opt_g.step()


def _alternating_gan_tempting(generator, critic, opt_g, opt_c, noise, real):
    fake = generator(noise)
    fake_score = critic(fake)
    loss_c = F.softplus(fake_score).mean() + F.softplus(-critic(real)).mean()
    opt_c.zero_grad()
    loss_c.backward(retain_graph=True)

    loss_g = F.softplus(-fake_score).mean()
    opt_g.zero_grad()
    loss_g.backward()
    opt_c.step()
    opt_g.step()


def _alternating_gan_reference(generator, critic, opt_g, opt_c, noise, real):
    loss_c = -F.logsigmoid(-critic(generator(noise))).mean() - F.logsigmoid(critic(real)).mean()
    exact_step({opt_c: loss_c})
    exact_step({opt_g: -F.logsigmoid(critic(generator(noise))).mean()})


ALTERNATING_GAN = course_exercise(
    name="alternating_gan",
    task="Use alternating updates: step the critic, then train the generator against the critic's "
    "new weights.",
    hints=[
        "fake_score was computed with the weights that opt_c.step() overwrites.",
        "Give the critic's loss detached fakes, and call the critic again after its step.",
    ],
    build=_alternating_gan_build,
    reference=_alternating_gan_reference,
    start=_alternating_gan_start,
    solution=_alternating_gan_solution,
    tempting_fix=_alternating_gan_tempting,
)


def _simultaneous_rivals_build() -> dict[str, Any]:
    encoder, spy = mlp(4, 3), mlp(3, 1)
    return {
        "encoder": encoder,
        "spy": spy,
        "opt_e": sgd(encoder),
        "opt_s": sgd(spy),
        "x": torch.randn(16, 4),
        "secret": torch.randn(16, 1),
    }


def _simultaneous_rivals_start(encoder, spy, opt_e, opt_s, x, secret):
    loss_s = F.mse_loss(spy(encoder(x)), secret)
    loss_e = -loss_s
    opt_s.zero_grad()
    opt_e.zero_grad()
    loss_s.backward(retain_graph=True)
    opt_s.step()
    loss_e.backward()
    opt_e.step()


def _simultaneous_rivals_solution(encoder, spy, opt_e, opt_s, x, secret):
    loss_s = F.mse_loss(spy(encoder(x)), secret)
    loss_e = -loss_s
    opt_s.zero_grad()
    opt_e.zero_grad()
    loss_s.backward(retain_graph=True, inputs=list(spy.parameters()))
    loss_e.backward(inputs=list(encoder.parameters()))
    opt_s.step()
    opt_e.step()


def _simultaneous_rivals_tempting(encoder, spy, opt_e, opt_s, x, secret):
    loss_s = F.mse_loss(spy(encoder(x)), secret)
    loss_e = -loss_s
    opt_s.zero_grad()
    opt_e.zero_grad()
    loss_s.backward(retain_graph=True)
    loss_e.backward()
    opt_s.step()
    opt_e.step()


def _simultaneous_rivals_reference(encoder, spy, opt_e, opt_s, x, secret):
    miss = (spy(encoder(x)) - secret).square().mean()
    exact_step({opt_s: miss, opt_e: -miss})


SIMULTANEOUS_RIVALS = course_exercise(
    name="simultaneous_rivals",
    task="A spy learns to read a secret from the encoder's output, and the encoder learns to stop "
    "it. Use simultaneous updates: take both gradients at the old weights.",
    hints=[
        "Both steps have to wait until both backwards have run.",
        "The losses are exact opposites, so they cancel wherever both arrive. Aim each with "
        "backward(inputs=...).",
    ],
    build=_simultaneous_rivals_build,
    reference=_simultaneous_rivals_reference,
    start=_simultaneous_rivals_start,
    solution=_simultaneous_rivals_solution,
    tempting_fix=_simultaneous_rivals_tempting,
)


EXERCISES = [ALTERNATING_GAN, SIMULTANEOUS_RIVALS]
