"""How a program is to be run, and what the run gave, as plain data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Protocol

import torch
from torch import Tensor

from graphlab.gradients.names import Name
from graphlab.gradients.sketch import Values, Vector
from graphlab.trace.credentials import masked
from graphlab.trace.findings import Finding
from graphlab.trace.places import Place
from graphlab.trace.timeline import Timeline

BY_HAND = "hand-written update"  # in place of an optimizer's name
STEPS_PAST_A_FAULT = 10


@dataclass(frozen=True)
class Settings:
    """`weights` says what a step does to them.

    A "nudged" step moves them a little in a way that no gradient affects, so two programs pass
    through the same weights whatever their gradients are. A "frozen" step leaves them alone.
    """

    steps: int | None = None  # None looks for a fault, and stops a few steps past it
    horizon: int | None = None  # for how many steps to look; None chooses by the time they take
    record: bool = False
    forgive: bool = False
    weights: Literal["trained", "nudged", "frozen"] = "trained"
    held: frozenset[bytes] = frozenset()  # first weights of the parameters that are never nudged
    # The same for those that only a nudge may write to, each with a sample to start from, if any.
    pinned: frozenset[tuple[bytes, bytes]] = frozenset()
    confined: bool = True
    is_exact: bool = False  # whole copies of all its steps, in place of sketches of some
    disturbance: tuple[int, int] | None = None  # units in the last place, and a seed
    timeout: float | None = field(default=None, compare=False)

    @property
    def keeps_shares(self) -> bool:
        return self.forgive and self.weights != "trained"


DEFAULTS = Settings()


@dataclass(eq=False)
class Backward:
    """One call of `backward` or `grad`. Times count the parameter updates made so far."""

    place: Place | None
    time: int
    first_forward: int  # when the oldest operation of its graph ran
    mean_forward: float  # when its operations ran, on average


@dataclass(eq=False)
class Share:
    """What one backward gives to one parameter, or would give but for its `inputs=`."""

    backward: Backward
    gradient: Vector
    taken: bool = False  # by any step
    terms: dict[int, Vector] = field(default_factory=dict)  # if the loss is a sum


@dataclass(slots=True)
class Step:
    """One update of one parameter."""

    gradients: list[Values | None]  # one, or one for each call of its closure
    time: int
    random_state: int
    # Outlines of the weights. An exact run has the parameter's whole weights in place of these.
    weights: Vector | None = None  # before the update
    updated: Vector | None = None  # straight after it
    settled: Vector | None = None  # at the last backward before the next one, or at the run's end
    shares: Sequence[Share] = ()

    @property
    def has_gradient(self) -> bool:
        return any(each is not None and each.any() for each in self.gradients)


@dataclass(slots=True)
class Buffers:
    """A network's buffers at a backward or a step, when it had made `steps` steps."""

    steps: int
    paths: tuple[str, ...]
    samples: Vector  # a row for each path


@dataclass(eq=False)
class Follower:
    """A weight that no step updates: each sample that it showed, and after how many steps."""

    network: str
    path: str
    shape: tuple[int, ...]
    epsilon: float
    steps: list[int] = field(default_factory=list)
    samples: list[list[float]] = field(default_factory=list)


@dataclass(eq=False)
class Parameter:
    """A gradient that a reference returned has no optimizer and no weights."""

    name: Name
    optimizer: str | None
    shape: tuple[int, ...] | None
    dtype: torch.dtype | None
    first_weights: bytes | None = None  # a sample
    steps: list[Step] = field(default_factory=list)
    weights_length: float = 0.0  # estimated from a sample
    is_written: bool = False  # outside its steps; known only of a run that trains
    offered: list[Share] = field(default_factory=list)
    buffers: list[Buffers] = field(default_factory=list)  # The whole network shares this list.
    # Only an exact run has these.
    tensor: Tensor | None = None
    start: Tensor | None = None  # the weights before the first step
    last_weights: Tensor | None = None  # as the last step left them

    @property
    def by_hand(self) -> bool:
        return self.optimizer == BY_HAND

    @cached_property
    def epsilon(self) -> float:
        is_inexact = self.dtype and (self.dtype.is_floating_point or self.dtype.is_complex)
        return torch.finfo(self.dtype).eps if self.dtype and is_inexact else 0.0

    @property
    def movement(self) -> Tensor | None:
        """How the weights changed from the first step to the last."""
        if self.start is None or self.last_weights is None:
            return None
        return self.last_weights - self.start

    def calls(self, step: int) -> list[Values | None]:
        """The gradients of one step, counted from 0. A step that was not taken has none."""
        return self.steps[step].gradients if step < len(self.steps) else [None]

    def steps_with_gradient(self, among_first: int | None = None) -> int:
        return sum(step.has_gradient for step in self.steps[:among_first])

    @property
    def full_name(self) -> str:
        network, path = self.name.network, self.name.parameter
        return path if path in (network, *self.name.aliases) else f"{network}.{path}"


@dataclass(frozen=True)
class Refusal:
    """Something that a confined run tried, and was not allowed to do."""

    reason: str
    place: Place | None
    is_final: bool = False  # whether the run ended there

    def __str__(self) -> str:
        where = f"at {self.place}" if self.place else "outside your own code"
        what = "The run ended" if self.is_final else "A call failed"
        return f"{what} {where}. {masked(self.reason)}"


def distinct(refusals: Iterable[Refusal]) -> list[Refusal]:
    """One for each line, which is the last that it had."""
    return list({each.place and each.place.key: each for each in refusals}.values())


def explained(refusals: Iterable[Refusal]) -> list[str]:
    advice = (
        "To run the program as it is, add --unconfined. Whatever it does to files and servers then"
        " happens in every run."
    )
    sentences = list(map(str, distinct(refusals)))
    return [*sentences, advice] if sentences else []


@dataclass
class Run:
    """In a run that never `updates`, each finished gradient counts as a step of its tensor."""

    parameters: list[Parameter] = field(default_factory=list)
    followers: list[Follower] = field(default_factory=list)
    updates: bool = False
    has_autocast: bool = False  # known only of a nudged or frozen run, which switches it off
    stopped_at: int | None = None  # the number of steps after which it was cut short
    returned: object = None  # kept only of an exact run
    last_random_state: int | None = None  # if it came to its end
    error: str | None = None
    error_place: Place | None = None
    timed_out: bool = False
    seconds: float = 0.0
    timeline: Timeline | None = None  # if it was recorded
    refusals: list[Refusal] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # the user's modules that a script imported
    starts_processes: bool = False  # apart from a loader's workers and compilers

    @classmethod
    def out_of_time(cls, settings: Settings) -> Run:
        return cls(error=f"It was stopped after {settings.timeout:.0f} seconds.", timed_out=True)

    @property
    def steps(self) -> int:
        return max((len(parameter.steps) for parameter in self.parameters), default=0)

    @property
    def final_refusal(self) -> Refusal | None:
        return next((each for each in self.refusals if each.is_final), None)

    @property
    def blind_notice(self) -> str | None:
        return self.timeline.blind_notice if self.timeline else None

    @property
    def findings(self) -> list[Finding]:
        return self.timeline.findings if self.timeline else []


class Program(Protocol):
    def run(self, settings: Settings) -> Run:
        """Run from the same start as every other time."""
