"""Seed every random generator for a block, and hand the caller's state back afterwards."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch (CPU, CUDA and MPS), ``random`` and NumPy's global generator for the block."""
    with ExitStack() as on_exit:
        on_exit.callback(random.setstate, random.getstate())
        on_exit.callback(torch.set_rng_state, torch.get_rng_state())
        if torch.cuda.is_available():
            on_exit.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        if torch.backends.mps.is_available():
            on_exit.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
        numpy = sys.modules.get("numpy")  # Torch has imported it, if it is installed.
        if numpy is not None:
            on_exit.callback(numpy.random.set_state, numpy.random.get_state())
            numpy.random.seed(seed % 2**32)
        random.seed(seed)
        torch.manual_seed(seed)
        yield
