"""Keeping the measured steps of one recording, in memory that stays flat."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from graphlab.rules.shared.training import optimizer_name
from graphlab.trace.light_events import Figures, Optimizer, Parameter, StepMeasured
from graphlab.trace.vitals import Layer, Sample, by_layer, layer_name, layer_of, sample_of

MAX_SAMPLES = 96  # of one layer
MAX_LAYERS = 200  # of one optimizer; all together have twice that


@dataclass(slots=True)
class _Run:
    """One optimizer's samples."""

    layers: dict[object, dict[Parameter, int]] = field(default_factory=dict)  # with their sizes
    left_out: set[object] = field(default_factory=set)
    rows: dict[int, dict[object, Sample]] = field(default_factory=dict)
    drifted: set[object] = field(default_factory=set)  # layers that moved between its steps
    latest: tuple[Figures, ...] = ()
    first_spoiled: int = 0  # the first step with a figure that is not finite


class VitalsLog:
    def __init__(self) -> None:
        self._runs: dict[Optimizer | None, _Run] = {}

    def on_measured(self, event: StepMeasured) -> None:
        if not event.figures:
            return
        run = self._runs[event.optimizer] = self._runs.pop(event.optimizer, _Run())
        # The lines of an update by hand are told one by one.
        run.latest = (*run.latest, *event.figures) if event.step in run.rows else event.figures
        layers = by_layer(run.latest, layer_of)
        if new := [key for key in layers if key not in run.layers and key not in run.left_out]:
            self._admit(run, new)
        row = run.rows.setdefault(event.step, {})
        for key, figures in layers.items():
            if key in run.layers:
                run.layers[key].update([(each.parameter, each.size) for each in figures])
                row[key] = sample = sample_of(figures, event.step)
                if any(each.drift for each in figures):
                    run.drifted.add(key)
                if not math.isfinite((sample.gradient or 0) + (sample.update or 0)):
                    run.first_spoiled = run.first_spoiled or event.step
        if len(run.rows) > MAX_SAMPLES:
            _thin(run)

    def layers(self) -> list[Layer]:
        found: list[tuple[float, Layer]] = []
        taken: dict[tuple[str, str], int] = {}  # a loop may train one model after another
        for optimizer, run in sorted(self._runs.items(), key=lambda item: _first_use(item[1])):
            name = optimizer_name(optimizer)
            keys = {(name, layer_name(next(iter(sizes)))) for sizes in run.layers.values()}
            turn = 1 + max(taken.get(key, 0) for key in keys)
            taken |= dict.fromkeys(keys, turn)
            name += f" ({turn})" if turn > 1 else ""
            for key, sizes in run.layers.items():
                samples = tuple(row[key] for row in run.rows.values() if key in row)
                if key in run.drifted and all(map(_is_idle, samples)):
                    continue  # something else trains it
                layer = Layer(layer_name(next(iter(sizes))), name, sum(sizes.values()), samples)
                found.append((min(each.first_use for each in sizes), layer))
        return [layer for _, layer in sorted(found, key=lambda pair: pair[0])]

    def _admit(self, run: _Run, new: list[object]) -> None:
        """Of too many layers, some from all over the model. Optimizers that rest make way."""
        room = MAX_LAYERS - len(run.layers)
        if len(new) > room:
            chosen = [new[i * (len(new) - 1) // max(room - 1, 1)] for i in range(room)]
            run.left_out, new = set(new).difference(chosen), chosen
        run.layers |= {key: {} for key in new}
        while sum(len(each.layers) for each in self._runs.values()) > 2 * MAX_LAYERS:
            del self._runs[next(iter(self._runs))]


def _is_idle(sample: Sample) -> bool:
    return sample.gradient is None and not sample.update


def _first_use(run: _Run) -> float:
    return min(each.first_use for sizes in run.layers.values() for each in sizes)


def _thin(run: _Run) -> None:
    """Drop the sample that is least missed, on a scale that gives early steps more room."""
    steps = list(run.rows)
    gaps = [
        (math.sqrt(after) - math.sqrt(before), step)
        for before, step, after in zip(steps, steps[1:], steps[2:], strict=False)
        if step != run.first_spoiled
    ]
    del run.rows[min(gaps)[1]]
