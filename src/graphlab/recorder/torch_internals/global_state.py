"""The private names behind those of torch's global switches that have no public reader."""

from __future__ import annotations

import sys
from typing import Any

import torch

from graphlab.recorder.torch_internals import autograd
from graphlab.recorder.torch_internals.compiler import compiler_frontend


def tables() -> list[dict[Any, Any]]:
    """The hooks that apply to every module or every optimizer, and the print options."""
    hooks = [
        value
        for module in ("torch.nn.modules.module", "torch.optim.optimizer")
        for name, value in vars(sys.modules[module]).items()
        if name.startswith("_global_") and isinstance(value, dict)
    ]
    return [*hooks, vars(torch._tensor_str.PRINT_OPTS)]


def compiler_stance() -> Any:
    return getattr(compiler_frontend(), "_stance", None)


def set_compiler_stance(stance: Any) -> None:
    compiler_frontend()._set_stance(stance)


def pop_saved_tensors_hooks(had_any: bool) -> None:
    while not had_any and autograd.saved_hooks_active():
        torch._C._autograd._pop_saved_tensors_default_hooks()


def pop_modes(down_to: int) -> None:
    while autograd.mode_count() > down_to:
        autograd.pop_mode()
