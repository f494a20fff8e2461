"""The few places where torch must be patched, because a function mode does not see them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from graphlab.recorder.compiled import compiled_calls
from graphlab.recorder.intercept.mode import Mode
from graphlab.recorder.intercept.patching import Undo, replace, replace_for
from graphlab.recorder.observe.backward import Pass, engine_request
from graphlab.recorder.observe.custom_functions import Apply
from graphlab.recorder.observe.optimizers import OptimizerScope
from graphlab.recorder.scene import Scene
from graphlab.recorder.torch_internals import autograd, compiler
from graphlab.recorder.torch_internals.compiler import never_compile

__tracebackhide__ = True  # IPython and pytest leave these frames out


def install(scene: Scene, mode: Mode) -> Iterator[Undo]:
    """Apply the patches one by one, so that an interrupt leaves none unaccounted for."""
    frontend = compiler.compiler_frontend()
    switch = getattr(frontend, compiler.COMPILE_SWITCH)
    yield replace(frontend, compiler.COMPILE_SWITCH, _compile_switch(scene, mode, switch))
    engine = getattr(torch.autograd, autograd.ENGINE_ENTRY)
    yield replace(torch.autograd, autograd.ENGINE_ENTRY, _engine(scene, mode, engine))
    yield replace(autograd.APPLY_OWNER, "apply", Apply(scene))
    yield replace(torch.utils, "swap_tensors", _swap(scene, torch.utils.swap_tensors))

    profiler = torch.autograd.profiler
    members = vars(profiler)
    zero_grad = inspect.unwrap(torch.optim.Optimizer.zero_grad).__code__

    @never_compile
    def scope(name: str) -> Any:
        original = members["record_function"](name)
        return original if scene.thread.compiled else OptimizerScope(scene, mode, original)

    yield replace_for((autograd.OPTIMIZER_STEP, zero_grad), profiler, "record_function", scope)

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


def _compile_switch(scene: Scene, mode: Mode, original: Callable[[Any], Any]) -> Any:
    """Dynamo throws this switch on entering and on leaving a compiled function."""

    @never_compile
    def switch(callback: Any) -> Any:
        thread = scene.thread
        if thread.compiled is None:
            if callback is not None:
                frame = sys._getframe(1)
                if frame.f_code.co_name == compiler.COMPILE_WRAPPER:
                    thread.compiled = [frame, mode.take_off(), None]
                    thread.compiled[2] = scene.observe(compiled_calls.CompiledCall, scene, frame)
        elif thread.compiled[0] is sys._getframe(1):
            frame, above, call = thread.compiled
            thread.compiled = None
            mode.put_on(above)
            if call is not None:
                scene.observe(call.finish, frame)
        return original(callback)

    return switch


def _engine(scene: Scene, mode: Mode, original: Callable[..., Any]) -> Any:
    def begin(outputs: Any, args: Any, kwargs: Any, frame: FrameType) -> Pass | None:
        if autograd.in_transform() or compiler.tracing():
            return None
        return Pass(scene, outputs, *engine_request(args, kwargs), frame).start()

    @never_compile
    def run_backward(outputs: Any, *args: Any, **kwargs: Any) -> Any:
        thread = scene.thread
        running = scene.guard(begin, outputs, args, kwargs, sys._getframe(1))
        above = mode.take_off()
        try:
            # Hooks and custom backwards can write too. But a compiled backward must not be watched.
            if running and not running.compiled and thread.following and not thread.compiled:
                mode.put_on()
            results = original(outputs, *args, **kwargs)
        except Exception as error:
            if running:
                scene.guard(running.finish, None, error)
            raise
        finally:
            mode.take_off()
            mode.put_on(above)
            if running:
                running.close()
        if running:
            scene.guard(running.finish, results, None)
        return results

    return run_backward


def _swap(scene: Scene, original: Callable[..., None]) -> Any:
    """Torch refuses to swap a tensor that has a weak reference."""

    def forget(*tensors: torch.Tensor) -> None:
        scene.graph.sweep()
        for tensor in tensors:
            scene.leaves.forget(tensor)
            scene.cuts.forget(tensor)

    @never_compile
    def swap_tensors(t1: torch.Tensor, t2: torch.Tensor) -> None:
        scene.observe(forget, t1, t2)
        original(t1, t2)

    return swap_tensors
