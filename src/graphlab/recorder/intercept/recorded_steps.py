"""Passing optimizers' calls on to the recorder, with its mode off wherever that is safe."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from graphlab.recorder.compiled.compiled_calls import CompiledCalls
from graphlab.recorder.guard import Guard
from graphlab.recorder.intercept import steps
from graphlab.recorder.intercept.mode import Mode
from graphlab.recorder.intercept.patching import Undo
from graphlab.recorder.observe.optimizers import Steps, is_torchs
from graphlab.recorder.observe.training.ledger import Ledger
from graphlab.recorder.torch_internals import autograd


@dataclass
class RecordedSteps:
    guard: Guard
    mode: Mode
    observer: Steps
    compiled: CompiledCalls
    ledger: Ledger

    def install(self) -> Undo:
        return steps.watch(*(partial(self.guard.run, f) for f in (self._step, self._zero_grad)))

    def _zero_grad(self, call: steps.OptimizerCall) -> None:
        if self.compiled.thread.entry:
            return
        if call.variables["set_to_none"]:
            call.resume = partial(self.mode.put_on, self.mode.take_off())
        self.observer.zero_grad(call.optimizer, call.frame)
        self.ledger.zero_grad(call.optimizer, call.variables["set_to_none"], call.frame)

    def _step(self, call: steps.OptimizerCall) -> None:
        if self.compiled.thread.entry:
            return
        optimizer, thread = call.optimizer, self.observer.thread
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
        light = None
        if call.outer is None:  # else it is part of a wrapper's step
            if any(map(callable, arguments)):  # a closure has yet to compute the gradients
                call.on_end.append(partial(self.guard.run, self._after_closure, call))
            else:
                light = self.ledger.step(optimizer, call.frame)
        if step := self.observer.begin(optimizer, light, is_mode_on, call.frame):
            call.on_end.append(partial(self.guard.run, self.observer.finish, step, call.frame))
            call.on_end.append(partial(setattr, thread, "step", thread.step))
            thread.step = step

    def _after_closure(self, call: steps.OptimizerCall) -> None:
        if not call.failed:
            self.ledger.step(call.optimizer, call.frame)
