"""Reading gradients at the moments when an optimizer's step takes them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from graphlab.recorder.intercept.patching import Undo, replace
from graphlab.recorder.intercept.steps import OptimizerCall

Taken = TypeVar("Taken")
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def read(step: OptimizerCall, take: Callable[[], Taken]) -> list[Taken]:
    """Call `take` whenever `.grad` holds what the update will use, and collect the results.

    That is after the step's hooks, or after each call of its closure. What a subclass does before
    it calls `super().step()` comes first too. The list is complete when the step ends.
    """
    return _Reader(step, take).readings


def keep_out_of_graphs() -> Undo:
    """Have compiled code call torch's wrapper around `step`, where the step is observed.

    Dynamo cannot trace a wrapper that has this hook. It still compiles the update itself.
    """
    return register_optimizer_step_pre_hook(torch.compiler.disable(lambda *_: None)).remove


class _Reader:
    def __init__(self, step: OptimizerCall, take: Callable[[], Any]) -> None:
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

    def _restart(self, _: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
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


def _after(hook: Callable[..., Arguments], method: Callable[..., Any], step: OptimizerCall) -> Any:
    def hooked(*args: Any, **kwargs: Any) -> Any:
        if args[0] is step.optimizer:
            args, kwargs = hook(args[0], args, kwargs)
        return method(*args, **kwargs)

    return hooked
