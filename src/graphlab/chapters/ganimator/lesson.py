"""GANimator: the fine stage's backward runs on into a coarse stage that has already stepped."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphlab.teaching.lesson import Lesson
from graphlab.teaching.steps import exact_step
from graphlab.wording import CORRECT, RAISES, WRONG

CHANNELS, FRAMES = 429, 16


class SkeletonConv(nn.Conv1d):
    """A convolution that connects only some joints, by masking its weight on every call."""

    mask: Tensor

    def __init__(self, inputs: int, outputs: int, kernel_size: int, padding: int) -> None:
        super().__init__(inputs, outputs, kernel_size, padding=padding)
        self.register_buffer("mask", torch.rand(outputs, inputs, 1).round())

    def forward(self, motion: Tensor) -> Tensor:
        return F.conv1d(motion, self.weight * self.mask, self.bias, padding=self.padding)


def build(skeleton_aware: bool = False) -> dict[str, Any]:
    conv = SkeletonConv if skeleton_aware else nn.Conv1d
    coarse = nn.Sequential(
        conv(4, 256, 5, padding=2), nn.LeakyReLU(0.2), conv(256, CHANNELS, 5, padding=2)
    )
    fine = nn.Sequential(
        conv(CHANNELS, 16, 5, padding=2), nn.LeakyReLU(0.2), conv(16, CHANNELS, 5, padding=2)
    )
    return {
        "coarse": coarse,
        "fine": fine,
        "opt_coarse": torch.optim.Adam(coarse.parameters(), lr=1e-3),
        "opt_fine": torch.optim.Adam(fine.parameters(), lr=1e-3),
    }


def draw_batch() -> dict[str, Any]:
    """One clip in which every channel swings with its own phase, and a noisy code for it."""
    time = torch.linspace(0, 2 * torch.pi, FRAMES)
    phase = torch.linspace(0, 2 * torch.pi, CHANNELS).unsqueeze(1)
    motion = (time + phase).sin() + 0.3 * (3 * time - phase).sin()
    code = torch.stack([wave(k * time[::2]) for k in (1, 3) for wave in (torch.sin, torch.cos)])
    return {"noise": code + 0.05 * torch.randn(1, *code.shape), "motion": motion.unsqueeze(0)}


def _evaluate(coarse, fine, noise, motion, **unused):
    sketch = coarse(noise)
    stretched = sketch.repeat_interleave(2, dim=-1)
    return {
        "coarse loss": (sketch - motion[..., ::2]).square().mean(),
        "fine loss": (stretched + fine(stretched) - motion).square().mean(),
    }


def _own_losses(coarse, fine, opt_coarse, opt_fine, noise, motion):
    losses = _evaluate(coarse, fine, noise, motion)
    exact_step({opt_coarse: losses["coarse loss"], opt_fine: losses["fine loss"]})


lesson = Lesson(
    name="ganimator",
    title="The bug that was called too hard to fix",
    story="A coarse generator sketches a motion, and a fine one adds detail to the sketch. Each "
    "stage should learn from its own loss. The coarse stage steps first, and the fine stage's "
    "backward then runs on into it by two routes: its input, and the residual added to its output.",
    credit="After a bug report on PeizhuoLi/ganimator, run with skeleton_aware=0.",
    build=build,
    draw_batch=draw_batch,
    references={"simultaneous": _own_losses},
    evaluate=_evaluate,
    measured_steps=2,
    training_steps=60,
    training_note="Every variant that runs learns this clip, the one with the wrong gradient "
    "included. A falling loss does not show that you are running the algorithm you meant to.",
)


@lesson.variant(
    "The reported code",
    RAISES,
    "The fine loss runs on into the coarse stage after its step. The [429, 256, 5] in the error "
    "is the weight of the coarse stage's last convolution.",
)
def original(coarse, fine, opt_coarse, opt_fine, noise, motion):
    sketch = coarse(noise)
    stretched = F.interpolate(sketch, scale_factor=2)
    detailed = fine(stretched) + stretched
    loss_coarse = F.mse_loss(sketch, motion[..., ::2])
    loss_fine = F.mse_loss(detailed, motion)

    opt_coarse.zero_grad()
    loss_coarse.backward(retain_graph=True)
    opt_coarse.step()

    opt_fine.zero_grad()
    loss_fine.backward()
    opt_fine.step()


@lesson.variant(
    "Detach both routes",
    CORRECT,
    "Detaching before the two routes part cuts both. The stages then share no graph, and nothing "
    "has to be retained.",
)
def detach_both(coarse, fine, opt_coarse, opt_fine, noise, motion):
    sketch = coarse(noise)
    stretched = F.interpolate(sketch.detach(), scale_factor=2)
    detailed = fine(stretched) + stretched
    loss_coarse = F.mse_loss(sketch, motion[..., ::2])
    loss_fine = F.mse_loss(detailed, motion)

    opt_coarse.zero_grad()
    loss_coarse.backward()
    opt_coarse.step()

    opt_fine.zero_grad()
    loss_fine.backward()
    opt_fine.step()


@lesson.variant(
    "Aim the fine backward with inputs=",
    CORRECT,
    "Autograd runs only the nodes that lead to the fine stage's weights, so it never reads the "
    "coarse stage's.",
)
def backward_inputs(coarse, fine, opt_coarse, opt_fine, noise, motion):
    sketch = coarse(noise)
    stretched = F.interpolate(sketch, scale_factor=2)
    detailed = fine(stretched) + stretched
    loss_coarse = F.mse_loss(sketch, motion[..., ::2])
    loss_fine = F.mse_loss(detailed, motion)

    opt_coarse.zero_grad()
    loss_coarse.backward(retain_graph=True)
    opt_coarse.step()

    opt_fine.zero_grad()
    loss_fine.backward(inputs=list(fine.parameters()))
    opt_fine.step()


@lesson.variant(
    "Train the fine stage first",
    CORRECT,
    "The fine backward passes through the coarse stage before it changes, and zero_grad discards "
    "what it left there. The coarse loss never touches the fine stage.",
)
def fine_first(coarse, fine, opt_coarse, opt_fine, noise, motion):
    sketch = coarse(noise)
    stretched = F.interpolate(sketch, scale_factor=2)
    detailed = fine(stretched) + stretched
    loss_coarse = F.mse_loss(sketch, motion[..., ::2])
    loss_fine = F.mse_loss(detailed, motion)

    opt_fine.zero_grad()
    loss_fine.backward(retain_graph=True)
    opt_fine.step()

    opt_coarse.zero_grad()
    loss_coarse.backward()
    opt_coarse.step()


@lesson.variant(
    "All backwards, then all steps",
    WRONG,
    "The coarse stage gets the gradient of both losses. That is exact for a summed loss, which is "
    "another algorithm than each stage learning from its own.",
)
def all_backwards(coarse, fine, opt_coarse, opt_fine, noise, motion):
    sketch = coarse(noise)
    stretched = F.interpolate(sketch, scale_factor=2)
    detailed = fine(stretched) + stretched
    loss_coarse = F.mse_loss(sketch, motion[..., ::2])
    loss_fine = F.mse_loss(detailed, motion)

    opt_coarse.zero_grad()
    loss_coarse.backward(retain_graph=True)

    opt_fine.zero_grad()
    loss_fine.backward()
    opt_coarse.step()
    opt_fine.step()


@lesson.variant(
    "Detach the fine stage's input only",
    RAISES,
    "The residual still leads back into the coarse stage.",
)
def detach_input(coarse, fine, opt_coarse, opt_fine, noise, motion):
    sketch = coarse(noise)
    stretched = F.interpolate(sketch, scale_factor=2)
    detailed = fine(stretched.detach()) + stretched
    loss_coarse = F.mse_loss(sketch, motion[..., ::2])
    loss_fine = F.mse_loss(detailed, motion)

    opt_coarse.zero_grad()
    loss_coarse.backward(retain_graph=True)
    opt_coarse.step()

    opt_fine.zero_grad()
    loss_fine.backward()
    opt_fine.step()


@lesson.variant(
    "Detach the residual only",
    RAISES,
    "The fine stage's input still leads back into the coarse stage.",
)
def detach_residual(coarse, fine, opt_coarse, opt_fine, noise, motion):
    sketch = coarse(noise)
    stretched = F.interpolate(sketch, scale_factor=2)
    detailed = fine(stretched) + stretched.detach()
    loss_coarse = F.mse_loss(sketch, motion[..., ::2])
    loss_fine = F.mse_loss(detailed, motion)

    opt_coarse.zero_grad()
    loss_coarse.backward(retain_graph=True)
    opt_coarse.step()

    opt_fine.zero_grad()
    loss_fine.backward()
    opt_fine.step()


@lesson.variant(
    "Clone the sketch",
    RAISES,
    "Unlike detach, clone passes the gradient on, so both routes stay open.",
)
def clone(coarse, fine, opt_coarse, opt_fine, noise, motion):
    sketch = coarse(noise)
    stretched = F.interpolate(sketch.clone(), scale_factor=2)
    detailed = fine(stretched) + stretched
    loss_coarse = F.mse_loss(sketch, motion[..., ::2])
    loss_fine = F.mse_loss(detailed, motion)

    opt_coarse.zero_grad()
    loss_coarse.backward(retain_graph=True)
    opt_coarse.step()

    opt_fine.zero_grad()
    loss_fine.backward()
    opt_fine.step()


@lesson.variant(
    "The same step, with skeleton_aware=1",
    CORRECT,
    "Each convolution now saves the temporary weight * mask, which no step touches. The fine "
    "backward still runs through the coarse stage and leaves a stale gradient, which the next "
    "zero_grad discards: wasted work, but a correct result.",
    options={"skeleton_aware": True},
)
def skeleton_aware(coarse, fine, opt_coarse, opt_fine, noise, motion):
    sketch = coarse(noise)  # Every convolution now uses weight * mask.
    stretched = F.interpolate(sketch, scale_factor=2)
    detailed = fine(stretched) + stretched
    loss_coarse = F.mse_loss(sketch, motion[..., ::2])
    loss_fine = F.mse_loss(detailed, motion)

    opt_coarse.zero_grad()
    loss_coarse.backward(retain_graph=True)
    opt_coarse.step()

    opt_fine.zero_grad()
    loss_fine.backward()
    opt_fine.step()
