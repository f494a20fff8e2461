"""A small stand-in for a tensor's bytes, to tell later whether they changed."""

from __future__ import annotations

import ctypes
import zlib

import torch

Fingerprint = int | torch.Tensor
_CHUNK = 1 << 22


def fingerprint(tensor: torch.Tensor) -> Fingerprint | None:
    """An int on the CPU. Elsewhere a tensor, so that taking it does not wait for the device."""
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested or tensor.is_quantized:
        return None
    dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
    if not dense.is_cpu:
        return weighted_sum(dense)
    size = dense.numel() * dense.element_size()
    address = dense.data_ptr()
    # A storage can be emptied under a tensor, as sharded training does.
    if not address or dense.untyped_storage().nbytes() < size:
        return None
    return zlib.crc32((ctypes.c_char * size).from_address(address))


def weighted_sum(dense: torch.Tensor) -> torch.Tensor:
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
