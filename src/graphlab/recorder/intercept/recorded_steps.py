"""Passing optimizers' calls on to the recorder, with its mode off wherever that is safe."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

from torch.amp import GradScaler
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer

from graphlab.recorder.compiled.compiled_calls import CompiledCalls
from graphlab.recorder.guard import Guard
from graphlab.recorder.intercept import steps
from graphlab.recorder.intercept.mode import Mode
from graphlab.recorder.intercept.patching import Undo, replace
from graphlab.recorder.observe.optimizers import Steps, is_torchs
from graphlab.recorder.observe.training.ledger import Ledger
from graphlab.recorder.observe.training.sampler import Measuring, Sampler
from graphlab.recorder.source.sites import Site, Sites
from graphlab.recorder.torch_internals import autograd
from graphlab.recorder.torch_internals.compiler import never_compile
from graphlab.recorder.torch_internals.scaling import SCALER_STEP, SCALER_UNSCALE, scale_of

__tracebackhide__ = True  # IPython and pytest leave these frames out


@dataclass
class RecordedSteps:
    guard: Guard
    sites: Sites
    mode: Mode
    observer: Steps
    compiled: CompiledCalls
    ledger: Ledger
    sampler: Sampler
    _calls: int = 0  # of any optimizer's step

    def install(self) -> Iterator[Undo]:
        yield steps.watch(*(partial(self.guard.run, f) for f in (self.step, self.zero_grad)))
        guard, sampler, maybe_step = self.guard, self.sampler, getattr(GradScaler, SCALER_STEP)
        thread = self.compiled.thread

        @never_compile
        @wraps(maybe_step)
        def watched(scaler: GradScaler, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            before = self._calls
            result = maybe_step(scaler, optimizer, *args, **kwargs)
            if self._calls == before and isinstance(optimizer, Optimizer) and not thread.entry:
                guard.run(sampler.skipped, optimizer, scale_of(scaler), sys._getframe(1))
                guard.run(self.ledger.tools.note_call, optimizer, "step", sys._getframe(1))
            return result

        yield replace(GradScaler, SCALER_STEP, watched)
        unscale = getattr(GradScaler, SCALER_UNSCALE)

        @never_compile
        @wraps(unscale)
        def watched_unscale(scaler: GradScaler, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or thread.entry:
                return unscale(scaler, optimizer, *args, **kwargs)
            guard.run(self.ledger.unscaling, scaler, optimizer, sys._getframe(1))
            # It asks eight questions of each parameter, and each would go through the mode.
            above = self.mode.take_off() if guard.run(self.observer.fast_path.omits_write) else None
            try:
                return unscale(scaler, optimizer, *args, **kwargs)
            finally:
                self.mode.put_on(above)

        yield replace(GradScaler, SCALER_UNSCALE, watched_unscale)

    def zero_grad(self, call: steps.OptimizerCall) -> None:
        if self.compiled.thread.entry:
            return
        if call.variables["set_to_none"]:
            call.resume = partial(self.mode.put_on, self.mode.take_off())
        place = self.sites.here(call.frame)[0].place
        self.ledger.zero_grad(call.optimizer, call.variables["set_to_none"], place)
        self.observer.zero_grad(call.optimizer, place)

    def step(self, call: steps.OptimizerCall) -> None:
        self._calls += 1
        if self.compiled.thread.entry:
            self.compiled.steps.called(call.optimizer)
            return
        optimizer = call.optimizer
        arguments = (*call.variables["args"][1:], *call.variables["kwargs"].values())
        runs_users_code = (
            (bool(arguments) and any(argument is not None for argument in arguments))
            or not is_torchs(optimizer)
            or autograd.has_step_hooks(optimizer)
            or bool(optimizer.defaults.get("differentiable"))
        )
        # Most of a small model's operations are the optimizer's, so stand aside if it is safe.
        above = self.mode.take_off()
        if runs_users_code:
            self.mode.put_on(above)
        else:
            call.resume = partial(self.mode.put_on, above)
        is_mode_on = runs_users_code and above is not None
        site = self.sites.here(call.frame)[0]
        has_closure = any(map(callable, arguments))  # which has yet to compute the gradients
        if call.outer is None:
            if measuring := self.sampler.begin(optimizer, call.frame):
                call.on_end.append(
                    partial(self.guard.run, self._measured, call, measuring, has_closure)
                )
            if has_closure:
                call.on_end.append(partial(self.guard.run, self._after_closure, call, site))
                self.ledger.open_closure(optimizer, measuring)
            else:
                weights = self.ledger.step(optimizer, site.place, call.frame)
                may_wait = not (is_mode_on or self.mode.before_writes)
                if may_wait and (noted := self.observer.note(optimizer, site.place, weights)):
                    if noted.before:
                        after = self.observer.note_versions
                        call.on_end.append(partial(self.guard.run, after, noted, weights.tensors))
                    return
        elif not has_closure:  # it is part of a wrapper's step
            self.ledger.use_gradients()
        self.ledger.routine.settle()
        step, thread = self.observer.begin(optimizer, site, is_mode_on), self.observer.thread
        call.on_end.append(partial(self.guard.run, self.observer.finish, step, call.frame))
        call.on_end.append(partial(setattr, thread, "step", thread.step))
        thread.step = step

    def _measured(self, call: steps.OptimizerCall, measuring: Measuring, has_closure: bool) -> None:
        if not call.failed:
            self.sampler.finish(measuring, has_closure)

    def _after_closure(self, call: steps.OptimizerCall, site: Site) -> None:
        used = self.ledger.close_closure()
        if not call.failed:
            self.ledger.step(call.optimizer, site.place, call.frame, used)
