"""A NaN or an infinity reached a loss or a gradient."""

from __future__ import annotations

import math

from graphlab.rules.shared.phrases import beat
from graphlab.rules.shared.rule import Rule
from graphlab.rules.shared.training import loss_name, made_at, parts_name, warning
from graphlab.trace.findings import Beat, Finding
from graphlab.trace.light_events import (
    Birth,
    Extremes,
    FinitenessChanged,
    Loss,
    Parameter,
    StepMeasured,
)
from graphlab.wording import counted

# GradScaler halves its scale at each overflow, so after this many the scale is not to blame.
_OVERFLOWS_IN_A_ROW = 40
_SMALLER_STEPS = (
    "If the values grew from step to step, lower the learning rate or clip the gradients."
)
_KEEP_ABOVE_ZERO = "Keep its input above zero, with clamp(min=1e-8) or by adding a small constant."
_KEEP_INSIDE = "Keep its input strictly between -1 and 1, with clamp(-1 + 1e-6, 1 - 1e-6)."
_DIVISION = "Keep the divisor away from zero, with clamp(min=1e-8) or by adding a small constant."
_EMPTY_ROW = (
    "A row in which every position is masked with -inf has no softmax. Leave one position of each"
    " row unmasked, or mask with a large finite number."
)
_SPREAD = "It needs at least two different values. Skip such a batch, or use (var + 1e-8).sqrt()."
_LOG = (
    "For probabilities, use log_softmax or logsigmoid on the logits, since a clamp would leave the"
    " worst examples with no gradient. Keep any other input above zero, with clamp(min=1e-8)."
)
_NEED_A_POSITIVE = ("log", "log2", "log10", "sqrt", "rsqrt")
_MORE_THAN_ROUNDING = 0.01
_NEGATIVE = (
    "Its input is negative, so check the lines that compute it. Use clamp(min=1e-8) only if"
    " negative values are meant to occur: a clamp hides a mistake, and gives them no gradient."
)
_ADVICE = {
    **dict.fromkeys(("log2", "log10", "rsqrt", "pow", "xlogy", "kl_div"), _KEEP_ABOVE_ZERO),
    **dict.fromkeys(("acos", "asin", "atanh", "arccos", "arcsin", "arctanh"), _KEEP_INSIDE),
    **dict.fromkeys(("div", "truediv", "itruediv", "rtruediv", "rdiv", "reciprocal"), _DIVISION),
    **dict.fromkeys(("softmax", "log_softmax", "multi_head_attention_forward"), _EMPTY_ROW),
    **dict.fromkeys(("std", "var"), _SPREAD),
    "log": _LOG,
    "sqrt": f"{_KEEP_ABOVE_ZERO} For a distance, torch.linalg.vector_norm is safe at zero.",
    "exp": "Subtract the largest value first, or use softmax, logsumexp or softplus, which do.",
    "mean": "The mean of no values is NaN. Skip such a batch, or divide the sum by max(count, 1).",
    "cross_entropy": "It is NaN if every target is ignored, and infinite if a target is masked.",
}
_SYMBOLS = {
    "truediv": "division",
    "itruediv": "division",
    "rtruediv": "division",
    "div": "division",
}


class NonFinite(Rule):
    kind = "non-finite"
    is_warning = True
    is_urgent = True
    sign = "A NaN or an infinity reached a loss or a gradient"
    blames = "Where it was born, or where it entered with the data"
    rules_out = "NaN and infinity"

    def __init__(self) -> None:
        self._open: tuple[Loss, Finding] | None = None  # until that loss is finite again
        self._overflows: dict[Loss, tuple[FinitenessChanged, int]] = {}  # the latest, of how many
        self._excused: tuple[FinitenessChanged, int] | None = None  # with its step
        self._scale = 0.0  # at the last step that GradScaler skipped

    def on_measured(self, event: StepMeasured) -> None:
        """A scale that does not fall may well be to blame, which `weights-still` then says."""
        if event.is_skipped and event.scale:
            if event.scale == self._scale:
                self._overflows = {loss: (last, 1) for loss, (last, _) in self._overflows.items()}
            self._scale = event.scale

    def on_finiteness(self, event: FinitenessChanged) -> None:
        if event.value is None and not event.spoiled:
            self._overflows.pop(event.loss, None)
            if self._open and self._open[0] is event.loss:
                self._open = None
        elif self._open:
            self._open[1].count += 1  # whatever is not finite now follows from that
        elif not self._is_excused(event):
            is_in_weights = event.birth is None or event.birth.how in ("weight", "seen")
            was_applied = self._excused and self._excused[0].loss in self._overflows
            first = self._excused if is_in_weights and was_applied else None
            finding = self._warning(*(first or (event, self._step_of(event))))
            self._open = event.loss, self.report(finding)

    def _is_excused(self, event: FinitenessChanged) -> bool:
        """A scaled gradient may overflow, as long as its step is skipped."""
        birth = event.birth
        is_singular = (
            birth and birth.how != "seen" and (birth.how != "backward" or _is_at_an_edge(birth))
        )
        if event.value is not None or not event.may_be_scaled or is_singular:
            return False
        count = self._overflows.get(event.loss, (event, 0))[1] + 1
        self._overflows[event.loss], self._excused = (event, count), (event, self._step_of(event))
        return count < _OVERFLOWS_IN_A_ROW

    def _step_of(self, event: FinitenessChanged) -> int:
        """As the vitals count it: by the optimizer that last stepped what the backward fed."""
        numbers = []
        for parameter in event.spoiled or event.fed:
            steps = [(o.last_step.time, o) for o in parameter.optimizers if o.last_step]
            if steps:
                time, optimizer = max(steps, key=lambda pair: pair[0])
                # From a device the news comes only after the step.
                numbers.append(self.counts.steps_of.get(optimizer, 0) + (time < event.time))
        return max(numbers, default=event.steps_by_hand + 1 if self.counts.steps else 1) or 1

    def _warning(self, event: FinitenessChanged, step: int) -> Finding:
        birth, name = event.birth, loss_name(event.loss)
        spoiled = [each for each in event.spoiled if each.is_weight] or event.spoiled
        reached = f"the gradients of {parts_name(spoiled)}" if spoiled else ""
        if event.value is None:
            headline = f"In step {step:,}, {reached} stopped being finite."
            arrival = f"{name} itself was finite"
        else:
            headline = f"In step {step:,}, {name} was {_word(event.value)}."
            arrival = f"passed it on to {reached}" if reached else "its gradients were still finite"
        story = [beat("reached", event, arrival)]
        note, advice = "Where it was born was not observed.", _SMALLER_STEPS
        if birth is not None:
            origin, note, advice = _origin(birth, event)
            story.insert(0, origin)
        culprit = story[0].place if birth else None
        return warning(self.kind, culprit, headline, [note], story, [advice], spoiled, step=step)


def _origin(birth: Birth, event: FinitenessChanged) -> tuple[Beat, str, str]:
    """The first line of the story, a note on it, and the advice."""
    value = _word(birth.value.low if not math.isfinite(birth.value.low) else birth.value.high)
    action = (birth.action or "").strip("_")
    operation = _SYMBOLS.get(action, action)
    if birth.parameter is not None:
        return _in_a_weight(birth.parameter, birth, value)
    if birth.how in ("data", "seen"):
        if birth.how == "seen" and birth.name is None:
            note = (
                "It was made on this line or before it, as by an overflow or by 0 * inf, or else it"
                " came in with the data."
            )
            return beat("seen", birth, f"{operation} met {value}"), note, _SMALLER_STEPS
        return (
            beat("entered", birth, f"{operation} took {value} as its input"),
            f"It came in with the data{f': {birth.name} holds {value}' if birth.name else ''}.",
            "Leave those values out before any arithmetic, by indexing with a mask from isfinite()."
            " Masking the result afterwards does not keep them out of the gradients. If you fill"
            " them in, as torch.nan_to_num does, the model learns from the filling too.",
        )
    inputs = " and ".join(map(_range, birth.inputs))
    advice = _ADVICE.get(action, _SMALLER_STEPS)
    if birth.how == "backward":
        note = f"It was born in the backward of {operation}, whose slope is not finite there."
        return (
            beat("born", birth, f"{value} in its backward" + (f", at {inputs}" if inputs else "")),
            note,
            advice,
        )
    note = f"It was born in the forward, in {operation}."
    if event.value is None:
        note += " Masking it afterwards keeps it out of the loss, but not out of the gradients."
    elif action in _NEED_A_POSITIVE and birth.inputs and birth.inputs[0].low < -_MORE_THAN_ROUNDING:
        advice = _NEGATIVE
    if any(
        max(abs(each.low), abs(each.high)) > 1e9 and math.isfinite(each.low)
        for each in birth.inputs
    ):
        advice = _SMALLER_STEPS
    return (
        beat("born", birth, f"{operation} gave {value}" + (f", from {inputs}" if inputs else "")),
        note,
        advice,
    )


def _in_a_weight(parameter: Parameter, birth: Birth, value: str) -> tuple[Beat, str, str]:
    name = parameter.node.name or "A weight"
    note = f"{name} held {value} before the forward began."
    steps = [each.last_step for each in parameter.optimizers if each.last_step]
    if steps and parameter.was_updated:
        return (
            beat("stepped", max(steps, key=lambda step: step.time), f"last changed {name}"),
            note,
            "The gradients before it were finite, so look at the step: lower the learning rate, and"
            " keep the weights in float32, where Adam's eps does not round to zero.",
        )
    made = made_at([parameter], ())
    origin = (
        Beat("made", made, None, f"made {name}") if made else beat("seen", birth, f"used {name}")
    )
    return (
        origin,
        note,
        "Initialise it, which torch.empty does not, and check what is loaded into it.",
    )


def _is_at_an_edge(birth: Birth) -> bool:
    """At 0 or ±1, where the slopes of `sqrt`, `acos` and their like are infinite at any scale."""
    return any(end in (0, 1, -1) for each in birth.inputs for end in (each.low, each.high))


def _word(value: float) -> str:
    return "NaN" if math.isnan(value) else f"{value}"


def _range(extremes: Extremes) -> str:
    low, high, size = extremes
    if math.isnan(low) or not size:
        return "values that hold NaN" if size else "no values"
    if low == high:
        return f"the one value {low:.3g}" if size == 1 else f"{counted(size, 'value')} of {low:.3g}"
    return f"values between {low:.3g} and {high:.3g}"
