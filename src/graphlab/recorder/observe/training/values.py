"""Asking whether tensors are finite, with one wait for a device however many are asked about."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from numbers import Real
from typing import TypeGuard

import torch
from torch import Tensor

from graphlab.recorder.interrupts import pass_on
from graphlab.recorder.torch_internals.autograd import dispatch_mode_count, is_batched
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


def number_at_hand(value: object) -> float | None:
    """None if it is no single number, or if reading it would wait for a device or be counted."""
    if not is_readable(value):
        return float(value) if isinstance(value, Real) else None
    return (
        value.item() if value.is_cpu and value.numel() == 1 and not dispatch_mode_count() else None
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


def is_all_zeros(gradient: object) -> bool:
    """False also if reading it would wait for a device."""
    if not (is_readable(gradient) and gradient.is_cpu):
        return False
    return not (gradient.detach().sum() or gradient.any())  # a sum is the quicker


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


class Numbers:
    """The values of one-element tensors. Those on a device stay there until `fetch`."""

    def __init__(self, scalars: Sequence[Tensor]) -> None:
        self.values = [each.item() if each.is_cpu else math.nan for each in scalars]
        positions: dict[torch.device, list[int]] = {}
        for position, each in enumerate(scalars):
            if not each.is_cpu:
                positions.setdefault(each.device, []).append(position)
        self.on_devices = {
            device: (some, torch.stack([scalars[each].reshape(()).float() for each in some]))
            for device, some in positions.items()
        }


def fetch(readings: Sequence[Reading], riders: Sequence[Numbers] = ()) -> None:
    """`riders` come along from the devices that the readings wait for anyway."""
    by_device: dict[torch.device, list[Reading]] = {}
    for reading in readings:
        if reading.ends:
            by_device.setdefault(reading.ends[0].device, []).append(reading)
    for device, group in by_device.items():
        ends = torch.stack([end for reading in group for end in reading.ends])
        aboard = [(each, *each.on_devices[device]) for each in riders if device in each.on_devices]
        if aboard:
            ends = ends if ends.dtype is torch.float64 else ends.float()
            ends = torch.cat([ends, *(part for _, _, part in aboard)])
        numbers = iter(ends.tolist())
        for reading in group:
            extremes = Extremes(next(numbers), next(numbers), reading.extremes.size)
            reading.ends, reading.extremes = (), extremes
        for rider, positions, _ in aboard:
            for position in positions:
                rider.values[position] = next(numbers)
            del rider.on_devices[device]


def fetch_now(riders: Sequence[Numbers]) -> None:
    parts = {device: part for each in riders for device, (_, part) in each.on_devices.items()}
    fetch([Reading(part) for part in parts.values()], riders)


def extremes_of(tensors: Sequence[Tensor]) -> list[Extremes]:
    readings = [Reading(tensor) for tensor in tensors]
    fetch(readings)
    return [reading.extremes for reading in readings]


def dense(gradient: Tensor) -> Tensor:
    """The numbers that a sparse or a complex gradient holds."""
    if type(gradient) is Tensor and gradient.is_sparse:
        gradient = gradient.detach().coalesce().values()
    return (
        torch.view_as_real(gradient.detach().resolve_conj()) if gradient.is_complex() else gradient
    )
