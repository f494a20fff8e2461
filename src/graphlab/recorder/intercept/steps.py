"""The one place where optimizers are observed, for the recorder and for `compare` alike.

It stands in for the profiler scope that torch opens around `step` and `zero_grad`. Torch's step
hooks would not do: they miss a step that raises, and compiled code guards on them.
"""

from __future__ import annotations

import inspect
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer

from graphlab.recorder.intercept.patching import Undo, replace_for
from graphlab.recorder.torch_internals import autograd, compiler

__tracebackhide__ = True  # IPython and pytest leave these frames out
_PROFILER = torch.autograd.profiler
_PROFILER_MEMBERS = vars(_PROFILER)
_never_compile = partial(compiler.never_compile, nor_callees=True)


class OptimizerCall:
    """One call of `step` or `zero_grad`, from before any hook until it returns or raises."""

    optimizer: Optimizer
    frame: FrameType  # torch's own, with the call's arguments in `variables`
    variables: dict[str, Any]
    outer: OptimizerCall | None = None  # the step inside which it was made, as in Lookahead
    failed = False
    # Puts the recorder's mode back: at most once, and never late, as `recovery` does that.
    resume: Callable[[], object] | None = None
    _scope: Any = None

    @_never_compile
    def __init__(self, name: str) -> None:
        self._name = name
        # Called last to first. One that is cut short is called again, with `failed` set.
        self.on_end: list[Callable[[], object]] = []

    @_never_compile
    def __enter__(self) -> None:
        try:
            self.frame = frame = sys._getframe(1)
            self.variables = frame.f_locals
            self.optimizer = self.variables["self"]
            if _thread.call is not None:
                self.outer = still_running()
            is_step = frame.f_code is autograd.OPTIMIZER_STEP
            # A subclass that calls `super().step()` is still in its one step.
            if not (is_step and self.outer and self.outer.optimizer is self.optimizer):
                _thread.call = self
                for watcher in _watchers:
                    if listener := watcher.on_step if is_step else watcher.on_zero_grad:
                        listener(self)
            scope = _PROFILER_MEMBERS["record_function"](self._name)
            scope.__enter__()
            self._scope = scope
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise

    @_never_compile
    def __exit__(self, *error: Any) -> None:
        try:
            self.failed = error[0] is not None
            scope, self._scope = self._scope, None
            if scope is not None:
                scope.__exit__(*error)  # first: it is a torch call, and slow through the mode
            resume, self.resume = self.resume, None
            if resume is not None:
                resume()
            while self.on_end:
                self.on_end[-1]()
                del self.on_end[-1]
            if _thread.call is self:
                _thread.call = self.outer
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise


class _Thread(threading.local):
    call: OptimizerCall | None = None


class _Watcher(NamedTuple):
    on_step: Callable[[OptimizerCall], object]
    on_zero_grad: Callable[[OptimizerCall], object] | None


_thread = _Thread()
_watchers: tuple[_Watcher, ...] = ()
_patches: list[Undo] = []
_lock = threading.Lock()


def watch(
    on_step: Callable[[OptimizerCall], object],
    on_zero_grad: Callable[[OptimizerCall], object] | None = None,
) -> Undo:
    """Tell the listeners when such a call begins, in any thread, until the result is called.

    A step that `torch.compile` has taken into a graph opens no scope, and is not seen.
    """
    global _watchers
    watcher = _Watcher(on_step, on_zero_grad)
    with _lock:
        if not _patches:
            callers = autograd.OPTIMIZER_STEP, inspect.unwrap(Optimizer.zero_grad).__code__
            _patches.append(replace_for(callers, _PROFILER, "record_function", OptimizerCall))
        _watchers += (watcher,)

    def undo() -> None:
        global _watchers
        still_running()
        with _lock:
            _watchers = tuple(each for each in _watchers if each is not watcher)
            while _patches and not _watchers:
                _patches.pop()()

    return undo


def still_running() -> OptimizerCall | None:
    """This thread's innermost call, after ending any whose end an interrupt skipped."""
    while (call := _thread.call) is not None:
        if any(frame is call.frame for frame, _ in traceback.walk_stack(sys._getframe())):
            return call
        call.resume = None
        call.__exit__(KeyboardInterrupt, None, None)
    return None
