"""Seeing a module be put in eval mode, and a DDP wrapper be called."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import wraps
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from graphlab.recorder.guard import Guard
from graphlab.recorder.intercept.patching import Undo, replace
from graphlab.recorder.observe.training.observer import Training
from graphlab.recorder.torch_internals.compiler import never_compile
from graphlab.recorder.torch_internals.modules import AFTER_DDP_FORWARD

__tracebackhide__ = True  # IPython and pytest leave these frames out


def install(guard: Guard, training: Training) -> Iterator[Undo]:
    train, after_forward = nn.Module.train, getattr(DistributedDataParallel, AFTER_DDP_FORWARD)

    def before_eval(module: nn.Module, frame: FrameType) -> None:
        if frame.f_code is not train.__code__:  # which goes on to each child
            training.eval_mode.before_eval(module, frame)

    @never_compile
    @wraps(train)
    def watched_train(self: nn.Module, mode: bool = True) -> nn.Module:
        if mode is False and not torch.compiler.is_dynamo_compiling():
            guard.run(before_eval, self, sys._getframe(1))
        return train(self, mode)

    @never_compile
    def watched_forward(self: nn.Module, output: Any) -> Any:
        if torch.is_grad_enabled() and not torch.compiler.is_dynamo_compiling():
            guard.run(training.replicas.called, self)
        return after_forward(self, output)

    yield replace(nn.Module, "train", watched_train)
    yield replace(DistributedDataParallel, AFTER_DDP_FORWARD, watched_forward)
