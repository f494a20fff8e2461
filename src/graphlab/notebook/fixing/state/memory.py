"""The numbers in tensors, arrays and buffers."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from graphlab.notebook.fixing.state.kinds import Kind

Memory = np.ndarray | UntypedStorage
_SMALL = 1 << 16  # bytes; below it, making a tensor takes longer than copying


def memory_of(value: Any, kind: Kind) -> Memory | None:
    """While this is held, an `mmap` can be neither closed nor resized along with its file."""
    lineage = kind.lineage
    if "torch.Tensor" in lineage:
        return storage_of(value)
    if "torch.storage.UntypedStorage" in lineage:
        return None if value.device.type == "meta" else value
    if "numpy.ndarray" in lineage:
        return np.ndarray.view(value, np.ndarray)
    with suppress(ValueError):  # It has been closed or released.
        if type(value) is memoryview:
            return np.asarray(value)
        if issubclass(type(value), mmap.mmap):
            return np.frombuffer(value, np.uint8)
    if "_ctypes._CData" in lineage:
        return np.asarray((ctypes.c_uint8 * ctypes.sizeof(value)).from_buffer(value))
    return None


def storage_of(tensor: Tensor) -> UntypedStorage | None:
    """None if its numbers lie in other tensors, or it has none."""
    is_wrapper = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    if is_wrapper or tensor.is_meta or tensor.layout != torch.strided:
        return None
    return tensor.untyped_storage()


def span_of(memory: Memory) -> tuple[int, int]:
    """The addresses that it lies between, if it is in the CPU's memory."""
    if isinstance(memory, UntypedStorage):
        start = memory.data_ptr() if memory.device.type == "cpu" else 0
        return start, start and start + memory.nbytes()
    reaches = [(count - 1) * step for count, step in zip(memory.shape, memory.strides, strict=True)]
    start = memory.ctypes.data + sum(each for each in reaches if each < 0)
    return (start, start + sum(map(abs, reaches)) + memory.itemsize) if memory.size else (0, 0)


def size_of(memory: Memory) -> int:
    return memory.nbytes() if isinstance(memory, UntypedStorage) else memory.nbytes


def keep_memory(memory: Memory) -> Callable[[], object]:
    if isinstance(memory, np.ndarray):
        return partial(np.copyto, memory, memory.copy())
    if memory.device.type == "cpu" and memory.data_ptr() and memory.nbytes() <= _SMALL:
        return partial(_refill_small, memory, ctypes.string_at(memory.data_ptr(), memory.nbytes()))
    return partial(_refill, memory, _bytes_of(memory).to("cpu", copy=True))


def _bytes_of(storage: UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _refill_small(storage: UntypedStorage, kept: bytes) -> None:
    if storage.nbytes() != len(kept):
        storage.resize_(len(kept))
    if ctypes.string_at(storage.data_ptr(), len(kept)) != kept:
        ctypes.memmove(storage.data_ptr(), kept, len(kept))


def _refill(storage: UntypedStorage, kept: Tensor) -> None:
    if storage.nbytes() != len(kept):
        storage.resize_(len(kept))
    now = _bytes_of(storage)
    if not (now.is_cpu and torch.equal(now, kept)):  # A tensor does not know if it is read-only.
        now.copy_(kept)
