"""What to do about an overwritten tensor. Each cause needs a different fix."""

from __future__ import annotations

from graphlab.rules import stepped
from graphlab.rules.compiled import WITHOUT_THE_FLAG
from graphlab.rules.phrases import where
from graphlab.trace.events import Backward, Use
from graphlab.trace.graph import Write

UNKNOWN_WRITE = (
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


def for_stale(use: Use, event: Backward) -> tuple[str, ...]:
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
        return (UNKNOWN_WRITE,)
    if write.via == "optimizer" or (is_weight and write.action != "embedding"):
        return stepped.advice(use.node, write, event)
    return (_for_in_place(use, write),)


def for_silent(use: Use) -> tuple[str, ...]:
    write = use.saved.change.write if use.saved.change else None
    saved_at = where(use.node.place, "the line that uses it")
    if write is None:
        return (
            "Its memory is shared with code that torch cannot see, such as a NumPy array."
            f" Give {saved_at} a copy (torch.tensor(array), or .clone()), or write to the array"
            " only after the backward.",
        )
    if write.via == "kernel":
        return (
            "Turning donated_buffer off removed torch's check, but this kernel was compiled or"
            " cached with donation and still reuses its buffers.",
            WITHOUT_THE_FLAG,
            "If you do turn the flag off, do it before anything is compiled, in a new process,"
            " with an empty Inductor cache (point TORCHINDUCTOR_CACHE_DIR at a new folder).",
        )
    if write.via == "statistics":
        return (
            f"The eval-mode call at {saved_at} needs the running statistics that the train-mode"
            f" call at {where(write.place)} updates. Make the train-mode call first, or run the"
            " first call's backward before it.",
        )
    if write.via == "collective":
        return (
            f"{write.action} writes its result into the tensor, and autograd knows nothing of it."
            f" If the result is for logging, pass a .detach().clone() at {where(write.place)}."
            " If gradients should flow through it, use a functional collective, which returns a"
            " new tensor.",
        )
    routes = {"data": ".data", "optimizer": "This optimizer"}
    route = routes.get(write.via, "This write")
    if use.saved.packed:
        route = "Checkpointing" if use.saved.origin else "The saved-tensor hook"
        saved_at = where(use.saved.origin, saved_at)
    is_second_loss = use.node.first_run is not None and use.node.first_run.time < write.time
    return (
        f"{route} hides the change from torch's check; it does not make it safe."
        f" Move {where(write.place, 'the write')} after the backward, or run {saved_at} again"
        " after it. If the old values are the ones you mean, use a .clone() of them there.",
        *([stepped.LEAK] if write.buffer.role == "parameter" and is_second_loss else []),
    )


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
