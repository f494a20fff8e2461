"""A Siamese network: one pair of equal samples gives every weight a NaN, under a finite loss."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphlab.gradients.random_state import seeded
from graphlab.teaching.lesson import Lesson
from graphlab.teaching.steps import exact_step
from graphlab.wording import CORRECT, WRONG

CLASSES, FEATURES, MARGIN = 4, 8, 10


def build() -> dict[str, Any]:
    # A last bias would cancel in every distance.
    encoder = nn.Sequential(nn.Linear(FEATURES, 64), nn.LeakyReLU(), nn.Linear(64, 3, bias=False))
    return {"encoder": encoder, "optimizer": torch.optim.SGD(encoder.parameters(), lr=2e-4)}


def _draw_pairs(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Every other pair is of one class. A sample is noise, with a peak at its class's feature."""
    same = torch.arange(count) % 2
    first = torch.randint(CLASSES, (count,))
    second = (first + (1 - same) * torch.randint(1, CLASSES, (count,))) % CLASSES
    peaks = 30 * F.one_hot(torch.stack([first, second]), FEATURES)
    left, right = peaks + 6 * torch.randn(2, count, FEATURES, dtype=torch.float64)
    return left, right, same.double()


def draw_batch() -> dict[str, Any]:
    """Eight pairs. In about one batch of four, the fourth holds one sample twice: a twin.

    Under the lesson's seed, the measured batch has a twin, and training meets one in step 7.
    """
    left, right, same = _draw_pairs(8)
    if torch.rand(()) < 0.25:
        right[3] = left[3]
    return {"left": left, "right": right, "same": same}


def _pair_by_pair(encoder, optimizer, left, right, same):
    """A pair of one class needs no root, so this never takes one at zero."""
    losses = []
    for a, b, is_same in zip(encoder(left), encoder(right), same.tolist(), strict=True):
        gap = (a - b) @ (a - b)
        losses.append(gap if is_same else (MARGIN - gap**0.5).clamp(min=0) ** 2)
    exact_step({optimizer: torch.stack(losses).mean()})


@cache
def _test_pairs() -> tuple[Tensor, Tensor, Tensor]:
    with seeded(1), torch.device("cpu"):
        return _draw_pairs(128)


def _evaluate(encoder, left, **unused):
    left, right, same = (each.to(left) for each in _test_pairs())
    distance = torch.linalg.vector_norm(encoder(left) - encoder(right), dim=1)
    misses = same * distance + (1 - same) * F.relu(MARGIN - distance)
    return {"test loss": misses.square().mean()}


lesson = Lesson(
    name="nan",
    title="A finite loss gives every weight a NaN",
    story="An encoder learns to put samples of one class close together, and others far apart. One "
    "pair holds the same sample twice, so its distance is 0. The slope of sqrt is infinite there, "
    "and its backward makes a NaN that reaches every weight.",
    credit="After a bug report on adambielski/siamese-triplet.",
    build=build,
    draw_batch=draw_batch,
    references={"pair by pair": _pair_by_pair},
    evaluate=_evaluate,
    measured_steps=2,
    training_steps=80,
    training_note="A step that keeps the NaN ends at the first twin. Skipping or zeroing loses the "
    "batches that hold a twin, and so learns a little more slowly. The large constant is wrong, "
    "but trains no worse on this toy.",
)


@lesson.variant(
    "The reported code",
    WRONG,
    "The twin's push is switched off, so a gradient of 0 arrives at sqrt. Its backward divides "
    "that by 2 * distance, which is 0 too, and 0 / 0 is NaN.",
)
def original(encoder, optimizer, left, right, same):
    squared = (encoder(left) - encoder(right)).square().sum(dim=1)
    distance = squared.sqrt()
    pull = same * squared
    push = (1 - same) * F.relu(10 - distance).square()
    loss = (pull + push).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


@lesson.variant(
    "nan_to_num on the loss",
    WRONG,
    "The loss was finite all along, so this changes nothing. The NaN is born later, in the "
    "backward.",
)
def clean_loss(encoder, optimizer, left, right, same):
    squared = (encoder(left) - encoder(right)).square().sum(dim=1)
    distance = squared.sqrt()
    pull = same * squared
    push = (1 - same) * F.relu(10 - distance).square()
    loss = (pull + push).mean().nan_to_num()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


@lesson.variant(
    "Mask the root with where",
    WRONG,
    "where sends a gradient of 0 to the side that it did not choose. That 0 still goes through "
    "the backward of sqrt, and comes out as NaN.",
)
def one_where(encoder, optimizer, left, right, same):
    squared = (encoder(left) - encoder(right)).square().sum(dim=1)
    distance = torch.where(squared > 0, squared.sqrt(), 0)
    pull = same * squared
    push = (1 - same) * F.relu(10 - distance).square()
    loss = (pull + push).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


@lesson.variant(
    "Clip the gradients",
    WRONG,
    "Clipping scales the gradients by a factor that it computes from their norm. The norm is NaN, "
    "so the factor is NaN too.",
)
def clip(encoder, optimizer, left, right, same):
    squared = (encoder(left) - encoder(right)).square().sum(dim=1)
    distance = squared.sqrt()
    pull = same * squared
    push = (1 - same) * F.relu(10 - distance).square()
    loss = (pull + push).mean()
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(encoder.parameters(), 100)
    optimizer.step()
    return loss


@lesson.variant(
    "nan_to_num on the gradients",
    WRONG,
    "A weight's gradient is a sum over all pairs, so the twin's NaN has already swallowed what "
    "the other seven had to say. Only zeros are left.",
)
def clean_gradients(encoder, optimizer, left, right, same):
    squared = (encoder(left) - encoder(right)).square().sum(dim=1)
    distance = squared.sqrt()
    pull = same * squared
    push = (1 - same) * F.relu(10 - distance).square()
    loss = (pull + push).mean()
    optimizer.zero_grad()
    loss.backward()
    for weight in encoder.parameters():
        weight.grad.nan_to_num_()
    optimizer.step()
    return loss


@lesson.variant(
    "Skip the batch",
    WRONG,
    "The weights stay finite, which makes this a useful guard. But the NaN is still born, and "
    "seven good pairs are lost with each twin.",
)
def skip_batch(encoder, optimizer, left, right, same):
    squared = (encoder(left) - encoder(right)).square().sum(dim=1)
    distance = squared.sqrt()
    pull = same * squared
    push = (1 - same) * F.relu(10 - distance).square()
    loss = (pull + push).mean()
    optimizer.zero_grad()
    loss.backward()
    if all(weight.grad.isfinite().all() for weight in encoder.parameters()):
        optimizer.step()
    return loss


@lesson.variant(
    "Add 0.1 under the root",
    WRONG,
    "The NaN is gone. But the constant is large enough to change every pair's distance, and so "
    "the gradient.",
)
def large_constant(encoder, optimizer, left, right, same):
    squared = (encoder(left) - encoder(right)).square().sum(dim=1)
    distance = (squared + 0.1).sqrt()
    pull = same * squared
    push = (1 - same) * F.relu(10 - distance).square()
    loss = (pull + push).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


@lesson.variant(
    "The accepted fix: add a tiny constant",
    CORRECT,
    "The root never sees 0, so its slope is finite, and 0 times a finite slope is 0. The other "
    "distances change too little to matter.",
)
def small_constant(encoder, optimizer, left, right, same):
    squared = (encoder(left) - encoder(right)).square().sum(dim=1)
    distance = (squared + 1e-12).sqrt()
    pull = same * squared
    push = (1 - same) * F.relu(10 - distance).square()
    loss = (pull + push).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


@lesson.variant(
    "Mask before the root",
    CORRECT,
    "The root gets a harmless 1 for each pair whose push is switched off anyway. Unlike a mask "
    "after the root, this keeps the NaN from being born.",
)
def mask_first(encoder, optimizer, left, right, same):
    squared = (encoder(left) - encoder(right)).square().sum(dim=1)
    distance = torch.where(same == 1, 1, squared).sqrt()
    pull = same * squared
    push = (1 - same) * F.relu(10 - distance).square()
    loss = (pull + push).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


@lesson.variant(
    "Use vector_norm",
    CORRECT,
    "torch.linalg.vector_norm computes the same distance in one node, whose backward defines the "
    "slope at 0 as 0.",
)
def vector_norm(encoder, optimizer, left, right, same):
    difference = encoder(left) - encoder(right)
    squared = difference.square().sum(dim=1)
    distance = torch.linalg.vector_norm(difference, dim=1)
    pull = same * squared
    push = (1 - same) * F.relu(10 - distance).square()
    loss = (pull + push).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss
