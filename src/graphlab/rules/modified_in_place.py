"""A saved tensor was written to, and torch noticed. Each cause needs a different fix."""

from __future__ import annotations

from graphlab.rules.shared import stepped
from graphlab.rules.shared.overwritten import (
    by_write,
    inside,
    saved_beat,
    saved_place,
    spoiled_with,
    tensor_of,
)
from graphlab.rules.shared.phrases import (
    named,
    operation,
    subject,
    where,
)
from graphlab.rules.shared.rule import Rule
from graphlab.trace.events import Backward, Failure, Op, Use
from graphlab.trace.findings import Beat, Finding
from graphlab.trace.graph import Write, in_engine_order
from graphlab.trace.messages import staleness
from graphlab.trace.places import Place

_UNKNOWN_WRITE = (
    "Find the write between that forward and this backward (an optimizer step, +=, an"
    " inplace=True layer, item assignment), and move it after the backward or make it out of place."
)
_ACTIVATIONS = (
    *("relu", "leaky_relu", "elu", "selu", "celu", "silu", "mish", "hardtanh", "hardswish"),
    *("hardsigmoid", "threshold", "dropout", "rrelu"),
)
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/", "truediv": "/", "pow": "**"}
_REFILLS = (
    "copy_",
    "zero_",
    "fill_",
    "normal_",
    "uniform_",
    "bernoulli_",
    "random_",
    "__setitem__",
)


class ModifiedInPlace(Rule):
    kind = "modified-in-place"
    sign = '"modified by an inplace operation"'
    blames = "The first write after the save"

    def explain(self, event: Op | Backward, failure: Failure) -> list[Finding]:
        if not (isinstance(event, Backward) and failure.node and failure.saved):
            return [_unlocated(event, failure)]
        others = [
            Use(node, saved)
            for node in in_engine_order(event.nodes)
            for saved in node.saved
            if saved.change and not saved.change.silent and saved is not failure.saved
            if node.freed is None
        ]
        groups = by_write([Use(failure.node, failure.saved), *others])
        findings = [_stale(group, event, failure.place) for group in groups]
        for finding in findings[1:]:
            finding.raised = False
        return findings


def _stale(group: list[Use], event: Backward, failed: Place | None) -> Finding:
    use = group[0]
    change, tensor = use.saved.change, tensor_of(use)
    assert change is not None
    write = change.write
    notes = ["Autograd keeps a reference, not a copy."]
    shape = list(use.saved.shape or ())
    if tensor and tensor.shape is not None and tensor.shape != shape:
        form = "its transpose" if tensor.shape == shape[::-1] else "a view of it"
        notes.append(f"Torch's message shows {form}, {shape}.")
    versions = f"version {use.saved.version} → {change.version}"
    story = (
        saved_beat(use),
        Beat(
            "changed",
            write.place,
            write.time,
            f"{versions}, by {operation(write.action)}{inside(write.module, use.saved)}",
        )
        if write
        else Beat("changed", None, None, f"{versions}, by a write that was not observed"),
        Beat("needed", failed, event.time, f"expected version {use.saved.version}"),
    )
    return Finding(
        ModifiedInPlace.kind,
        tensor,
        saved_place(use),
        write.place if write else None,
        failed,
        f"{subject(tensor, 'A saved tensor')} was changed while backward still needed it.",
        (*notes, *spoiled_with(group, tensor)),
        story,
        _for_stale(use, event),
        node=use.node,
        uses=tuple(group),
    )


def _unlocated(event: Op | Backward, failure: Failure) -> Finding:
    described = staleness(failure.message)
    tensor = named(None, described.shape) if described else None
    return Finding(
        ModifiedInPlace.kind,
        tensor,
        None,
        None,
        failure.place,
        f"{subject(tensor, 'A saved tensor')} was changed while backward still needed it.",
        ("Torch does not show the node that kept it, so its lines are unknown.",),
        (Beat("needed", failure.place, event.time, "torch raised here"),),
        (_UNKNOWN_WRITE,),
    )


def _for_stale(use: Use, event: Backward) -> tuple[str, ...]:
    write = use.saved.change.write if use.saved.change else None
    buffer = use.saved.buffer
    is_weight = buffer is not None and (buffer.role == "parameter" or _is_leaf(use, event))
    if write is None:
        if is_weight:
            return (
                "If an optimizer stepped it, run the forward again after the step, or take every"
                " gradient before any step with backward(inputs=…).",
                stepped.NO_RETAIN,
            )
        return (_UNKNOWN_WRITE,)
    if write.via == "optimizer" or (is_weight and write.action != "embedding"):
        return stepped.advice(use.node, write, event)
    return (_for_in_place(use, write),)


def _is_leaf(use: Use, event: Backward) -> bool:
    return any(node.buffer is use.saved.buffer for node in event.nodes)


def _for_in_place(use: Use, write: Write) -> str:
    action = write.action or ""
    at, saved_at = where(write.place, "the write"), where(use.node.place, "the line that uses it")
    name = write.buffer.name or "x"
    operation = action.removeprefix("__i").strip("_")
    if action == "embedding":
        return (
            f"max_norm makes the embedding at {at} rescale its weight in place."
            f" Use weight.clone() at {saved_at}, or do the lookup first."
        )
    if action == "backward":
        return f"The backward at {at} adds to .grad in place. Use a .clone() of it at {saved_at}."
    if action == "compiled call" or action[:1].isupper():  # a custom Function
        return (
            f"The function called at {at} writes to it."
            " Pass it a .clone(), or have it return a new tensor."
        )
    if operation.startswith(_ACTIVATIONS):
        return f"Make the activation at {at} out of place: inplace=False, or {operation}(…)."
    if write.via == "out" or write.buffer.role == "buffer":
        return (
            f"This buffer is reused before the backward. Use a .clone() of it at {saved_at}, or"
            f" update it only after the backward. detach() is no copy."
        )
    if action in _REFILLS:
        return (
            f"{name} is refilled while backward still needs its old values, and all its parts share"
            " one version counter. Make a new tensor each time (collect the pieces in a list and"
            f" torch.stack them), or use a .clone() of what {saved_at} reads."
        )
    if operation in _ARITHMETIC and write.via == "tensor":
        symbol = _ARITHMETIC[operation]
        return f"At {at}, make a new tensor: write a = a {symbol} b, not a {symbol}= b."
    if write.via == "view":
        return (
            f"The write at {at} goes through a view. Compute the result out of place"
            f" ({operation}(…), or a = a / b for a /= b), and build a new tensor from it."
        )
    return f"At {at}, use the out-of-place form, {operation}(…), and keep its result."
