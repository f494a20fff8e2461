"""A small stand-in for a tensor's bytes, to tell later whether they changed."""

from __future__ import annotations

import ctypes
import zlib

import torch
from torch import Tensor

from graphlab.recorder.torch_internals import autograd

Fingerprint = int | Tensor
_CHUNK = 1 << 22


def fingerprint(tensor: Tensor) -> Fingerprint | None:
    """An int on the CPU. Elsewhere a tensor, so that taking it does not wait for the device."""
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested or tensor.is_quantized:
        return None
    if not _has_its_bytes(tensor):
        return None
    # A dispatch mode, such as a tracer or a counter of operations, must not see these calls.
    with autograd.dispatch_disabled():
        dense = tensor
        if not tensor.is_cpu or tensor.is_conj() or tensor.is_neg() or not tensor.is_contiguous():
            dense = Tensor.detach(tensor).resolve_conj().resolve_neg().contiguous()
        if not dense.is_cpu:
            return weighted_sum(dense)
    size = Tensor.numel(dense) * dense.element_size()
    return zlib.crc32((ctypes.c_char * size).from_address(dense.data_ptr()))


def _has_its_bytes(tensor: Tensor) -> bool:
    """Fake tensors and wrappers have none, and sharded training empties storages under tensors."""
    if autograd.dispatches_in_python(tensor) or not Tensor.numel(tensor):
        return False
    steps = zip(Tensor.size(tensor), Tensor.stride(tensor), strict=True)
    last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in steps)
    return Tensor.untyped_storage(tensor).nbytes() > last * tensor.element_size()


def weighted_sum(dense: Tensor) -> Tensor:
    """The bytes times weights that depend on their position, so that a shuffle shows too."""
    total = torch.zeros((), dtype=torch.int64, device=dense.device)
    # One element counts as contiguous whatever its stride, and `view` refuses all strides but 1.
    flat = dense.as_strided((dense.numel(),), (1,))
    for chunk in flat.view(torch.uint8).split(_CHUNK):
        weights = torch.arange(1, len(chunk) + 1, device=dense.device)
        weights = weights * weights * 0x5851F42D4C957F2D + weights  # wraps around
        total = total * 31 + (chunk * weights).sum()
    return total


def differ(first: Fingerprint | None, second: Fingerprint | None) -> bool:
    return first is not None and second is not None and int(first) != int(second)


def undoes(later: tuple[int, int], earlier: tuple[int, int]) -> bool:
    """Whether one change of fingerprint reverses another, whatever changed elsewhere in between.

    Both kinds of fingerprint are linear in the bytes: a CRC under exclusive or, a sum under plus.
    """
    is_same_flip = later[0] ^ later[1] == earlier[0] ^ earlier[1]
    return is_same_flip or (later[1] - later[0] + earlier[1] - earlier[0]) % 2**64 == 0
