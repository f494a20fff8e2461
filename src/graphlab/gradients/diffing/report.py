"""What `diff` found, as plain data that prints as a report."""

from __future__ import annotations

import math
import textwrap
from dataclasses import dataclass
from typing import Any

from graphlab.gradients.runs import Run
from graphlab.trace.places import Place
from graphlab.wording import counted

_WIDTH = 100
_EFFECTS = {
    "update": "same gradient, but another update",
    "writes": "other weights, which no step has given it",
    "buffers": "same gradient, but other buffers",
}


@dataclass(frozen=True)
class NetworkChange:
    """What one network's step takes after the edit.

    ``change`` is "same", "newer-weights", "dropped", "added" or "other". ``error`` and ``cosine``
    set the new gradient against the old one at ``step``, the first that the edit itself changes,
    counted from 1. ``places`` are the backward calls of the losses that were dropped or added.
    """

    name: str
    change: str
    error: float = 0.0
    cosine: float | None = None
    step: int | None = None
    places: tuple[Place, ...] = ()
    causes: tuple[str, ...] = ()
    follows: tuple[str, ...] = ()  # for "newer-weights", the networks that step before it
    effect: str | None = None  # for "other" with no other gradient: "update", "writes", "buffers"

    @property
    def sentence(self) -> str:
        places = " and ".join(map(str, self.places)) or "an unknown line"
        stepped = f"the step of {' and '.join(self.follows)}" if self.follows else "its last step"
        if self.effect:
            return _EFFECTS[self.effect]
        return {
            "same": "same gradient",
            "newer-weights": f"the same losses, computed after {stepped}",
            "dropped": f"no longer takes a loss, from the backward at {places}",
            "added": f"takes a further loss, from the backward at {places}",
            "other": "another gradient",
        }[self.change]

    @property
    def figures(self) -> str:
        if self.effect:
            return ""
        if self.step is None or not math.isfinite(self.error):
            return f"At step {self.step}." if self.step else ""
        cosine = "" if self.cosine is None else f", cosine {self.cosine:+.3f}"
        return f"At step {self.step}: relative error {self.error:.3g}{cosine}."

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "change": self.change,
            "error": self.error if math.isfinite(self.error) else None,  # JSON has no NaN.
            "cosine": self.cosine,
            "step": self.step,
            "places": [_place_dict(place) for place in self.places],
            "causes": list(self.causes),
        }


@dataclass(frozen=True, repr=False)
class Diff:
    """What an edit did to the gradients. It never says whether that is what was meant.

    ``verdict`` is "same", "changed", "raises" or "no-baseline". For the last two, ``reason`` says
    why and ``networks`` is empty. ``steps`` is how many steps were compared, and ``lost`` names
    the parameters that no longer get a gradient. It is true only when the verdict is "same".
    """

    verdict: str
    run: Run  # of the edited program, as written
    networks: tuple[NetworkChange, ...] = ()
    steps: int = 0
    reason: str | None = None
    place: Place | None = None  # of the error that `reason` quotes
    lost: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.verdict == "same"

    @property
    def changes(self) -> dict[str, str]:
        """Each network's change, by name."""
        return {network.name: network.change for network in self.networks}

    def to_dict(self) -> dict[str, Any]:
        """The result as ``graphlab diff --json`` writes it."""
        return {
            "verdict": self.verdict,
            "networks": [network.to_dict() for network in self.networks],
            "steps": self.steps,
            "reason": self.reason,
            "place": self.place and _place_dict(self.place),
            "lost": list(self.lost),
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        lines = [_wrapped(f"{self.verdict}: {self._headline()}")]
        if self.place is not None:
            lines.append(f"  {self.place}  {self.place.text}")
        for network in self.networks:
            lines += ["", f"{network.name}: {network.change}"]
            if network.change != "same":
                words = network.sentence[0].upper() + network.sentence[1:]
                lines.append(_wrapped(f"{words}.", "  "))
                lines += [f"    {place}  {place.text}" for place in network.places]
                causes = filter(None, (*network.causes, network.figures))
                lines += [_wrapped(cause, "  ") for cause in causes]
        return "\n".join([*lines, *[""] * bool(self.notes), *map(_wrapped, self.notes)])

    def _headline(self) -> str:
        if self.reason is not None:
            return self.reason
        steps = counted(self.steps, "step")
        changed = [each.name for each in self.networks if each.change != "same"]
        if changed:
            what = "training" if any(each.effect for each in self.networks) else "gradient"
            return f"the edit changes the {what} of {', '.join(changed)} ({steps} compared)."
        return f"every network takes the gradient that BEFORE describes ({steps} compared)."


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )


def _place_dict(place: Place) -> dict[str, Any]:
    return {"file": place.file, "line": place.line, "function": place.function, "text": place.text}
