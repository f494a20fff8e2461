"""Seeing where the program makes its parameters and builds its optimizers and schedules."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import wraps
from types import FrameType
from typing import Any

from torch import Tensor
from torch.nn import Parameter
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from graphlab.recorder.cuts.cutting import Cutting
from graphlab.recorder.guard import Guard
from graphlab.recorder.intercept.patching import Undo, replace
from graphlab.recorder.observe.training.parameters import Registry
from graphlab.recorder.torch_internals import autograd, compiler

__tracebackhide__ = True  # IPython and pytest leave these frames out


def install(guard: Guard, registry: Registry, cutting: Cutting) -> Iterator[Undo]:
    new, add_param_group = Parameter.__new__, Optimizer.add_param_group
    schedule = LRScheduler.__init__

    def made(parameter: Tensor, data: object, frame: FrameType) -> None:
        if autograd.in_transform() or compiler.tracing():
            return
        cutting.rewrap("nn.Parameter", data, parameter, frame)
        if type(parameter) is Parameter:
            registry.made(parameter, isinstance(data, Tensor) and not data.is_leaf, frame)

    @compiler.never_compile
    @wraps(new)
    def watched_new(cls: type[Parameter], data: Any = None, requires_grad: bool = True) -> Tensor:
        parameter: Tensor = new(cls, data, requires_grad)
        guard.run(made, parameter, data, sys._getframe(1))
        return parameter

    @compiler.never_compile
    @wraps(add_param_group)
    def watched_add(self: Optimizer, param_group: dict[str, Any]) -> None:
        add_param_group(self, param_group)
        guard.run(registry.built, self, sys._getframe(1))

    @compiler.never_compile
    @wraps(schedule)
    def watched_schedule(self: LRScheduler, *args: Any, **kwargs: Any) -> None:
        schedule(self, *args, **kwargs)
        guard.run(registry.scheduled, self, sys._getframe(1))

    @compiler.never_compile
    def watched_end(self: LRScheduler) -> None:
        guard.run(registry.scheduler_ends, self)

    yield replace(LRScheduler, "__init__", watched_schedule)
    # A wrapper of its `step` would cost every step, and take the blame in torch's warnings.
    yield replace(LRScheduler, "__del__", watched_end)
    yield replace(Parameter, "__new__", staticmethod(watched_new))
    yield replace(Optimizer, "add_param_group", watched_add)
