"""What kind of call each torch function is."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from graphlab.recorder.call import Call, Kind
from graphlab.recorder.state.tensors import tensors_in
from graphlab.recorder.torch_internals import autograd

_TENSOR_ATTRIBUTES = {"data", "T", "mT", "H", "mH", "real", "imag"}
_QUIET = {
    *("size", "dim", "ndimension", "numel", "nelement", "stride", "storage_offset", "data_ptr"),
    *("element_size", "untyped_storage", "storage", "get_device", "__len__", "__bool__"),
    *("__repr__", "__format__", "__hash__", "__dir__", "__reduce_ex__", "__setstate__"),
    *("register_post_accumulate_grad_hook", "retain_grad", "share_memory_"),
}
_ATTRIBUTE_METHODS = {"requires_grad_", "detach_", "numpy", "__array__", "__dlpack__"}
_ATTRIBUTE_METHODS |= {"register_hook"}
_ATTRIBUTE_SETTERS = {"data", "grad", "requires_grad"}
_IN_PLACE_OPERATORS = {
    "__setitem__",
    *(f"__i{op}__" for op in ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow")),
    *(f"__i{op}__" for op in ("and", "or", "xor", "lshift", "rshift")),
}
_FUNCTIONALS = {"torch.nn.functional", "torch.functional", "torch._tensor"}
_COLLECTIVES = "torch.distributed.distributed_c10d"
_SENDS = {"send", "isend", "gather"}  # their first argument is only read
_BACKWARD = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)

# Where each normalisation takes its running mean, and the flag that has it updated.
_NORMS: dict[Any, tuple[int, int, str, bool]] = {
    torch.nn.functional.batch_norm: (1, 5, "training", False),
    torch.nn.functional.instance_norm: (1, 5, "use_input_stats", True),
    torch.batch_norm: (3, 5, "training", False),
    torch.native_batch_norm: (3, 5, "training", False),
}


def classify(function: Callable[..., Any]) -> tuple[str, Kind]:
    """The name that a trace gives to calls of `function`, and their kind."""
    name = getattr(function, "__name__", type(function).__name__)
    if name in ("__get__", "__set__", "__delete__"):
        attribute = getattr(getattr(function, "__self__", None), "__name__", "")
        if name == "__get__":
            if attribute == "grad":
                return attribute, Kind.GRAD_READ
            return attribute, Kind.PLAIN if attribute in _TENSOR_ATTRIBUTES else Kind.QUIET
        is_watched = name == "__set__" and attribute in _ATTRIBUTE_SETTERS
        return f"{attribute} =", Kind.ATTRIBUTE if is_watched else Kind.QUIET
    if any(function is each for each in _BACKWARD):
        return name, Kind.BACKWARD
    if any(function is each for each in _NORMS):
        return name, Kind.NORM
    if function is autograd.set_grad_enabled:
        return name, Kind.GRAD_MODE
    if name in _ATTRIBUTE_METHODS:
        return name, Kind.ATTRIBUTE
    name = name.partition(".")[0]  # torch.ops.aten.add_.Tensor
    if name in _QUIET or name.startswith(("is_", "_is_", "_record_function", "_RecordFunction")):
        return name, Kind.QUIET
    if name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__")):
        return name, Kind.IN_PLACE
    if isinstance(function, FunctionType):
        if function.__module__ == _COLLECTIVES and name not in _SENDS:
            return name, Kind.COLLECTIVE
        # Of torch's own functionals only the embeddings write without saying so (max_norm).
        is_plain = function.__module__ in _FUNCTIONALS and not name.startswith("embedding")
    else:
        is_plain = not type(function).__name__.startswith("Op")  # torch.ops
    return name, Kind.PLAIN if is_plain else Kind.COMPOSITE


def is_mere_lookup(call: Call) -> bool:
    """An embedding writes to its weight only for `max_norm`, which torch passes on by name."""
    return call.action.startswith("embedding") and call.kwargs.get("max_norm", True) is None


def declared_targets(call: Call) -> tuple[list[Tensor], str]:
    """The tensors that a call says it writes to, and by what route."""
    args, kwargs = call.args, call.kwargs
    if kwargs.get("out") is not None:
        return tensors_in([kwargs["out"]]), "out"
    if call.kind is Kind.IN_PLACE or kwargs.get("inplace"):
        return tensors_in(args[:1] or list(kwargs.values())[:1]), "tensor"
    if call.kind is Kind.COLLECTIVE:
        return tensors_in(args[:1]), "collective"
    if call.kind is Kind.NORM:
        mean_at, flag_at, flag, default = _NORMS[call.function]
        if args[flag_at] if len(args) > flag_at else kwargs.get(flag, default):
            named = (kwargs.get("running_mean"), kwargs.get("running_var"))
            return tensors_in((*args[mean_at : mean_at + 2], *named)), "statistics"
    return [], "tensor"
