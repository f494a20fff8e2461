"""RAE: a compiled backward donates its buffers, until the GAN loss needs the graph kept."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch._functorch import config

from graphlab.teaching.lesson import Lesson
from graphlab.teaching.steps import exact_step
from graphlab.wording import CORRECT, RAISES, WRONG

PIXELS = 16


class Autoencoder(nn.Module):
    """A body that encodes and decodes, and a last layer that draws the pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(PIXELS, 8), nn.GELU(), nn.Linear(8, 16), nn.GELU())
        self.last_layer = nn.Linear(16, PIXELS)

    def draw(self, features: Tensor) -> Tensor:
        return F.softplus(self.last_layer(features))

    def forward(self, images: Tensor) -> Tensor:
        return self.draw(self.body(images))


def build() -> dict[str, Any]:
    autoencoder = Autoencoder()
    # The discriminator's own update plays no part in the failure, so here it stays fixed.
    discriminator = nn.Sequential(nn.Linear(PIXELS, 8), nn.Tanh(), nn.Linear(8, 1))
    return {
        "autoencoder": autoencoder,
        "discriminator": discriminator.requires_grad_(False),
        "optimizer": torch.optim.Adam(autoencoder.parameters(), lr=0.01),
    }


def draw_batch() -> dict[str, Any]:
    """Rows of pixels with one bright spot: a batch for before the GAN loss and one for after."""
    distance = torch.linspace(0, 1, PIXELS) - torch.rand(2, 32, 1)
    early_images, images = 2 * torch.exp(-20 * distance**2)
    return {"early_images": early_images.clone(), "images": images.clone()}


def _eager(autoencoder, discriminator, optimizer, early_images, images):
    exact_step({optimizer: (autoencoder(early_images) - early_images).square().mean()})
    output = autoencoder(images)
    losses = (output - images).square().mean(), -discriminator(output).mean()
    rec_norm, gan_norm = (
        torch.autograd.grad(loss, autoencoder.last_layer.weight, retain_graph=True)[0].norm()
        for loss in losses
    )
    exact_step({optimizer: losses[0] + 0.5 * rec_norm / gan_norm * losses[1]})


def _evaluate(autoencoder, images, **unused):
    return {"reconstruction error": F.mse_loss(autoencoder(images), images)}


def _memory_workload() -> tuple[nn.Module, Tensor]:
    """Enough images that a float32 activation takes 1 MiB."""
    return Autoencoder(), torch.rand(2**14, PIXELS)


lesson = Lesson(
    name="rae",
    title="The crash that waits for the GAN loss",
    story="A compiled autoencoder first trains on reconstruction alone, so its backward is "
    "compiled to reuse the memory of its saved tensors. Then the GAN loss starts, weighted by the "
    "ratio of two gradient norms at the last layer. Taking those needs retain_graph=True, which "
    "that backward can no longer offer.",
    credit="After a bug report on bytetriper/RAE, run with --compile on torch 2.8.",
    build=build,
    draw_batch=draw_batch,
    references={"eager": _eager},
    evaluate=_evaluate,
    measured_steps=2,
    training_steps=100,
    training_note="The exact fixes give one and the same curve. Norms taken at the output, and "
    "the flag set too late, give wrong gradients, and the reconstruction error still falls: the "
    "curve does not reveal them.",
    memory_workload=_memory_workload,
)


@lesson.variant(
    "The reported code",
    RAISES,
    "The first backward did not retain the graph, so it was compiled with donated buffers. From "
    "then on torch refuses every retain_graph=True through it.",
)
def original(autoencoder, discriminator, optimizer, early_images, images):
    compiled = torch.compile(autoencoder, backend="aot_eager")

    # The early epochs: reconstruction alone.
    optimizer.zero_grad()
    F.mse_loss(compiled(early_images), early_images).backward()
    optimizer.step()

    # The GAN loss starts, weighted by how hard each loss pulls on the last layer.
    output = compiled(images)
    loss_rec = F.mse_loss(output, images)
    loss_gan = -discriminator(output).mean()
    last = autoencoder.last_layer.weight
    (grad_rec,) = torch.autograd.grad(loss_rec, last, retain_graph=True)
    (grad_gan,) = torch.autograd.grad(loss_gan, last, retain_graph=True)
    gan_weight = 0.5 * grad_rec.norm() / grad_gan.norm()

    optimizer.zero_grad()
    (loss_rec + gan_weight * loss_gan).backward()
    optimizer.step()


@lesson.variant(
    "Keep the last layer outside the compiled region",
    CORRECT,
    "The two norms need only the last layer's node, so the compiled backward runs once and "
    "donation stays on. Nothing else in the process changes.",
)
def last_layer_outside(autoencoder, discriminator, optimizer, early_images, images):
    compiled = torch.compile(autoencoder.body, backend="aot_eager")

    # The early epochs: reconstruction alone.
    optimizer.zero_grad()
    F.mse_loss(autoencoder.draw(compiled(early_images)), early_images).backward()
    optimizer.step()

    # The GAN loss starts, weighted by how hard each loss pulls on the last layer.
    output = autoencoder.draw(compiled(images))
    loss_rec = F.mse_loss(output, images)
    loss_gan = -discriminator(output).mean()
    last = autoencoder.last_layer.weight
    (grad_rec,) = torch.autograd.grad(loss_rec, last, retain_graph=True)
    (grad_gan,) = torch.autograd.grad(loss_gan, last, retain_graph=True)
    gan_weight = 0.5 * grad_rec.norm() / grad_gan.norm()

    optimizer.zero_grad()
    (loss_rec + gan_weight * loss_gan).backward()
    optimizer.step()


@lesson.variant(
    "Replay the last layer on detached features",
    CORRECT,
    "The norms come from a small eager graph of their own, for a little more compute. The "
    "compiled graph is used once.",
)
def replay_last_layer(autoencoder, discriminator, optimizer, early_images, images):
    compiled = torch.compile(autoencoder, backend="aot_eager")

    # The early epochs: reconstruction alone.
    optimizer.zero_grad()
    F.mse_loss(compiled(early_images), early_images).backward()
    optimizer.step()

    # The GAN loss starts, weighted by how hard each loss pulls on the last layer.
    output = compiled(images)
    loss_rec = F.mse_loss(output, images)
    loss_gan = -discriminator(output).mean()
    last = autoencoder.last_layer.weight
    with torch.no_grad():
        features = autoencoder.body(images)
    replay = autoencoder.draw(features)
    (grad_rec,) = torch.autograd.grad(F.mse_loss(replay, images), last, retain_graph=True)
    (grad_gan,) = torch.autograd.grad(-discriminator(replay).mean(), last)
    gan_weight = 0.5 * grad_rec.norm() / grad_gan.norm()

    optimizer.zero_grad()
    (loss_rec + gan_weight * loss_gan).backward()
    optimizer.step()


@lesson.variant(
    "Switch donation off before anything is compiled",
    CORRECT,
    "No buffer is donated, in this compile and every later one, at the cost of some memory. It is "
    "safe only if the disk cache holds no donating kernel for this model.",
)
def flag_before_compile(autoencoder, discriminator, optimizer, early_images, images):
    config.donated_buffer = False
    compiled = torch.compile(autoencoder, backend="aot_eager")

    # The early epochs: reconstruction alone.
    optimizer.zero_grad()
    F.mse_loss(compiled(early_images), early_images).backward()
    optimizer.step()

    # The GAN loss starts, weighted by how hard each loss pulls on the last layer.
    output = compiled(images)
    loss_rec = F.mse_loss(output, images)
    loss_gan = -discriminator(output).mean()
    last = autoencoder.last_layer.weight
    (grad_rec,) = torch.autograd.grad(loss_rec, last, retain_graph=True)
    (grad_gan,) = torch.autograd.grad(loss_gan, last, retain_graph=True)
    gan_weight = 0.5 * grad_rec.norm() / grad_gan.norm()

    optimizer.zero_grad()
    (loss_rec + gan_weight * loss_gan).backward()
    optimizer.step()


@lesson.variant(
    "Make the first backward a retained one",
    CORRECT,
    "With static shapes the backward is compiled when it first runs, and without donation if that "
    "run retains the graph. A recompile or a cache hit undoes this.",
)
def retain_first(autoencoder, discriminator, optimizer, early_images, images):
    compiled = torch.compile(autoencoder, backend="aot_eager")

    # The early epochs: reconstruction alone.
    optimizer.zero_grad()
    F.mse_loss(compiled(early_images), early_images).backward(retain_graph=True)
    optimizer.step()

    # The GAN loss starts, weighted by how hard each loss pulls on the last layer.
    output = compiled(images)
    loss_rec = F.mse_loss(output, images)
    loss_gan = -discriminator(output).mean()
    last = autoencoder.last_layer.weight
    (grad_rec,) = torch.autograd.grad(loss_rec, last, retain_graph=True)
    (grad_gan,) = torch.autograd.grad(loss_gan, last, retain_graph=True)
    gan_weight = 0.5 * grad_rec.norm() / grad_gan.norm()

    optimizer.zero_grad()
    (loss_rec + gan_weight * loss_gan).backward()
    optimizer.step()


@lesson.variant(
    "Retain first, after a batch of another size",
    RAISES,
    "A second batch size recompiles the model with dynamic shapes. That backward is compiled "
    "during the forward call, with donation, whatever the first backward did.",
)
def retain_first_new_size(autoencoder, discriminator, optimizer, early_images, images):
    compiled = torch.compile(autoencoder, backend="aot_eager")
    compiled(early_images[:5])  # A trial run on a few images.

    # The early epochs: reconstruction alone.
    optimizer.zero_grad()
    F.mse_loss(compiled(early_images), early_images).backward(retain_graph=True)
    optimizer.step()

    # The GAN loss starts, weighted by how hard each loss pulls on the last layer.
    output = compiled(images)
    loss_rec = F.mse_loss(output, images)
    loss_gan = -discriminator(output).mean()
    last = autoencoder.last_layer.weight
    (grad_rec,) = torch.autograd.grad(loss_rec, last, retain_graph=True)
    (grad_gan,) = torch.autograd.grad(loss_gan, last, retain_graph=True)
    gan_weight = 0.5 * grad_rec.norm() / grad_gan.norm()

    optimizer.zero_grad()
    (loss_rec + gan_weight * loss_gan).backward()
    optimizer.step()


@lesson.variant(
    "Take the norms at the output instead",
    WRONG,
    "These gradients stop short of the compiled region, so nothing raises. But they are other "
    "gradients, and their ratio is another GAN weight.",
)
def norms_at_output(autoencoder, discriminator, optimizer, early_images, images):
    compiled = torch.compile(autoencoder, backend="aot_eager")

    # The early epochs: reconstruction alone.
    optimizer.zero_grad()
    F.mse_loss(compiled(early_images), early_images).backward()
    optimizer.step()

    # The GAN loss starts, weighted by how hard each loss pulls on the last layer.
    output = compiled(images)
    loss_rec = F.mse_loss(output, images)
    loss_gan = -discriminator(output).mean()
    (grad_rec,) = torch.autograd.grad(loss_rec, output, retain_graph=True)
    (grad_gan,) = torch.autograd.grad(loss_gan, output, retain_graph=True)
    gan_weight = 0.5 * grad_rec.norm() / grad_gan.norm()

    optimizer.zero_grad()
    (loss_rec + gan_weight * loss_gan).backward()
    optimizer.step()


@lesson.variant(
    "Switch donation off afterwards, as the message advises",
    WRONG,
    "The flag removes the check, not the overwriting. Inductor's kernel is already compiled and "
    "still reuses the saved buffer, so the second backward reads what the first one wrote. This "
    "variant uses Inductor, because aot_eager never overwrites.",
    needs_inductor=True,
)
def flag_after_crash(autoencoder, discriminator, optimizer, early_images, images):
    compiled = torch.compile(autoencoder, backend="inductor")

    # The early epochs: reconstruction alone.
    optimizer.zero_grad()
    F.mse_loss(compiled(early_images), early_images).backward()
    optimizer.step()

    config.donated_buffer = False

    # The GAN loss starts, weighted by how hard each loss pulls on the last layer.
    output = compiled(images)
    loss_rec = F.mse_loss(output, images)
    loss_gan = -discriminator(output).mean()
    last = autoencoder.last_layer.weight
    (grad_rec,) = torch.autograd.grad(loss_rec, last, retain_graph=True)
    (grad_gan,) = torch.autograd.grad(loss_gan, last, retain_graph=True)
    gan_weight = 0.5 * grad_rec.norm() / grad_gan.norm()

    optimizer.zero_grad()
    (loss_rec + gan_weight * loss_gan).backward()
    optimizer.step()
