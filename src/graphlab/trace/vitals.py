"""What the steps of a run did to each layer. These are sizes, and never a tensor's elements."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(slots=True, eq=False)
class Sample:
    """One step in one layer. What was not measured is None, and any figure may be NaN."""

    step: int  # of the layer's optimizer, from 1 in this recording
    gradient: float | None = None  # its root mean square, as the step took it; None if it had none
    update: float | None = None  # the norm of the weights' change over the norm of the weights
    zeros: float | None = None  # the share of the gradient's elements that are exactly zero


@dataclass(slots=True, eq=False)
class Layer:
    """A module's own parameters, or one tensor that is trained outside any module."""

    name: str
    optimizer: str
    size: int  # how many numbers it trains
    samples: tuple[Sample, ...] = ()  # in order: every step at first, and then ever fewer
