"""Where torch's tracers begin and end."""

from __future__ import annotations

import importlib
from typing import Any

import torch


def torchscript_entries() -> list[tuple[Any, str]]:
    """The functions that run TorchScript's tracer. They outlast `torch.jit.trace` itself."""
    native: Any = torch._C
    entries = [
        (native, "_create_graph_by_tracing"),
        (native, "_create_function_from_trace"),
        (native, "_create_function_from_trace_with_dict"),
        (native.ScriptModule, "_create_method_from_trace"),
        (native.ScriptModule, "_create_method_from_trace_with_dict"),
    ]
    return [(owner, name) for owner, name in entries if hasattr(owner, name)]


def dispatch_modes() -> list[Any]:
    """The context managers under which `make_fx` and `torch.export` run a program."""
    return [
        importlib.import_module("torch._subclasses.fake_tensor").FakeTensorMode,
        importlib.import_module("torch.fx.experimental.proxy_tensor").ProxyTorchDispatchMode,
    ]
