"""The function mode through which torch calls are seen."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode

from graphlab.recorder.cuts import grad_mode
from graphlab.recorder.fast_path import noting
from graphlab.recorder.intercept.sorting import Arguments, Call, Keywords, Kind, classify
from graphlab.recorder.observe import attributes, errors, operations
from graphlab.recorder.scene import Scene
from graphlab.recorder.torch_internals import autograd, compiler
from graphlab.recorder.torch_internals.autograd import next_sequence

__tracebackhide__ = True  # IPython and pytest leave these frames out
_MAX_FUNCTIONS = 10_000
_QUIET, _PLAIN = Kind.QUIET, Kind.PLAIN


class Mode(TorchFunctionMode):
    """Passes every call through unchanged. A dispatch mode or saved-tensor hooks would not."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._calls: dict[object, Call] = {}

    @compiler.never_compile
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Arguments = (),
        kwargs: Keywords | None = None,
    ) -> Any:
        call = self._calls.get(func) or self._learn(func)
        kind = call.kind
        if kind is _QUIET:
            return func(*args, **kwargs) if kwargs else func(*args)
        scene, frame = self._scene, sys._getframe(1)
        expected = None
        writes = kwargs and (kwargs.get("inplace") or kwargs.get("out") is not None)
        if kind is not _PLAIN or writes or scene.thread.step:
            kwargs, thread = kwargs or {}, scene.thread
            if kind is Kind.BACKWARD:
                thread.following += 1  # so that the mode is put on again for hooks
                try:
                    return func(*args, **kwargs)
                finally:
                    thread.following -= 1
            if thread.step and thread.step.is_own_call(frame):
                return thread.step.run(func, call, args, kwargs, frame)
            if kind is Kind.SWITCH:
                scene.guard(grad_mode.note, scene, args[0], frame)
                return func(*args, **kwargs)
            if kind is Kind.SPECIAL:
                rest = scene.observe(attributes.before, scene, call.action, args, kwargs, frame)
                result = func(*args, **kwargs)
                if rest is not None:
                    scene.observe(rest)
                return result
            if kind is not _PLAIN or writes:
                expected = scene.guard(operations.before, scene, func, call, args, kwargs)
        low = next_sequence()
        try:
            result = func(*args, **kwargs) if kwargs else func(*args)
        except RuntimeError as error:
            scene.observe(errors.in_call, scene, error, call.action, args, kwargs)
            raise
        scene.guard(noting.after, scene, call.action, args, kwargs, result, low, expected, frame)
        return result

    def _learn(self, function: Callable[..., Any]) -> Call:
        call = self._scene.guard(classify, function) or Call("", _QUIET)
        if len(self._calls) < _MAX_FUNCTIONS:
            self._calls[function] = call
        return call

    @compiler.never_compile
    def take_off(self) -> int | None:
        """Leave this thread's stack. Returns how many modes lay above, or None if it was off."""
        lifted: list[object] = []
        above = None
        while autograd.mode_count():
            mode = autograd.pop_mode()
            if mode is self:
                above = len(lifted)
                break
            lifted.append(mode)
        while lifted:
            autograd.push_mode(lifted.pop())
        return above

    @compiler.never_compile
    def put_on(self, above: int | None = 0) -> None:
        """Undo `take_off`."""
        if above == 0:
            autograd.push_mode(self)
        elif above is not None:
            lifted = [autograd.pop_mode() for _ in range(min(above, autograd.mode_count()))]
            autograd.push_mode(self)
            for mode in reversed(lifted):
                autograd.push_mode(mode)
