"""Name the slip behind wrong gradients, where what was seen of the call shows it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from graphlab.gradients.distance import between, over_calls
from graphlab.gradients.match import match
from graphlab.gradients.rounding import precision_of
from graphlab.gradients.runs import Parameter
from graphlab.gradients.sketch import Values
from graphlab.teaching.calls import Call


def consumed_by_name(call: Call) -> dict[str, Parameter]:
    """Those of the given weights that the call updated."""
    return {
        call.names[consumed.tensor]: consumed
        for consumed in call.run.parameters
        if consumed.tensor is not None and consumed.tensor in call.names
    }


def cause_of_wrong_gradients(ours: Call, theirs: Call) -> str | None:
    """A sentence, or None if the numbers are all that is known."""
    pairs = match(ours.run.parameters, theirs.run.parameters)
    names = {consumed: name for name, consumed in consumed_by_name(ours).items()}
    given = {names[own]: (own, wanted) for wanted, own in pairs.items() if own in names}
    return (
        _nan_hidden(ours, theirs, given)
        or _step_not_called(ours, theirs, pairs)
        or _other_number_of_steps(pairs)
        or _step_found_nothing(ours, given)
        or _not_zeroed(ours, given)
        or _zeroed_between_backwards(ours, given)
    )


def _nan_hidden(
    ours: Call, theirs: Call, given: dict[str, tuple[Parameter, Parameter]]
) -> str | None:
    """Whether backward left a NaN in ``.grad``, which the step kept from its optimizer."""
    for name, wanted in consumed_by_name(theirs).items():
        if _are_finite([step[-1] for step in ours.arrivals.get(name, ()) if step]):
            continue
        spoiled = f"backward gives {wanted.name.network} a gradient that is not finite"
        if name not in given:
            return f"{spoiled}, and no step is taken, so this batch is lost."
        if _are_finite([each for step in given[name][0].steps for each in step.gradients]):
            return f"{spoiled}. Replacing those numbers does not bring the true ones back."
    return None


def _are_finite(gradients: Sequence[Values | None]) -> bool:
    return all(each is None or math.isfinite(between(each, None).actual) for each in gradients)


def _step_not_called(ours: Call, theirs: Call, pairs: dict[Parameter, Parameter]) -> str | None:
    for wanted in theirs.run.parameters:
        optimizer, network = wanted.optimizer, wanted.name.network
        if optimizer is None and not ours.run.parameters:  # The reference returned its gradients.
            optimizer = min(ours.optimizers, default=None)
        if optimizer not in ours.optimizers or wanted in pairs:
            continue
        if any(optimizer == own.optimizer for own in ours.run.parameters):
            continue
        if _any_backward(ours):
            return f"{optimizer}.step() is never called, so {network} is not updated."
        return f"neither backward() nor {optimizer}.step() ran, so {network} got no gradient."
    return None


def _other_number_of_steps(pairs: dict[Parameter, Parameter]) -> str | None:
    for wanted, own in pairs.items():
        if len(own.steps) != len(wanted.steps):
            what = f"{own.name.network} is updated" if own.by_hand else f"{own.optimizer} steps"
            return f"{what} {_times(own)}, and the task asks for {_times(wanted)}."
    return None


def _times(consumed: Parameter) -> str:
    count = len(consumed.steps)
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _step_found_nothing(ours: Call, given: dict[str, tuple[Parameter, Parameter]]) -> str | None:
    for name, (own, wanted) in given.items():
        for step, (before, after) in enumerate(pairwise(ours.arrivals[name])):
            sums = over_calls(own.calls(step), wanted.calls(step))
            if sums.actual or not sums.expected:
                continue
            if not _any_backward(ours):
                return f"no backward() reaches any weight, so {own.name.network} got no gradient."
            if before and _is_close(before[-1], wanted, step):
                return (
                    f"the gradient of {own.name.network} is right, but it is zeroed before "
                    f"{own.optimizer}.step() has used it."
                )
            if after and _is_close(after[-1], wanted, step):
                return f"{own.optimizer}.step() runs before the backward that it needs."
    return None


def _not_zeroed(ours: Call, given: dict[str, tuple[Parameter, Parameter]]) -> str | None:
    """Whether a step's gradient is the right one plus the one before it."""
    for name, (own, wanted) in given.items():
        found: list[Any] = [step.gradients[0] for step in own.steps]
        for step, earlier in enumerate([ours.leftovers[name], *found[:-1]]):
            now = found[step]
            if now is None or earlier is None or _is_close(now, wanted, step):
                continue
            if _is_close(now - earlier, wanted, step) and earlier.any():
                zero = "zero its .grad" if own.by_hand else f"call {own.optimizer}.zero_grad()"
                return (
                    f"an old gradient is still in {own.name.network}, and backward adds to it: "
                    f"{zero} first."
                )
    return None


def _zeroed_between_backwards(
    ours: Call, given: dict[str, tuple[Parameter, Parameter]]
) -> str | None:
    """Whether the backward calls before a step would have added up to the right gradient."""
    for name, (own, wanted) in given.items():
        for step, arrivals in enumerate(ours.arrivals[name]):
            parts = [each for each in arrivals if each is not None]
            if len(parts) < 2 or _is_close(own.calls(step)[0], wanted, step):
                continue
            if _is_close(sum(parts[1:], parts[0]), wanted, step):
                return (
                    f"the gradient of {own.name.network} is zeroed between its backward calls, so "
                    f"the step uses only the last of {len(parts)}."
                )
    return None


def _any_backward(call: Call) -> bool:
    """Whether any weight got a gradient, from ``backward`` or by assignment."""
    steps = (step for weight in call.run.parameters for step in weight.steps)
    consumed = (each for step in steps for each in step.gradients)
    return any(map(any, call.arrivals.values())) or any(each is not None for each in consumed)


def _is_close(gradient: Values | None, wanted: Parameter, step: int) -> bool:
    return between(gradient, wanted.calls(step)[0]).error <= precision_of([wanted]).tolerance
