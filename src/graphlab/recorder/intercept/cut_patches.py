"""Seeing the cuts that no function mode sees: `inference_mode` and `Variable(tensor)`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.autograd import Variable

from graphlab.recorder.cuts.cutting import Cutting
from graphlab.recorder.guard import Guard
from graphlab.recorder.intercept.patching import Undo, replace
from graphlab.recorder.torch_internals.compiler import never_compile

__tracebackhide__ = True  # IPython and pytest leave these frames out


def install(guard: Guard, cutting: Cutting) -> Iterator[Undo]:
    enter = torch.inference_mode.__enter__

    @never_compile
    def enter_inference(self: torch.inference_mode) -> None:
        if not torch.compiler.is_dynamo_compiling() and self.mode:
            guard.run(cutting.grad_mode.note_inference, sys._getframe(1))
        enter(self)

    @never_compile
    def make_variable(kind: type, /, *args: Any, **kwargs: Any) -> Any:
        result = type.__call__(kind, *args, **kwargs)
        if not torch.compiler.is_dynamo_compiling():
            data = args[0] if args else kwargs.get("data")
            guard.run(cutting.rewrap, "Variable", data, result, sys._getframe(1))
        return result

    yield replace(torch.inference_mode, "__enter__", enter_inference)
    yield replace(type(Variable), "__call__", make_variable)
