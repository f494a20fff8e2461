"""What the measured steps of one optimizer add up to."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from graphlab.rules.shared.training import remember
from graphlab.trace.light_events import Descent, Figures, Parameter, StepMeasured
from graphlab.trace.vitals import by_layer

_STILL = 1e-7  # an update that float32 can hardly hold
_STILL_IN_FLOAT64 = 1e-15
_SPENT = 1e-4  # of the highest learning rate


@dataclass(slots=True)
class Streak:
    """Samples in a row, up to the latest, of which one thing is true."""

    since: int  # the step
    first: float = 0.0  # the figure that it began with
    samples: int = 0
    is_all_zeros: bool = True  # of a gradient
    has_changed: bool = False  # the weights, in a step that was sampled


@dataclass(slots=True)
class Progress:
    latest: StepMeasured
    step: int = 0  # the latest's
    samples: int = 0
    figures: dict[Parameter, Figures] = field(default_factory=dict)  # each one's latest
    has_moved: bool = False
    still: Streak | None = None
    skipped: Streak | None = None  # its figure is the scale
    starved: dict[Parameter, Streak] = field(default_factory=dict)  # their figure is the gradient
    descent: Descent | None = None
    rate: float | None = None  # the greatest of the groups'
    peak_rate: float = 0.0
    rose_at: int = 0  # the step at which the rate last rose, unless it has fallen since
    ran_out: int | None = None  # the step since which the rate is next to nothing
    peak_gradient: float = 0.0
    # Of the 16-bit weights that had a gradient, the share that a step changed: the sum, over how
    # many samples, and the greatest.
    survival: tuple[float, int, float] = (0.0, 0, 0.0)

    @property
    def gradient(self) -> float:
        """The root mean square of the largest one."""
        return max(map(strength, self.figures.values()), default=0.0)

    @property
    def is_warming_up(self) -> bool:
        """The rate has risen of late, or since the last sample. It may rise once in an epoch."""
        now = self.latest.optimizer.rate if self.latest.optimizer else None
        has_risen = now is not None and self.rate is not None and now > self.rate
        return has_risen or 2 * self.rose_at > self.step

    def add(self, event: StepMeasured) -> None:
        is_new = event.step > self.step  # by hand, each line may be told on its own
        self.samples += is_new
        gap, self.step, self.latest = max(event.step - self.step, 1), event.step, event
        if event.is_skipped:
            self.skipped = self.skipped or Streak(event.step, event.scale or 0.0)
            self.skipped.samples += 1
            return
        self.skipped = None
        if event.optimizer:
            self.figures = {}
        for each in event.figures:
            remember(self.figures, each.parameter, each)
            if each.parameter in event.starved:
                self._add_starved(each)
            elif each.gradient is not None:
                self.starved.pop(each.parameter, None)
        self.descent = event.descent or self.descent
        self.peak_gradient = max(self.peak_gradient, self.gradient)
        self._add_rates(event)
        self._add_survival(event)
        if not all(_is_still(layer, gap) for layer in by_layer(event.figures).values()):
            self.has_moved, self.still = True, None
        elif any(each.gradient is not None for each in event.figures):
            self.still = self.still or Streak(event.step)
            self.still.samples += is_new or not self.still.samples

    def _add_starved(self, figures: Figures) -> None:
        streak = self.starved.get(figures.parameter)
        # Zeros leave these weights alone, so a step between the samples had more, as a rare reward.
        if streak is None or (figures.drift and streak.is_all_zeros and not streak.has_changed):
            streak = Streak(self.step, strength(figures))
            remember(self.starved, figures.parameter, streak)
        streak.samples += 1
        streak.is_all_zeros &= not figures.nonzero
        streak.has_changed |= bool(figures.change)

    def _add_rates(self, event: StepMeasured) -> None:
        rates = [each.rate for each in event.figures if each.rate is not None]
        rate = max(rates) if rates and len(rates) == len(event.figures) else None
        if rate is not None and self.rate is not None and rate != self.rate:
            self.rose_at = event.step if rate > self.rate else 0
        self.rate, self.peak_rate = rate, max(self.peak_rate, rate or 0.0)
        is_spent = rate is not None and rate <= _SPENT * self.peak_rate
        self.ran_out = (self.ran_out or self.step) if is_spent else None

    def _add_survival(self, event: StepMeasured) -> None:
        trained = [each for each in event.figures if each.nonzero and each.rate != 0]
        halves = [(each.survived, each.size) for each in trained if each.survived is not None]
        size = sum(size for _, size in halves)
        if 2 * size > sum(each.size for each in trained):
            share = sum(share * size for share, size in halves) / size
            total, samples, most = self.survival
            self.survival = total + share, samples + 1, max(most, share)


def strength(figures: Figures) -> float:
    """Its gradient's root mean square."""
    return figures.gradient / math.sqrt(figures.size) if figures.gradient else 0.0


def _is_still(layer: list[Figures], steps: int) -> bool:
    """In this step, and in the `steps` since the sample before. Not if that is unknown."""
    least = change = 0.0
    for each in layer:
        if each.change is not None:
            is_double = each.parameter.node.dtype == "float64"
            least += each.weights * (_STILL_IN_FLOAT64 if is_double else _STILL)
            change += each.change + each.drift / steps
        elif each.rate != 0:
            return False
    return change <= least < math.inf
