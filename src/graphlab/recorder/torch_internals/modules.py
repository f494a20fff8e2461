"""Where a module keeps its children, parameters and buffers."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

COMPILED_INNER = "_orig_mod"  # the child that `torch.compile` wraps
TRACED_INNER = "_actual_script_module"  # holds the members of what `torch.jit.trace` returns
AFTER_DDP_FORWARD = "_post_forward"  # the method in which DDP gets ready to average
BOOKKEEPING = {TRACED_INNER, *(key for key in vars(nn.Module()) if key.startswith("_"))}


class Members(NamedTuple):
    children: dict[str, nn.Module]
    parameters: dict[str, Tensor]
    buffers: dict[str, Tensor]


def members(attributes: dict[str, Any]) -> Members:
    """From a module's `__dict__`. Empty places, such as a bias of None, are left out."""
    tables = (attributes.get(key) for key in ("_modules", "_parameters", "_buffers"))
    return Members(*map(_filled, tables))


def _filled(table: Any) -> dict[str, Any]:
    if issubclass(type(table), dict):
        items = list(dict.items(table))
    else:  # TorchScript keeps the table in C++, behind a wrapper that is no dictionary
        items = table.items() if type(table).__module__.startswith("torch.jit.") else []
    return {key: item for key, item in items if issubclass(type(item), (nn.Module, Tensor))}


def scripted_attributes(compiled: Any) -> dict[str, Any]:
    """All that the C++ side of a TorchScript module holds, with its children and parameters."""
    return dict(torch._C._jit_debug_module_iterators(compiled)["named_attributes"])  # type: ignore[attr-defined]


def averages_in_python(wrapper: nn.Module) -> bool:
    """For compiled autograd, DDP averages in hooks of the parameters, whoever calls them."""
    return bool(vars(wrapper).get("_use_python_reducer"))


def has_backward_hooks(attributes: dict[str, Any]) -> bool:
    """From a module's `__dict__`."""
    return bool(attributes.get("_backward_hooks") or attributes.get("_backward_pre_hooks"))


def tensor_hooks(tensor: Tensor) -> list[Any]:
    tables = (tensor._backward_hooks, tensor._post_accumulate_grad_hooks)
    return [hook for table in tables if table for hook in table.values()]
