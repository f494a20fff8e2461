"""Whether what a call did can still be read from torch's graph later."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from graphlab.recorder.call import Call
from graphlab.recorder.state.storages import memory_of
from graphlab.recorder.state.tensors import tensors_in
from graphlab.recorder.torch_internals import autograd


def are_private(values: Iterable[Any]) -> bool:
    """Whether only torch can write to these tensors. NumPy can to one that is not resizable."""
    for value in values:
        if isinstance(value, Tensor):
            try:
                # A result has new memory, or that of an input which was asked about already.
                if value.is_leaf and not value.untyped_storage().resizable():
                    return False
            except RuntimeError:
                return False
        elif isinstance(value, (list, tuple)) and not are_private(tensors_in((value,))):
            return False
    return True


def is_sure_to_count(call: Call, targets: list[Tensor]) -> bool:
    """Whether a write will move the version counter of every node that saved its memory.

    Torch then raises if the write matters. An alias such as `w.data` has a counter of its own.
    """
    if not autograd.SHOWS_RAW_SAVED:
        return False  # a stale tensor could not be identified afterwards
    is_private_kernel = call.action[0] == "_" and call.action[1] != "_"  # `_fused_adam_`
    if len(targets) != 1 or is_private_kernel or call.via in ("collective", "statistics"):
        return False
    (target,) = targets
    memory = memory_of(target)
    if memory is None or memory.watches or memory.exposed or not memory.buffer.nbytes:
        return False
    return target._base is None and autograd.has_storage_to_itself(target)
