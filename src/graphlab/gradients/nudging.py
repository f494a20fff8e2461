"""An update of the weights that is the same whatever the gradient was."""

from __future__ import annotations

import torch
from torch import Tensor

_SIZE = 0.03


def nudged(weights: Tensor, step: int) -> Tensor:
    """Each weight changed by a few percent of itself, which keeps its sign. Zeros move too.

    Each follows a wave of its own phase, so the weights stay near their start for good.
    """
    phases = torch.arange(weights.numel(), dtype=torch.float32, device=weights.device) * 2.4
    change = (_SIZE * torch.sin(phases + step + 1)).view(weights.shape).to(weights.dtype)
    return torch.where(weights == 0, change, weights * change.exp())


def drawn_from(sample: bytes, like: Tensor) -> Tensor:
    """Weights that are the same in two programs whose own differ."""
    values = torch.frombuffer(bytearray(sample), dtype=torch.float32)
    if len(values) != like.numel():
        generator = torch.Generator().manual_seed(0)
        values = values[torch.randint(len(values), like.shape, generator=generator, device="cpu")]
    return values.view(like.shape).to(like)
