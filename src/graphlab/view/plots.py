"""Gradient error, learning curves and memory, drawn from plain numbers."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from graphlab.errors import GraphlabError
from graphlab.view.images import svg_image

# Each colour shows on white and on near-black, and has a pattern for those who cannot tell it.
_COLOURS = ("#2f86d6", "#d9730d", "#2a9d6f", "#b565d8")
_DASHES = ("-", "--", ":", "-.")
_HATCHES = ("", "///", "...", "xxx")
# Stands for the colour of the surrounding text, which only the browser knows.
_INK = "#010203"
# An image cannot see the page's colours, so it brings a paper to go with its ink.
_THEMES = (
    "<style>svg { color: #1c2128; background: #ffffff }"
    "@media (prefers-color-scheme: dark) { svg { color: #e6e9ee; background: #111111 } }</style>"
)
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "svg.fonttype": "none",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "hatch.color": _INK,
    "hatch.linewidth": 0.5,
    **dict.fromkeys(
        ("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), _INK
    ),
}
_SMALLEST_EXPONENT = -16  # float64 resolves nothing smaller


@dataclass(frozen=True, repr=False)
class Plot:
    """A picture for a light or a dark page. ``description`` says the same in words."""

    svg: str
    description: str

    def __repr__(self) -> str:
        return self.description

    def _repr_html_(self) -> str:
        return svg_image(self.svg.replace(">", f">{_THEMES}", 1), self.description)


def gradient_errors(runs: Mapping[str, Mapping[str, float]], tolerance: float = 1e-6) -> Plot:
    """A bar for the relative error of each network, from ``{run: {network: error}}``."""
    networks = list(dict.fromkeys(name for errors in runs.values() for name in errors))
    if not networks:
        raise GraphlabError("There is no gradient error to plot.")
    lengths = [_bar_length(error) for errors in runs.values() for error in errors.values()]
    right = max(18.0, *lengths) + 3
    with rc_context(_STYLE):
        figure = _figure(0.75 + 0.24 * len(runs) * (len(networks) + 1))
        axes = figure.subplots()
        thickness = 0.8 / len(runs)
        for index, (run, errors) in enumerate(runs.items()):
            offset = (index + 0.5) * thickness - 0.4
            bars = axes.barh(
                [networks.index(name) + offset for name in errors],
                [_bar_length(error) for error in errors.values()],
                thickness,
                color=_COLOURS[index % len(_COLOURS)],
                hatch=_HATCHES[index % len(_HATCHES)],
                label=run,
            )
            axes.bar_label(bars, [_error_text(error) for error in errors.values()], padding=3)
        axes.axvline(_bar_length(tolerance), color=_INK, linestyle=":", linewidth=1)
        exponents = range(_SMALLEST_EXPONENT, 1, 4)
        axes.set_xticks(
            [exponent - _SMALLEST_EXPONENT for exponent in exponents],
            [f"{10.0**exponent:g}" for exponent in exponents],
        )
        axes.set_yticks(range(len(networks)), networks)
        axes.set(xlim=(0, right), ylim=(len(networks) - 0.5, -0.5))
        axes.set_xlabel(f"relative error of the gradient (wrong beyond {tolerance:g}, dotted)")
        _legend(figure, axes)
        words = "; ".join(
            f"{run}: " + ", ".join(f"{name} {_error_text(error)}" for name, error in errors.items())
            for run, errors in runs.items()
        )
        return _finish(figure, f"Gradient error. {words}.")


def learning_curves(runs: Mapping[str, Mapping[str, Sequence[float]]]) -> Plot:
    """A panel for each metric and a line for each run, from ``{run: {metric: values}}``."""
    runs = {
        run: curves for run, curves in runs.items() if curves and all(map(len, curves.values()))
    }
    metrics = list(dict.fromkeys(metric for curves in runs.values() for metric in curves))
    if not metrics:
        raise GraphlabError("There is no learning curve to plot.")
    with rc_context(_STYLE):
        figure = _figure(2.3 + 0.2 * len(runs))
        panels = dict(zip(metrics, figure.subplots(1, len(metrics), squeeze=False)[0], strict=True))
        for (run, curves), colour, dash in zip(runs.items(), cycle(_COLOURS), cycle(_DASHES)):
            for metric, values in curves.items():
                steps = range(1, len(values) + 1)
                style: dict[str, Any] = {"color": colour, "linestyle": dash, "label": run}
                if (last := _last_finite_step(values)) is not None:
                    # Other curves may hide this one, so a cross shows where it ends.
                    style |= {"marker": "X", "markersize": 9, "markevery": [max(last - 1, 0)]}
                    style["label"] = f"{run} ({metric} {_end_text(values)})"
                panels[metric].plot(steps, values, **style)
        for metric, axes in panels.items():
            axes.set(title=metric, xlabel="training step")
        _legend(figure, *panels.values())
        words = "; ".join(
            f"{run}: " + ", ".join(f"{name} {_end_text(values)}" for name, values in curves.items())
            for run, curves in runs.items()
        )
        return _finish(figure, f"Learning curves, at the last step. {words}.")


def peak_memory(peaks: Mapping[str, int]) -> Plot:
    """A bar for each peak, from ``{label: bytes}``."""
    if not peaks:
        raise GraphlabError("There is no peak memory to plot.")
    mebibytes = [size / 2**20 for size in peaks.values()]
    sizes = [f"{size:.2f} MiB" for size in mebibytes]
    with rc_context(_STYLE):
        figure = _figure(0.6 + 0.35 * len(peaks))
        axes = figure.subplots()
        axes.bar_label(axes.barh(list(peaks), mebibytes, color=_COLOURS[0]), sizes, padding=3)
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.set_xlabel("peak memory of one forward and backward (MiB)")
        words = ", ".join(f"{label} {size}" for label, size in zip(peaks, sizes, strict=True))
        return _finish(figure, f"Peak memory: {words}.")


def _last_finite_step(values: Sequence[float]) -> int | None:
    """For a curve that does not end finite, the last step at which it was, or 0 if at none."""
    if math.isfinite(values[-1]):
        return None
    return max((step for step, value in enumerate(values, 1) if math.isfinite(value)), default=0)


def _end_text(values: Sequence[float]) -> str:
    last = _last_finite_step(values)
    return f"{values[-1]:.3g}" if last is None else f"not finite from step {last + 1}"


def _bar_length(error: float) -> float:
    """Decades above the smallest error, so that an exact gradient has no bar."""
    if not math.isfinite(error):
        return 2.0 - _SMALLEST_EXPONENT
    return math.log10(max(error, 10.0**_SMALLEST_EXPONENT)) - _SMALLEST_EXPONENT


def _error_text(error: float) -> str:
    return f"{error:.2g}" if math.isfinite(error) else "not finite"


def _figure(inches_high: float) -> Figure:
    return Figure(figsize=(7, inches_high), layout="constrained")


def _legend(figure: Figure, *panels: Axes) -> None:
    handles: dict[str, Any] = {
        str(artist.get_label()): artist
        for axes in panels
        for artist in axes.containers or axes.lines
    }
    figure.legend(handles.values(), handles, loc="outside upper left")


def _finish(figure: Figure, description: str) -> Plot:
    buffer = io.StringIO()
    # Matplotlib's metadata and its style rule for `*` have no place inside another page.
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", transparent=True, metadata=metadata)
    svg = buffer.getvalue().partition("<svg")[2].replace(_INK, "currentColor")
    before, _, rest = svg.partition("<style")
    svg = before + rest.partition("</style>")[2]
    return Plot(f'<svg style="max-width:100%;height:auto"{svg}', description)
