"""MolGAN: the fix that the thread accepted stops the error and trains the generator backwards."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphlab.teaching.lesson import Lesson
from graphlab.teaching.steps import exact_step
from graphlab.wording import CORRECT, RAISES, WRONG

ATOMS, TYPES = 9, 5


class Generator(nn.Module):
    """Turns noise into molecules: for each of 9 atoms, a probability for each of 5 types."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(8, 512)
        self.nodes = nn.Linear(512, ATOMS * TYPES)

    def forward(self, noise: Tensor) -> Tensor:
        logits = self.nodes(torch.tanh(self.hidden(noise)))
        return logits.view(-1, ATOMS, TYPES).softmax(dim=-1)


@torch.no_grad()
def reward(molecules: Tensor) -> Tensor:
    """1 for a molecule with four or more clear atoms of the first type, else 0. No gradient."""
    count = (molecules[..., 0] > 0.5).sum(dim=1, keepdim=True)
    return (count >= 4).to(molecules.dtype)


def build() -> dict[str, Any]:
    generator = Generator()
    value = nn.Sequential(
        nn.Flatten(), nn.Linear(ATOMS * TYPES, 32), nn.Tanh(), nn.Linear(32, 1), nn.Sigmoid()
    )
    return {
        "generator": generator,
        "value": value,
        "opt_g": torch.optim.Adam(generator.parameters(), lr=1e-3),
        "opt_v": torch.optim.Adam(value.parameters(), lr=1e-2),
    }


def draw_batch() -> dict[str, Any]:
    """Noise, and real molecules of which about half earn the reward."""
    is_first_type = torch.rand(64, ATOMS) < 0.8 * torch.rand(64, 1)
    types = torch.where(is_first_type, 0, torch.randint(1, TYPES, (64, ATOMS)))
    return {"noise": torch.randn(64, 8), "real": torch.eye(TYPES)[types]}


def _simultaneous(generator, value, opt_g, opt_v, noise, real):
    molecules = generator(noise)
    misses = [(value(batch) - reward(batch)).abs().mean() for batch in (real, molecules)]
    exact_step({opt_g: -0.05 * value(molecules).mean(), opt_v: misses[0] + misses[1]})


def _evaluate(generator, value, noise, **unused):
    fake = generator(noise)
    return {"reward": reward(fake).mean(), "predicted reward": value(fake).mean()}


lesson = Lesson(
    name="molgan",
    title="The accepted fix trains the generator backwards",
    story="A generator proposes molecules, and a value network learns to predict their reward. "
    "The generator is stepped first. Then the value network's backward runs on into the "
    "generator, whose weights have just changed.",
    credit="After a bug report on kfzyqin/Implementation-MolGAN-PyTorch.",
    build=build,
    draw_batch=draw_batch,
    references={"simultaneous": _simultaneous},
    evaluate=_evaluate,
    measured_steps=2,
    training_steps=200,
    training_note="The exact fixes reach the full reward, and the accepted fix never earns any. "
    "Leaving the value network's gradient unzeroed is wrong, but trains no worse on this toy.",
)


@lesson.variant(
    "The reported code",
    RAISES,
    "The molecules are not detached, so the value network's loss runs on into the generator after "
    "its step. The [512, 45] in the error is the transposed weight of the generator's node layer.",
)
def original(generator, value, opt_g, opt_v, noise, real):
    fake = generator(noise)
    predicted = value(fake)
    loss_g = -0.05 * predicted.mean()
    loss_v = F.l1_loss(value(real), reward(real)) + F.l1_loss(predicted, reward(fake))

    opt_g.zero_grad()
    opt_v.zero_grad()
    loss_g.backward(retain_graph=True)
    opt_g.step()
    loss_v.backward()
    opt_v.step()


@lesson.variant(
    "The accepted fix: both backwards, then both steps",
    WRONG,
    "The generator now gets the gradient of both losses. Early molecules earn no reward, so "
    "loss_v holds +predicted where loss_g holds -0.05 * predicted, and the sum points the other "
    "way.",
)
def both_backwards(generator, value, opt_g, opt_v, noise, real):
    fake = generator(noise)
    predicted = value(fake)
    loss_g = -0.05 * predicted.mean()
    loss_v = F.l1_loss(value(real), reward(real)) + F.l1_loss(predicted, reward(fake))

    opt_g.zero_grad()
    opt_v.zero_grad()
    loss_g.backward(retain_graph=True)
    loss_v.backward()
    opt_g.step()
    opt_v.step()


@lesson.variant(
    "Aim each backward with inputs=",
    CORRECT,
    "Each loss reaches only its own network's .grad, and both gradients are taken before any "
    "weight changes.",
    scheme="simultaneous",
)
def backward_inputs(generator, value, opt_g, opt_v, noise, real):
    fake = generator(noise)
    predicted = value(fake)
    loss_g = -0.05 * predicted.mean()
    loss_v = F.l1_loss(value(real), reward(real)) + F.l1_loss(predicted, reward(fake))

    opt_g.zero_grad()
    opt_v.zero_grad()
    loss_g.backward(retain_graph=True, inputs=list(generator.parameters()))
    loss_v.backward(inputs=list(value.parameters()))
    opt_g.step()
    opt_v.step()


@lesson.variant(
    "Score detached molecules again, and zero in between",
    CORRECT,
    "The value network's loss gets a forward of its own that ends at the molecules. Zeroing after "
    "the generator's backward discards what that backward left in the value network.",
    scheme="simultaneous",
)
def detach(generator, value, opt_g, opt_v, noise, real):
    fake = generator(noise)
    predicted = value(fake)
    loss_g = -0.05 * predicted.mean()
    predicted = value(fake.detach())
    loss_v = F.l1_loss(value(real), reward(real)) + F.l1_loss(predicted, reward(fake))

    opt_g.zero_grad()
    loss_g.backward()
    opt_g.step()
    opt_v.zero_grad()
    loss_v.backward()
    opt_v.step()


@lesson.variant(
    "Score detached molecules again, with no zeroing in between",
    WRONG,
    "The generator is right. But its backward passed through the value network and left a "
    "gradient there, which opt_v then consumes.",
)
def detach_without_zeroing(generator, value, opt_g, opt_v, noise, real):
    fake = generator(noise)
    predicted = value(fake)
    loss_g = -0.05 * predicted.mean()
    predicted = value(fake.detach())
    loss_v = F.l1_loss(value(real), reward(real)) + F.l1_loss(predicted, reward(fake))

    opt_g.zero_grad()
    opt_v.zero_grad()
    loss_g.backward()
    opt_g.step()
    loss_v.backward()
    opt_v.step()


@lesson.variant(
    "Detach the one shared forward",
    WRONG,
    "The generator's only route to its loss is cut, so it gets no gradient and its optimizer "
    "silently does nothing.",
)
def detach_shared(generator, value, opt_g, opt_v, noise, real):
    fake = generator(noise)
    predicted = value(fake.detach())
    loss_g = -0.05 * predicted.mean()
    loss_v = F.l1_loss(value(real), reward(real)) + F.l1_loss(predicted, reward(fake))

    opt_g.zero_grad()
    opt_v.zero_grad()
    loss_g.backward(retain_graph=True)
    opt_g.step()
    loss_v.backward()
    opt_v.step()


@lesson.variant(
    "Retain the graph in the last backward too",
    RAISES,
    "retain_graph keeps references to the saved tensors, not copies of them. The step still "
    "overwrites the generator's weights.",
)
def retain_more(generator, value, opt_g, opt_v, noise, real):
    fake = generator(noise)
    predicted = value(fake)
    loss_g = -0.05 * predicted.mean()
    loss_v = F.l1_loss(value(real), reward(real)) + F.l1_loss(predicted, reward(fake))

    opt_g.zero_grad()
    opt_v.zero_grad()
    loss_g.backward(retain_graph=True)
    opt_g.step()
    loss_v.backward(retain_graph=True)
    opt_v.step()


@lesson.variant(
    "Clone the molecules",
    RAISES,
    "Unlike detach, clone passes the gradient on, so the backward still reaches the generator.",
)
def clone(generator, value, opt_g, opt_v, noise, real):
    fake = generator(noise)
    predicted = value(fake.clone())
    loss_g = -0.05 * predicted.mean()
    loss_v = F.l1_loss(value(real), reward(real)) + F.l1_loss(predicted, reward(fake))

    opt_g.zero_grad()
    opt_v.zero_grad()
    loss_g.backward(retain_graph=True)
    opt_g.step()
    loss_v.backward()
    opt_v.step()


@lesson.variant(
    "Step the value network first",
    RAISES,
    "The failure changes sides: the generator's loss runs back through the value network, whose "
    "weights have just changed.",
)
def value_first(generator, value, opt_g, opt_v, noise, real):
    fake = generator(noise)
    predicted = value(fake)
    loss_g = -0.05 * predicted.mean()
    loss_v = F.l1_loss(value(real), reward(real)) + F.l1_loss(predicted, reward(fake))

    opt_g.zero_grad()
    opt_v.zero_grad()
    loss_v.backward(retain_graph=True)
    opt_v.step()
    loss_g.backward()
    opt_g.step()
