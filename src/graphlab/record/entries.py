"""The few places where torch must be patched, because a function mode does not see them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from types import FrameType, MethodType
from typing import Any

import torch

from graphlab.record import compiled, failures, ops, private, private_compile, severing
from graphlab.record.backward import Pass
from graphlab.record.mode import Mode
from graphlab.record.optimizers import OptimizerScope
from graphlab.record.patching import Undo, replace, replace_for
from graphlab.record.private import next_sequence
from graphlab.record.private_compile import never_compile
from graphlab.record.scene import Scene, Switch
from graphlab.record.tensors import tensors_in
from graphlab.trace.events import Backward

__tracebackhide__ = True  # IPython and pytest leave these frames out


def install(scene: Scene, mode: Mode) -> Iterator[Undo]:
    """Apply the patches one by one, so that an interrupt leaves none unaccounted for."""
    frontend = private_compile.compiler_frontend()
    switch = getattr(frontend, private_compile.COMPILE_SWITCH)
    yield replace(frontend, private_compile.COMPILE_SWITCH, _compile_switch(scene, mode, switch))
    engine = getattr(torch.autograd, private.ENGINE_ENTRY)
    yield replace(torch.autograd, private.ENGINE_ENTRY, _engine(scene, mode, engine))
    yield replace(private.APPLY_OWNER, "apply", _Apply(scene))
    yield replace(torch.utils, "swap_tensors", _swap(scene, torch.utils.swap_tensors))

    profiler = torch.autograd.profiler
    members = vars(profiler)
    zero_grad = inspect.unwrap(torch.optim.Optimizer.zero_grad).__code__

    @never_compile
    def scope(name: str) -> Any:
        original = members["record_function"](name)
        return original if scene.thread.compiled else OptimizerScope(scene, mode, original)

    yield replace_for((private.OPTIMIZER_STEP, zero_grad), profiler, "record_function", scope)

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
                if frame.f_code.co_name == private_compile.COMPILE_WRAPPER:
                    thread.compiled = [frame, mode.take_off(), None]
                    thread.compiled[2] = scene.observe(compiled.CompiledCall, scene, frame)
        elif thread.compiled[0] is sys._getframe(1):
            frame, above, call = thread.compiled
            thread.compiled = None
            mode.put_on(above)
            if call is not None:
                scene.observe(call.finish, frame)
        return original(callback)

    return switch


def _engine(scene: Scene, mode: Mode, original: Callable[..., Any]) -> Any:
    def begin(outputs: Any, args: Any, accumulates: bool, frame: FrameType) -> Pass | None:
        if private.in_transform() or private_compile.tracing():
            return None
        _, retain, create, inputs = args[:4]
        event = Backward(0, None, "backward" if accumulates else "grad")
        event.retain_graph, event.create_graph = bool(retain), bool(create)
        return Pass(scene, outputs, inputs, event, frame).start()

    @never_compile
    def run_backward(outputs: Any, *args: Any, **kwargs: Any) -> Any:
        thread = scene.thread
        running = scene.guard(begin, outputs, args, kwargs.get("accumulate_grad"), sys._getframe(1))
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


class _Apply:
    """Stands in for the C method behind `Function.apply`."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene

        @never_compile
        def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():  # it was bound earlier, as `f = F.apply`
                return function.apply(*args, **kwargs)
            thread, frame = scene.thread, sys._getframe(1)
            switch, low = thread.switch, next_sequence()
            expected = scene.observe(self._before, frame)
            try:
                result = private.C_APPLY.__get__(None, function)(*args, **kwargs)
            except RuntimeError as error:
                scene.observe(failures.in_call, scene, error, function.__name__, args, kwargs)
                raise
            finally:
                thread.switch = switch
            if expected:
                scene.observe(self._after, function, args, kwargs, result, low, frame)
            return result

        self._apply = apply

    @never_compile
    def __get__(self, _: object, function: type) -> Any:
        # Dynamo must find the method that it knows.
        if self._scene.thread.compiled and not function.__name__.startswith("CompiledFunction"):
            return private.C_APPLY.__get__(None, function)
        return MethodType(self._apply, function)

    def _before(self, frame: FrameType) -> bool:
        scene = self._scene
        if private_compile.tracing():
            return False
        if torch.is_grad_enabled():  # `forward` runs without gradients
            scene.thread.switch = Switch(scene.sites.here(frame)[0].place, "with")
        return True

    def _after(
        self, function: type, args: Any, kwargs: Any, result: Any, low: int, frame: FrameType
    ) -> None:
        scene = self._scene
        outputs = tensors_in((result,))
        call = scene.thread.compiled and scene.thread.compiled[2]
        if private_compile.is_compiled_backward(function):
            compiled.note_double_backward(scene, outputs, low)
        elif call and private_compile.is_compiled_graph(function):
            call.graph_ran(function, outputs, low, frame)
        elif private.in_transform() or any(output.requires_grad for output in outputs):
            ops.after(scene, function.__name__, args, kwargs, result, low, None, frame)
            severing.note_restricted_views(outputs)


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
