"""Measuring one parameter around a step, with no wait for its device and no copy of its size."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache

import torch
from torch import Tensor
from torch.linalg import vector_norm

from graphlab.recorder.observe.training.births import may_compute
from graphlab.recorder.observe.training.values import ORDINARY, dense
from graphlab.recorder.torch_internals.autograd import dispatches_in_python, in_transform
from graphlab.recorder.torch_internals.sharding import local_part
from graphlab.trace.light_events import Figures, Parameter

SUBSET = 1024  # elements of a tensor, on which its update is measured
_HALVES = (torch.float16, torch.bfloat16)
_WIDER = {**dict.fromkeys((*_HALVES, torch.float32), torch.float32), torch.float64: torch.float64}
_storage = Tensor.untyped_storage


class Gauge:
    """It is made before the step. Its results stay on the device, in `scalars`."""

    def __init__(self, parameter: Parameter, tensor: Tensor, rate: float | None) -> None:
        self._parameter, self._rate = parameter, rate
        weights = numbers_of(tensor)
        self._size = (tensor if weights is None else weights).numel()
        self._is_half = tensor.dtype in _HALVES
        self.scalars: dict[str, Tensor] = {}
        self._before = _copy(weights)
        self._has_gradient = False
        self._strides = weights is not None and weights.stride()

    def read_gradient(self, gradient: Tensor | None) -> None:
        self._has_gradient |= gradient is not None
        if gradient is None or (numbers := numbers_of(gradient)) is None:
            return
        self._size = max(self._size, numbers.numel())  # a closure may have built a lazy layer
        scalars = self.scalars
        scalars["gradient"] = vector_norm(numbers, dtype=_WIDER[numbers.dtype])
        scalars["nonzero"] = _count(numbers)
        if gradient.is_sparse or numbers.stride() != self._strides:
            return
        if self._size <= SUBSET:
            scalars["pushed"] = scalars["nonzero"]
        elif (subset := _subset(numbers)) is not None:
            scalars["pushed"] = _count(subset)

    def forget_gradient(self) -> None:
        self.scalars.clear()

    def finish(self, tensor: Tensor, earlier: Tensor | None) -> Tensor | None:
        """`earlier` is what this returned for the same parameter at the sample before."""
        before, after, scalars = self._before, _copy(numbers_of(tensor)), self.scalars
        if before is None or after is None or not _are_alike(before, after):
            return None
        scalars["weights"], scalars["change"] = vector_norm(before), torch.dist(before, after)
        if self._is_half:
            scalars["changed"] = _count(after - before)
        if earlier is not None and _are_alike(before, earlier):
            scalars["drift"] = torch.dist(before, earlier)
        return after

    def figures(self, fetched: Iterator[float], scale: float) -> Figures:
        values = dict(zip(self.scalars, fetched, strict=False))
        figures = Figures(self._parameter, self._size, self._rate)
        if "gradient" in values:
            figures.gradient = values["gradient"] / scale if scale else math.nan
            figures.nonzero = min(int(values["nonzero"]), self._size)
        # A subset that the gradient misses, as it may an embedding's, says nothing of the rest.
        is_missed = (
            self._size > SUBSET
            and values.get("nonzero", self._has_gradient)
            and not values.get("pushed")
        )
        if "change" in values and self._before is not None and (values["change"] or not is_missed):
            whole = math.sqrt(self._size / self._before.numel())
            figures.weights, figures.change = values["weights"] * whole, values["change"] * whole
            figures.drift = values.get("drift", 0.0) * whole
            if "changed" in values and values.get("pushed"):
                figures.survived = min(values["changed"] / values["pushed"], 1.0)
        return figures


def may_measure(tensor: Tensor) -> bool:
    return may_compute(tensor) and not in_transform()


def numbers_of(tensor: Tensor) -> Tensor | None:
    """What this process holds of it, as a plain tensor of real numbers, if that can be read."""
    if type(tensor) not in ORDINARY and dispatches_in_python(tensor := local_part(tensor)):
        return None
    if tensor.dtype not in _WIDER or tensor.layout is not torch.strided:
        tensor = dense(tensor)
        if tensor.dtype not in _WIDER or tensor.layout is not torch.strided:
            return None
    # Sharded training empties the storages under its tensors.
    if tensor.is_meta or tensor.is_nested or not (tensor.numel() and _storage(tensor).nbytes()):
        return None
    return tensor if type(tensor) is Tensor and not tensor.requires_grad else Tensor.detach(tensor)


def _copy(numbers: Tensor | None) -> Tensor | None:
    subset = None if numbers is None else _subset(numbers)
    if subset is None:
        return None
    return subset.float() if subset.dtype in _HALVES else subset.clone()


def _subset(numbers: Tensor) -> Tensor | None:
    size = numbers.numel()
    if size <= SUBSET:
        return numbers
    if not numbers.is_contiguous():
        order = sorted(range(numbers.ndim), key=numbers.stride, reverse=True)
        if not numbers.permute(order).is_contiguous():
            return None
    return numbers.as_strided(*_spread(size))


@lru_cache(maxsize=256)
def _spread(size: int) -> tuple[tuple[int], tuple[int]]:
    """Evenly, with a stride that has no factor of any dimension, and so favours no column."""
    stride = -(-size // SUBSET)
    while math.gcd(stride, size) > 1:
        stride += 1
    return ((size - 1) // stride + 1,), (stride,)


def _count(numbers: Tensor) -> Tensor:
    """On a device, `count_nonzero` would make a mask of the tensor's size."""
    if numbers.is_cpu:
        return torch.count_nonzero(numbers)
    return vector_norm(numbers, 0, dtype=_WIDER[numbers.dtype])


def _are_alike(first: Tensor, second: Tensor) -> bool:
    return (first.shape, first.dtype, first.device) == (second.shape, second.dtype, second.device)
