"""Seeing an optimizer's `step` and `zero_grad` begin and end."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from graphlab.recorder.guard import Guard
from graphlab.recorder.intercept.mode import Mode
from graphlab.recorder.observe.optimizers import Stepping, Steps, is_torchs
from graphlab.recorder.torch_internals import autograd, compiler


class OptimizerScope:
    """Stands in for the profiler scope that torch opens around `step` and `zero_grad`.

    Torch's step hooks would not do: they miss a step that raises, and compiled code guards on them.
    """

    def __init__(self, guard: Guard, mode: Mode, steps: Steps, scope: Any) -> None:
        self._guard, self._mode, self._steps, self._scope = guard, mode, steps, scope
        self._above: int | None = None
        self._step: Stepping | None = None

    @compiler.never_compile
    def __enter__(self) -> Any:
        frame = sys._getframe(1)
        is_step = frame.f_code is autograd.OPTIMIZER_STEP
        self._guard.run(self._begin_step if is_step else self._begin_zero_grad, frame)
        return self._scope.__enter__()

    @compiler.never_compile
    def __exit__(self, *error: Any) -> Any:
        try:
            return self._scope.__exit__(*error)
        finally:
            self._mode.put_on(self._above)
            if self._step is not None:
                self._steps.thread.step = self._outer
                self._guard.run(self._steps.finish, self._step, sys._getframe(1))

    def _begin_zero_grad(self, frame: FrameType) -> None:
        variables = frame.f_locals
        if variables["set_to_none"]:
            self._above = self._mode.take_off()
        self._steps.zero_grad(variables["self"], frame)

    def _begin_step(self, frame: FrameType) -> None:
        variables = frame.f_locals
        optimizer = variables["self"]
        self._outer = self._steps.thread.step
        if self._outer is not None and self._outer.optimizer is optimizer:
            return  # a subclass calling super().step()
        arguments = (*variables["args"][1:], *variables["kwargs"].values())
        runs_users_code = (
            any(argument is not None for argument in arguments)
            or not is_torchs(optimizer)
            or autograd.has_step_hooks(optimizer)
            or bool(optimizer.defaults.get("differentiable"))
        )
        # Most of a small model's operations are the optimizer's, so stand aside if it is safe.
        above = self._mode.take_off()
        if runs_users_code:
            self._mode.put_on(above)
        else:
            self._above = above
        self._step = self._steps.begin(optimizer, runs_users_code and above is not None, frame)
        self._steps.thread.step = self._step or self._outer
