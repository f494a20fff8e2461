"""Exercises on a loss that passes through another network."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

from graphlab.chapters._models import mlp, sgd
from graphlab.teaching.exercise import course_exercise
from graphlab.teaching.steps import exact_step


def _designer_and_appraiser_build() -> dict[str, Any]:
    designer, appraiser = mlp(3, 4), mlp(4, 1)
    return {
        "designer": designer,
        "appraiser": appraiser,
        "opt_d": sgd(designer),
        "opt_a": sgd(appraiser),
        "noise": torch.randn(16, 3),
    }


def _designer_and_appraiser_start(designer, appraiser, opt_d, opt_a, noise):
    designs = designer(noise)
    price = designs.detach().abs().sum(dim=1, keepdim=True)
    appraised = appraiser(designs)
    loss_d = -appraised.mean()
    loss_a = F.mse_loss(appraised, price)
    opt_d.zero_grad()
    opt_a.zero_grad()
    loss_d.backward(retain_graph=True)
    opt_d.step()
    loss_a.backward()
    opt_a.step()


def _designer_and_appraiser_solution(designer, appraiser, opt_d, opt_a, noise):
    designs = designer(noise)
    price = designs.detach().abs().sum(dim=1, keepdim=True)
    appraised = appraiser(designs)
    loss_d = -appraised.mean()
    loss_a = F.mse_loss(appraiser(designs.detach()), price)
    opt_d.zero_grad()
    loss_d.backward()
    opt_d.step()
    opt_a.zero_grad()
    loss_a.backward()
    opt_a.step()


def _designer_and_appraiser_tempting(designer, appraiser, opt_d, opt_a, noise):
    designs = designer(noise)
    price = designs.detach().abs().sum(dim=1, keepdim=True)
    appraised = appraiser(designs)
    loss_d = -appraised.mean()
    loss_a = F.mse_loss(appraised, price)
    opt_d.zero_grad()
    opt_a.zero_grad()
    loss_d.backward(retain_graph=True)
    loss_a.backward()
    opt_d.step()
    opt_a.step()


def _designer_and_appraiser_reference(designer, appraiser, opt_d, opt_a, noise):
    designs = designer(noise)
    miss = appraiser(designs) - designs.norm(p=1, dim=1, keepdim=True)
    exact_step({opt_d: -appraiser(designs).mean(), opt_a: miss.square().mean()})


DESIGNER_AND_APPRAISER = course_exercise(
    name="designer_and_appraiser",
    task="The designer learns to raise the appraised price, and the appraiser learns the true "
    "price of the same designs. Each learns from its own loss only, at the old weights.",
    hints=[
        "The appraiser's loss runs on into the designer, which has already stepped.",
        "Appraise detached designs for loss_a. Then ask what loss_d left in the appraiser's .grad.",
    ],
    build=_designer_and_appraiser_build,
    reference=_designer_and_appraiser_reference,
    start=_designer_and_appraiser_start,
    solution=_designer_and_appraiser_solution,
    tempting_fix=_designer_and_appraiser_tempting,
)


def _leaky_critic_build() -> dict[str, Any]:
    actor, critic = mlp(4, 2), mlp(6, 1)
    return {
        "actor": actor,
        "critic": critic,
        "opt_actor": sgd(actor),
        "opt_critic": sgd(critic),
        "states": torch.randn(16, 4),
        "actions": torch.randn(16, 2),
        "returns": torch.randn(16, 1),
    }


def _leaky_critic_start(actor, critic, opt_actor, opt_critic, states, actions, returns):
    opt_actor.zero_grad()
    opt_critic.zero_grad()

    loss_actor = -critic(torch.cat([states, actor(states)], dim=1)).mean()
    loss_actor.backward()
    opt_actor.step()

    loss_critic = F.mse_loss(critic(torch.cat([states, actions], dim=1)), returns)
    loss_critic.backward()
    opt_critic.step()


def _leaky_critic_solution(actor, critic, opt_actor, opt_critic, states, actions, returns):
    opt_actor.zero_grad()
    opt_critic.zero_grad()

    loss_actor = -critic(torch.cat([states, actor(states)], dim=1)).mean()
    loss_actor.backward(inputs=list(actor.parameters()))
    opt_actor.step()

    loss_critic = F.mse_loss(critic(torch.cat([states, actions], dim=1)), returns)
    loss_critic.backward()
    opt_critic.step()


def _leaky_critic_tempting(actor, critic, opt_actor, opt_critic, states, actions, returns):
    opt_actor.zero_grad()
    opt_critic.zero_grad()

    loss_actor = -critic(torch.cat([states, actor(states).detach()], dim=1)).mean()
    loss_actor.backward()
    opt_actor.step()

    loss_critic = F.mse_loss(critic(torch.cat([states, actions], dim=1)), returns)
    loss_critic.backward()
    opt_critic.step()


def _leaky_critic_reference(actor, critic, opt_actor, opt_critic, states, actions, returns):
    chosen, taken = (critic(torch.hstack([states, each])) for each in (actor(states), actions))
    exact_step({opt_actor: -chosen.mean(), opt_critic: (taken - returns).square().mean()})


LEAKY_CRITIC = course_exercise(
    name="leaky_critic",
    task="This step runs without an error. Make each network learn from its own loss only.",
    hints=[
        "The actor's loss passes through the critic. What does that leave in the critic's .grad?",
        "Zero the critic's gradient just before its own backward, or aim the actor's backward "
        "with inputs=.",
    ],
    build=_leaky_critic_build,
    reference=_leaky_critic_reference,
    start=_leaky_critic_start,
    solution=_leaky_critic_solution,
    tempting_fix=_leaky_critic_tempting,
)


EXERCISES = [DESIGNER_AND_APPRAISER, LEAKY_CRITIC]
