"""Asking whether tensors are finite, with one wait for a device however many are asked about."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from typing import TypeGuard

import torch
from torch import Tensor

from graphlab.recorder.interrupts import pass_on
from graphlab.recorder.torch_internals.autograd import is_batched
from graphlab.trace.light_events import Extremes

ORDINARY = (Tensor, torch.nn.Parameter)
_REAL = {torch.float32, torch.float64, torch.float16, torch.bfloat16}


def is_readable(tensor: object) -> TypeGuard[Tensor]:
    """An ordinary tensor of real numbers. A subclass could run the program's code when asked."""
    return (
        type(tensor) in ORDINARY
        and isinstance(tensor, Tensor)
        and tensor.dtype in _REAL
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_meta or is_batched(tensor))
    )


def is_surely_finite(tensor: object) -> bool:
    """The quick question, which only a CPU tensor answers. After a no, ask `extremes_of`."""
    if type(tensor) is not Tensor or not tensor.is_cpu:
        return False
    try:
        if tensor.ndim:
            tensor = (tensor.detach() if tensor.requires_grad else tensor).sum()
        return cmath.isfinite(tensor.item())
    except RuntimeError as error:  # it is of a sort that has no sum
        pass_on(error)
        return False


def is_finite(extremes: Extremes) -> bool:
    return math.isfinite(extremes.low) and math.isfinite(extremes.high)


def has_nan(extremes: Extremes) -> bool:
    return math.isnan(extremes.low)


class Reading:
    """A tensor's extremes, which stay on its device until `fetch`."""

    __slots__ = ("ends", "extremes")

    def __init__(self, tensor: Tensor) -> None:
        size = tensor.numel()
        self.ends: Sequence[Tensor] = torch.aminmax(tensor.detach()) if size else ()
        self.extremes = Extremes(0.0, 0.0, size)


def fetch(readings: Sequence[Reading]) -> None:
    by_device: dict[torch.device, list[Reading]] = {}
    for reading in readings:
        if reading.ends:
            by_device.setdefault(reading.ends[0].device, []).append(reading)
    for group in by_device.values():
        numbers = torch.stack([end for reading in group for end in reading.ends]).tolist()
        for reading, low, high in zip(group, numbers[::2], numbers[1::2], strict=True):
            reading.ends, reading.extremes = (), Extremes(low, high, reading.extremes.size)


def extremes_of(tensors: Sequence[Tensor]) -> list[Extremes]:
    readings = [Reading(tensor) for tensor in tensors]
    fetch(readings)
    return [reading.extremes for reading in readings]
