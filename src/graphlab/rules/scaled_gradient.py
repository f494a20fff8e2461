"""A gradient was clipped or applied while it was still multiplied by `GradScaler`'s factor."""

from __future__ import annotations

from dataclasses import dataclass

from graphlab.remedies.phrases import quoted
from graphlab.rules.shared.phrases import beat
from graphlab.rules.shared.rule import Rule
from graphlab.rules.shared.training import network_of, optimizer_name, remember, warning
from graphlab.trace.findings import Finding
from graphlab.trace.light_events import RunEnded, ScaledGradientUsed

_SCALES = "GradScaler multiplies the loss by a large factor, 65,536 by default"
_FAR_BELOW = 20  # times: a threshold that is nearer to the scale may be meant for scaled gradients


@dataclass(slots=True)
class _Uses:
    first: ScaledGradientUsed
    count: int = 0
    has_one_threshold: bool = True


class ScaledGradient(Rule):
    kind = "scaled-gradient"
    is_warning = True
    sign = "A gradient was clipped or applied while `GradScaler`'s factor was still in it"
    blames = "The clipping, or the step"
    rules_out = "gradients that are used while scaled"

    def __init__(self) -> None:
        self._uses: dict[object, _Uses] = {}

    def could_report(self) -> bool:
        is_scaled = any(loss.is_scaled for loss in self.counts.calls_of)
        return is_scaled and any(self.counts.steps_of)

    def on_scaled_gradient(self, event: ScaledGradientUsed) -> None:
        if (key := (id(event.place), event.action, event.optimizer)) not in self._uses:
            remember(self._uses, key, _Uses(event))
        uses = self._uses[key]
        uses.count += 1
        uses.has_one_threshold &= event.threshold == uses.first.threshold

    def on_end(self, event: RunEnded) -> None:
        for uses in self._uses.values():
            if uses.first.action == "step":
                if uses.first.scale != 1:
                    self.report(self._stepped(uses.first))
            elif uses.has_one_threshold and _is_for_true_gradients(uses.first):
                self.report(self._clipped(uses.first, uses.count))

    def _clipped(self, clip: ScaledGradientUsed, count: int) -> Finding:
        return warning(
            self.kind,
            clip.place,
            f"The gradient of {network_of(clip.parameters)} was clipped while it was still scaled.",
            [f"{_SCALES}. Dividing by it after the clipping leaves next to nothing."],
            [
                beat("scaled", clip.backward, "left a scaled gradient"),
                beat("clipped", clip, f"limited it to {clip.threshold:g}"),
                beat("unscaled", clip.unscaled, "divided what was left by the factor"),
            ],
            [
                f"Call scaler.unscale_({clip.optimizer.name or 'optimizer'}) before"
                f" {quoted(clip.place, 'the clipping')}, and nowhere else. If several backward"
                " calls make up a step, unscale and clip only after the last."
            ],
            clip.parameters,
            count,
        )

    def _stepped(self, step: ScaledGradientUsed) -> Finding:
        return warning(
            self.kind,
            step.place,
            f"{optimizer_name(step.optimizer)} applied a gradient that was still scaled.",
            [f"{_SCALES}. Only its own step divides that out again, and checks for an overflow."],
            [
                beat("scaled", step.backward, "left a scaled gradient"),
                beat("stepped", step, f"applied it to {network_of(step.parameters)}"),
            ],
            [
                f"Call scaler.step({step.optimizer.name or 'optimizer'}) in place of"
                f" {quoted(step.place, 'this step')}, and scaler.update() after the iteration's"
                " last step."
            ],
            step.parameters,
        )


def _is_for_true_gradients(clip: ScaledGradientUsed) -> bool:
    """A person picks a round threshold, and one that was multiplied by the scale is not round."""
    threshold, lines = clip.threshold, clip.place.chain if clip.place else ()
    if threshold is None or any("get_scale" in line.text for line in lines):
        return False
    is_round = float(f"{threshold:.2g}") == threshold
    return is_round and clip.scale != 1 and threshold * _FAR_BELOW < clip.scale
