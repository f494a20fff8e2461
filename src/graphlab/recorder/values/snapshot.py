"""Reading one tensor's values, with no effect on it or on the program."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from graphlab.recorder.interrupts import pass_on
from graphlab.recorder.state.tensors import shape_of
from graphlab.recorder.torch_internals import autograd
from graphlab.trace.values import Values

SMALL = 24  # a tensor with more elements is only summarised
_COPIED = 1 << 22  # one with more is too large to make dense, or to sum in float64


def snapshot(tensor: Tensor | None) -> Values | None:
    if tensor is None:
        return None
    shape = shape_of(tensor)
    # A subclass runs code of its own for each operation, and a sharded one talks to other hosts.
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__ or tensor.is_meta:
        return Values(shape)
    try:
        with autograd.dispatch_disabled():
            return _read(tensor.detach(), shape)
    except RuntimeError as error:  # as for a gradient that is batched by vmap, which has no memory
        pass_on(error)
        return Values(shape)


def _read(tensor: Tensor, shape: tuple[int, ...]) -> Values:
    if tensor.layout != torch.strided and tensor.numel() <= _COPIED:
        tensor = tensor.to_dense()
    # A storage can be emptied under a tensor, as sharded training does.
    if tensor.is_nested or not (tensor.data_ptr() and tensor.untyped_storage().nbytes()):
        return Values(shape)
    exact = 17 if tensor.dtype == torch.float64 else 9
    if tensor.numel() <= SMALL:
        numbers = tensor.resolve_conj().resolve_neg().reshape(-1).tolist()
        return Values(shape, tuple(_text(number, exact) for number in numbers))
    if tensor.is_complex():
        tensor = tensor.abs()
    if tensor.is_cpu and tensor.numel() <= _COPIED:
        tensor = tensor.double()
    elif tensor.dtype not in (torch.float32, torch.float64):
        tensor = tensor.float()
    low, high = tensor.amin().item(), tensor.amax().item()
    nans = infinities = 0
    if not (math.isfinite(low) and math.isfinite(high)):
        nans, infinities = int(tensor.isnan().sum()), int(tensor.isinf().sum())
        tensor = tensor[tensor.isfinite()]
        if not tensor.numel():
            return Values(shape, nans=nans, infinities=infinities)
        low, high = tensor.amin().item(), tensor.amax().item()
    figures = (_text(each, exact) for each in (low, high, torch.linalg.vector_norm(tensor).item()))
    return Values(shape, (), next(figures), next(figures), next(figures), nans, infinities)


def _text(number: complex, digits: int) -> str:
    if isinstance(number, int):
        return str(number)
    return f"{number:.{digits if isinstance(number, float) else 4}g}"
