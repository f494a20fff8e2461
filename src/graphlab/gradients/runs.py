"""How a program is to be run, and what the run gave, as plain data."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, Protocol

from graphlab.gradients.names import Name
from graphlab.gradients.sketch import Vector
from graphlab.trace.credentials import masked
from graphlab.trace.findings import Finding
from graphlab.trace.places import Place
from graphlab.trace.timeline import Timeline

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
    confined: bool = True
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


@dataclass
class Step:
    """One update of one parameter."""

    gradient: Vector | None
    time: int
    random_state: int
    weights: Vector  # a sample, from before the update
    update: Vector | None = None  # what was added to that sample
    shares: list[Share] = field(default_factory=list)

    @property
    def has_gradient(self) -> bool:
        return self.gradient is not None and bool(self.gradient.any())


@dataclass(eq=False)
class Parameter:
    name: Name
    shape: tuple[int, ...]
    first_weights: bytes
    tolerance: float
    steps: list[Step] = field(default_factory=list)
    offered: list[Share] = field(default_factory=list)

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
    updates: bool = False
    has_autocast: bool = False  # known only of a nudged or frozen run, which switches it off
    stopped_at: int | None = None  # the number of steps after which it was cut short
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
