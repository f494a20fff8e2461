"""What the steps of a run did to each layer. These are sizes, and never a tensor's elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from graphlab.trace.graph import Module
from graphlab.trace.light_events import Figures, Parameter, Parameters
from graphlab.wording import shape_text

MEASURES = ("gradient", "update", "zeros")
FAINT = 1e-4  # a gradient's root mean square
BARELY = 1e-6  # an update


@dataclass(slots=True, eq=False)
class Sample:
    """One step in one layer. What was not measured is None, and any figure may be NaN."""

    step: int  # of the layer's optimizer, from 1 in this recording
    gradient: float | None = None  # its root mean square, as the step took it; None if it had none
    update: float | None = None  # the norm of the weights' change over the norm of the weights
    zeros: float | None = None  # the share of the gradient's elements that are exactly zero


@dataclass(slots=True, eq=False)
class Layer:
    """A module's own weight and bias, or any other tensor that is trained."""

    name: str
    optimizer: str
    size: int  # how many numbers it trains
    samples: tuple[Sample, ...] = ()  # in order: every step at first, and then ever fewer

    def to_dict(self) -> dict[str, Any]:
        """The layer as `graphlab run --json` reports it."""
        samples = [
            {"step": each.step} | {name: spelled(getattr(each, name)) for name in MEASURES}
            for each in self.samples
        ]
        return {
            "name": self.name,
            "optimizer": self.optimizer,
            "size": self.size,
            "samples": samples,
        }


def spelled(number: float | None) -> float | str | None:
    """JSON has no NaN or infinity, so they become words that Python and JavaScript both read."""
    if number is None or math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def module_of(parameter: Parameter) -> object:
    return parameter.node.module or parameter


def layer_of(parameter: Parameter) -> object:
    """A class token, or one item of a `ParameterList`, is a layer of its own."""
    key = (parameter.node.name or "").rpartition(".")[2]
    return module_of(parameter) if "weight" in key or "bias" in key else parameter


def layer_name(parameter: Parameter) -> str:
    node, layer = parameter.node, layer_of(parameter)
    if isinstance(layer, Module):
        return layer.path or layer.kind
    # No variable leads to the weights of a layer that was replaced before the first forward.
    origin = f" from {parameter.made}" if parameter.made else ""
    return node.name or f"a {shape_text(node.shape) or 'nameless'} tensor{origin}"


def by_layer(
    figures: Iterable[Figures], key: Callable[[Parameter], object] = module_of
) -> dict[object, list[Figures]]:
    """The rules judge whole modules, in which a bias of any name may have no gradient."""
    layers: dict[object, list[Figures]] = {}
    for each in figures:
        layers.setdefault(key(each.parameter), []).append(each)
    return layers


def sample_of(figures: Iterable[Figures], step: int = 0) -> Sample:
    """The figures of several parameters, taken together."""
    gradient = weights = change = 0.0
    size = nonzero = 0
    is_measured = False
    for each in figures:
        if each.gradient is not None:
            gradient = math.hypot(gradient, each.gradient)
            size, nonzero = size + each.size, nonzero + each.nonzero
        if each.change is not None:
            weights, change = math.hypot(weights, each.weights), math.hypot(change, each.change)
            is_measured = True
    sample = Sample(step)
    if size:
        sample.gradient, sample.zeros = gradient / math.sqrt(size), 1 - nonzero / size
    if is_measured:
        sample.update = change and change / (weights or change)  # from all zeros it is 1
    return sample


def starved_layers(figures: Iterable[Figures]) -> Parameters:
    """The parameters whose gradient is all zeros, or so faint that their layer stays as it is."""
    starved: list[Parameter] = []
    for layer in by_layer(figures).values():
        sample = sample_of(layer)
        if sample.gradient is None:
            continue
        if sample.gradient < FAINT and sample.update is not None and sample.update < BARELY:
            starved += [each.parameter for each in layer if each.gradient is not None]
        else:
            starved += [each.parameter for each in layer if each.gradient == each.nonzero == 0]
    return frozenset(starved)
