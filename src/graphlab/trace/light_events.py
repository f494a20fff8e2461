"""The events of training that rules hear in every round, also in one that is only noted.

They are made of the leaves' nodes alone, which last for the whole run, and no trace keeps them.
"""

from __future__ import annotations

from dataclasses import dataclass

from graphlab.trace.graph import Node
from graphlab.trace.places import Moment


@dataclass(slots=True, eq=False)
class BackwardRan(Moment):
    """A call of `backward` ended."""

    fed: tuple[Node, ...] = ()  # the leaves whose `.grad` it added to


@dataclass(slots=True, eq=False)
class StepTaken(Moment):
    """An optimizer's step ended."""

    parameters: tuple[Node, ...] = ()


@dataclass(slots=True, eq=False)
class GradientsCleared(Moment):
    """Gradients were dropped or filled with zeros."""

    parameters: tuple[Node, ...] = ()


@dataclass(slots=True, eq=False)
class RunEnded:
    """The recording stopped."""


LightEvent = BackwardRan | StepTaken | GradientsCleared | RunEnded
