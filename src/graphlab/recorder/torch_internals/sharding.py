"""FSDP2 computes with a gathered copy of each parameter, and moves its gradient to the shard."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

from graphlab.recorder.torch_internals.autograd import tensor_ref

PACKAGE = "torch.distributed.fsdp._fully_shard"


def is_imported() -> bool:
    return PACKAGE in sys.modules


def copies_and_shards(modules: Iterable[Any]) -> Iterator[tuple[Tensor, Tensor]]:
    """The parameters of those modules that `fully_shard` was applied to, in both their forms."""
    for module in modules:
        if (get_state := getattr(type(module), "_get_fsdp_state", None)) is None:
            continue
        state = vars(get_state(module))
        for group in state.get("_fsdp_param_groups") or [state.get("_fsdp_param_group")]:
            for parameter in getattr(group, "fsdp_params", ()):
                if (copy := getattr(parameter, "_unsharded_param", None)) is not None:
                    yield copy, parameter.sharded_param


def local_part(tensor: Any) -> Any:
    """This process's part of a DTensor, with no call that could talk to other processes."""
    return getattr(tensor, "_local_tensor", tensor)


class Shard:
    """Stands in for a weak reference to a leaf, whose `.grad` is this process's part of it."""

    def __init__(self, sharded: Tensor) -> None:
        self._ref = tensor_ref(sharded)

    def __call__(self) -> Shard:
        return self

    @property
    def grad(self) -> Tensor | None:
        return local_part(getattr(self._ref(), "grad", None))
