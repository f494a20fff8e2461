"""The few places where torch must be patched, because a function mode does not see them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from graphlab.recorder.assembly import Recorder
from graphlab.recorder.audit.auditor import Running
from graphlab.recorder.compiled.compiled_calls import CompiledCalls
from graphlab.recorder.guard import Guard
from graphlab.recorder.intercept import (
    construction,
    cut_patches,
    engine,
    memory_patches,
    module_patches,
    torch_warnings,
    tracers,
)
from graphlab.recorder.intercept.engine import BackwardCall
from graphlab.recorder.intercept.function_apply import Apply
from graphlab.recorder.intercept.mode import Mode
from graphlab.recorder.intercept.patching import Undo, replace, replace_for
from graphlab.recorder.intercept.recovery import recover
from graphlab.recorder.observe.backward import Backwards, Pass
from graphlab.recorder.observe.repeats import Repeat, Repeats
from graphlab.recorder.torch_internals import autograd, compiler
from graphlab.recorder.torch_internals.compiler import never_compile

__tracebackhide__ = True  # IPython and pytest leave these frames out


def install(recorder: Recorder) -> Iterator[Undo]:
    """Apply the patches one by one, so that an interrupt leaves none unaccounted for."""
    guard, mode, compiled = recorder.guard, recorder.mode, recorder.compiled_calls
    frontend = compiler.compiler_frontend()
    switch = getattr(frontend, compiler.COMPILE_SWITCH)
    yield replace(frontend, compiler.COMPILE_SWITCH, _compile_switch(guard, mode, compiled, switch))
    yield engine.watch(
        _around_backward(guard, mode, recorder.backwards, recorder.repeats, compiled)
    )
    apply = Apply(guard, mode, recorder.custom_functions, recorder.errors)
    yield replace(autograd.APPLY_OWNER, "apply", apply)
    yield from memory_patches.install(recorder)
    yield from cut_patches.install(guard, recorder.cutting)
    yield from tracers.install(guard, mode)
    yield from module_patches.install(guard, recorder.training)
    yield torch_warnings.install()
    yield from recorder.recorded_steps.install()
    yield from construction.install(guard, recorder.training.registry, recorder.cutting)

    # Any function mode turns off these modules' inference kernels, whose results differ.
    @never_compile
    def has_torch_function(tensors: Any) -> bool:
        above = mode.take_off()
        try:
            return vars(torch.overrides)["has_torch_function"](tensors)
        finally:
            mode.put_on(above)

    nn = torch.nn
    fast = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)
    forwards = [inspect.unwrap(module.forward).__code__ for module in fast]
    yield replace_for(forwards, torch.overrides, "has_torch_function", has_torch_function)


def _compile_switch(
    guard: Guard, mode: Mode, compiled: CompiledCalls, original: Callable[[Any], Any]
) -> Callable[[Any], Any]:
    """Dynamo throws this switch on entering and on leaving a compiled function."""
    thread = compiled.thread

    @never_compile
    def leave() -> None:
        frame, call = thread.entry, thread.call
        mode.put_on(thread.modes_above)
        thread.entry = thread.call = None
        if call is not None:
            guard.run(compiled.finish, call, frame)

    @never_compile
    def switch(callback: Any) -> Any:
        frame = sys._getframe(1)
        if thread.entry is frame:
            try:
                return original(callback)  # first, or an interrupt could leave Dynamo switched on
            finally:
                leave()
        is_call = callback is not None and frame.f_code.co_name == compiler.COMPILE_WRAPPER
        if thread.entry is not None or not is_call:
            return original(callback)
        thread.entry, thread.modes_above = frame, mode.take_off()
        try:
            thread.call = guard.run(compiled.begin, frame)
            return original(callback)
        except BaseException:  # Dynamo will not throw the switch back
            leave()
            raise

    return switch


def _around_backward(
    guard: Guard, mode: Mode, backwards: Backwards, repeats: Repeats, compiled: CompiledCalls
) -> Callable[[BackwardCall], Any]:
    def begin(call: BackwardCall, frame: FrameType) -> Pass | None:
        if autograd.in_transform() or compiler.tracing():
            return None
        recover(guard, mode, compiled, frame)
        return backwards.begin(call, frame.f_back)

    @never_compile
    def restore(above: int | None, running: Pass | None, audited: Running | None) -> None:
        """It can be called again if an interrupt cuts it short."""
        mode.take_off()
        mode.put_on(above)
        if running:
            backwards.close(running)
        if audited:
            audited.close()

    @never_compile
    def run_repeat(call: BackwardCall, repeat: Repeat) -> Any:
        try:
            repeats.open(repeat)
            mode.put_on()
            results = call.run()
        except BaseException as error:
            guard.run(repeats.finish, repeat, None, error)
            raise
        finally:
            try:
                mode.take_off()
                repeats.close(repeat)
            except BaseException:
                mode.take_off()
                repeats.close(repeat)
                raise
        guard.run(repeats.finish, repeat, results, None)
        return results

    def run_backward(call: BackwardCall) -> Any:
        # Torch has taken the mode off to pass this call through it.
        is_ordinary = mode.thread.following and not (autograd.mode_count() or mode.auditor)
        may_repeat = is_ordinary and backwards.fast_path.is_noting and not guard.was_interrupted
        if may_repeat and (repeat := guard.run(repeats.begin, call, sys._getframe(1))):
            return run_repeat(call, repeat)
        if auditor := mode.auditor:
            auditor.refuse_if_replaying(call)
        running, audited = guard.run(begin, call, sys._getframe()), None
        above = mode.take_off()
        try:
            if running:
                guard.run(backwards.start, running)
                audited = guard.run(auditor.begin, call, running.event) if auditor else None
            # Hooks and custom backwards can write too. But a compiled backward must not be watched.
            is_eager = running and not running.compiled and not compiled.thread.entry
            if is_eager and mode.thread.following:
                mode.put_on()
            results = call.run()
        except BaseException as error:  # an interrupted backward has freed part of its graph too
            if running:
                guard.run(backwards.finish, running, None, error)
            raise
        finally:
            try:
                restore(above, running, audited)
            except BaseException:
                restore(above, running, audited)
                raise
        if running:
            guard.run(backwards.finish, running, results, None)
        if auditor and audited:
            guard.run(auditor.finish, audited, results)
        return results

    return run_backward
