"""The one place where optimizers' steps are observed, for the recorder and for `compare`."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from graphlab.recorder.intercept.patching import Undo, replace
from graphlab.recorder.torch_internals import autograd

Taken = TypeVar("Taken")
Call = tuple[tuple[Any, ...], dict[str, Any]]


class RunningStep:
    """One call of `optimizer.step()`, from before its hooks until it returns or raises.

    `frame` is torch's wrapper around the step. `outer` is the step of a wrapping optimizer, such
    as Lookahead. A subclass that calls `super().step()` is still in its one step.
    """

    def __init__(self, optimizer: Optimizer, frame: FrameType, outer: RunningStep | None) -> None:
        self.optimizer, self.frame, self.outer = optimizer, frame, outer
        self.failed = False
        self.on_end: list[Undo] = []  # called last to first

    def read(self, take: Callable[[], Taken]) -> list[Taken]:
        """Call `take` whenever `.grad` holds what the update will use, and collect the results.

        That is after the step's hooks, or after each call of its closure. What a subclass does
        before it calls `super().step()` comes first too. The list is complete when the step ends.
        """
        return _Reader(self, take).readings


class _Reader:
    def __init__(self, step: RunningStep, take: Callable[[], Any]) -> None:
        self.readings: list[Any] = []
        self._take = torch.compiler.disable(take)
        self._closure: Callable[..., Any] | None = None
        restart = torch.compiler.disable(self._restart)
        step.on_end.append(step.optimizer.register_step_pre_hook(restart).remove)
        # Torch gives a class's step its hooks only once that very class has had an instance.
        for parent in type(step.optimizer).__mro__[1:]:
            inherited = vars(parent).get("step")
            if inherited and parent is not Optimizer and not hasattr(inherited, "hooked"):
                step.on_end.append(replace(parent, "step", _after(restart, inherited, step)))

    def _restart(self, _: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """A step hook. In a subclass's step it runs again for the parent's, and the last counts."""
        self.readings[:] = [self._take()]
        self._closure = None
        if len(args) > 1 and callable(args[1]):
            return (args[0], self._watched(args[1]), *args[2:]), kwargs
        if callable(kwargs.get("closure")):
            return args, {**kwargs, "closure": self._watched(kwargs["closure"])}
        return args, kwargs

    def _watched(self, closure: Callable[..., Any]) -> Callable[..., Any]:
        calls = 0

        @torch.compiler.disable
        def note_call() -> None:
            nonlocal calls
            if self._closure is watched:
                self.readings[calls:] = [self._take()]
                calls += 1

        def watched(*args: Any, **kwargs: Any) -> Any:
            loss = closure(*args, **kwargs)
            note_call()
            return loss

        self._closure = watched
        return watched


def _after(hook: Callable[..., Call], method: Callable[..., Any], step: RunningStep) -> Any:
    def hooked(*args: Any, **kwargs: Any) -> Any:
        if args[0] is step.optimizer:
            args, kwargs = hook(args[0], args, kwargs)
        return method(*args, **kwargs)

    return hooked


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def watch(on_step: Callable[[RunningStep], object]) -> Undo:
    """Call `on_step` at the start of every step, in any thread, until the result is called."""
    local = threading.local()

    def begin(optimizer: Optimizer, *_: Any) -> None:
        frame, stack = sys._getframe(1), vars(local).setdefault("stack", [])
        while frame.f_code is not autograd.OPTIMIZER_STEP and frame.f_back:
            frame = frame.f_back
        outer = stack[-1] if stack else None
        if outer is not None and outer.optimizer is optimizer:
            stack.append(outer)
        else:
            stack.append(RunningStep(optimizer, frame, outer))
            on_step(stack[-1])

    def end(*_: Any) -> None:
        step = local.stack.pop()
        while step not in local.stack and step.on_end:
            step.on_end.pop()()

    handles = (
        register_optimizer_step_pre_hook(torch.compiler.disable(begin)),
        register_optimizer_step_post_hook(torch.compiler.disable(end)),
    )

    def undo() -> None:
        for handle in handles:
            handle.remove()
        while getattr(local, "stack", None):
            local.stack[-1].failed = True
            end()

    return undo
