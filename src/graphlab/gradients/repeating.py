"""Taking away what makes two runs from one seed differ: fresh entropy, and a GPU's shortcuts."""

from __future__ import annotations

import random
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from operator import attrgetter
from typing import Any

import torch

from graphlab.recorder.intercept.patching import replace
from graphlab.recorder.source.sites import is_users_file
from graphlab.recorder.torch_internals import global_state

# TF32 keeps three digits, and cuDNN's fastest kernels add in an order that varies.
_ARITHMETIC = (
    ("cudnn", "benchmark", True, False),
    ("cudnn", "deterministic", False, True),
    ("cudnn", "allow_tf32", True, False),
    ("cuda.matmul", "allow_tf32", True, False),
    ("cudnn.conv", "fp32_precision", "tf32", "ieee"),
    ("cudnn.rnn", "fp32_precision", "tf32", "ieee"),
    ("cuda.matmul", "fp32_precision", "tf32", "ieee"),
)


@contextmanager
def repeatable() -> Iterator[None]:
    with _entropy_fixed(), _arithmetic_fixed():
        yield


@contextmanager
def _entropy_fixed() -> Iterator[None]:
    """Seed each generator that is made with no seed, as `np.random.default_rng()` is."""
    made: Counter[str] = Counter()
    seed = random.Random.seed

    def entropy(*_: int) -> int:
        """Each library has its own count, as it may make a generator only in the first run."""
        frame: Any = sys._getframe(1)
        while (module := str(frame.f_globals.get("__name__"))) in (__name__, "random"):
            frame = frame.f_back
        if module == "tempfile":  # Its names must be new.
            return random.SystemRandom().getrandbits(128)
        file = frame.f_code.co_filename
        module = "" if is_users_file(file) or file.startswith("<") else module
        made[module] += 1
        return zlib.crc32(module.encode()) << 32 | made[module]

    def seed_anyway(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, entropy() if a is None else a, version)

    with ExitStack() as on_exit:
        on_exit.callback(replace(random.Random, "seed", seed_anyway))
        if sys.modules.get("numpy"):
            bits = import_module("numpy.random.bit_generator")
            on_exit.callback(replace(bits, "randbits", entropy))
        yield


@contextmanager
def _arithmetic_fixed() -> Iterator[None]:
    with ExitStack() as on_exit:
        for path, name, fast, exact in _ARITHMETIC:
            # Torch has two ways to choose TF32, and refuses to be asked in the one not taken.
            with suppress(AttributeError, RuntimeError):
                if getattr(owner := attrgetter(path)(torch.backends), name) == fast:
                    setattr(owner, name, exact)
                    on_exit.callback(setattr, owner, name, fast)
        for owner, name in global_state.arithmetic_setters():
            on_exit.callback(replace(owner, name, lambda *_: None))
        yield
