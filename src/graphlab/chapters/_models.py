"""Small networks and data that several exercises share."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn


def mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def sgd(*networks: nn.Module) -> torch.optim.SGD:
    return torch.optim.SGD([p for network in networks for p in network.parameters()], lr=0.1)


def regression(outputs: int = 4, batches: tuple[int, ...] = ()) -> dict[str, Any]:
    """A model from 4 features to ``outputs``, its optimizer, and 16 examples in each batch."""
    model = mlp(4, outputs)
    return {
        "model": model,
        "optimizer": sgd(model),
        "x": torch.randn(*batches, 16, 4),
        "y": torch.randn(*batches, 16, outputs),
    }


def two_heads() -> dict[str, Any]:
    """A trunk that feeds two heads, one optimizer for all three, and a target for each head."""
    trunk = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 8), nn.GELU())
    head_a, head_b = nn.Linear(8, 1), nn.Linear(8, 1)
    return {
        "trunk": trunk,
        "head_a": head_a,
        "head_b": head_b,
        "optimizer": sgd(trunk, head_a, head_b),
        "x": torch.randn(16, 4),
        "y_a": torch.randn(16, 1),
        "y_b": torch.randn(16, 1),
    }
