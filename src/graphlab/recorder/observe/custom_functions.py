"""Observing custom autograd Functions, whose `apply` no function mode sees."""

from __future__ import annotations

import sys
from types import FrameType, MethodType
from typing import Any

import torch

from graphlab.recorder.compiled import compiled_calls
from graphlab.recorder.cuts import cutting
from graphlab.recorder.observe import checkpoints, errors, operations, writes
from graphlab.recorder.scene import Scene, Switch
from graphlab.recorder.state.storages import tick
from graphlab.recorder.state.tensors import tensors_in, version_of
from graphlab.recorder.torch_internals import autograd, compiler
from graphlab.recorder.torch_internals.autograd import next_sequence
from graphlab.recorder.torch_internals.compiler import never_compile
from graphlab.trace.events import Op

__tracebackhide__ = True  # IPython and pytest leave these frames out


class Apply:
    """Stands in for the C method behind `Function.apply`."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene

        @never_compile
        def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():  # it was bound earlier, as `f = F.apply`
                return function.apply(*args, **kwargs)
            thread, frame = scene.thread, sys._getframe(1)
            switch, low = thread.switch, next_sequence()
            inputs = scene.observe(self._before, args, frame)
            try:
                result = autograd.C_APPLY.__get__(None, function)(*args, **kwargs)
            except RuntimeError as error:
                scene.observe(errors.in_call, scene, error, function.__name__, args, kwargs)
                raise
            finally:
                thread.switch = switch
            if inputs is not None:
                scene.observe(_note_dirty, scene, function.__name__, inputs, frame)
                scene.observe(self._after, function, args, kwargs, result, low, frame)
            return result

        self._apply = apply

    @never_compile
    def __get__(self, _: object, function: type) -> Any:
        # Dynamo must find the method that it knows.
        if self._scene.thread.compiled and not function.__name__.startswith("CompiledFunction"):
            return autograd.C_APPLY.__get__(None, function)
        return MethodType(self._apply, function)

    def _before(self, args: Any, frame: FrameType) -> list[writes.Target] | None:
        scene = self._scene
        if compiler.tracing():
            return None
        if torch.is_grad_enabled():  # `forward` runs without gradients
            scene.thread.switch = Switch(scene.sites.here(frame)[0].place, "with")
        return [(tensor, version_of(tensor)) for tensor in tensors_in(args)]

    def _after(
        self, function: type, args: Any, kwargs: Any, result: Any, low: int, frame: FrameType
    ) -> None:
        scene = self._scene
        outputs = tensors_in((result,))
        call = scene.thread.compiled and scene.thread.compiled[2]
        if compiler.is_compiled_backward(function):
            compiled_calls.note_double_backward(scene, outputs, low)
        elif call and compiler.is_compiled_graph(function):
            call.graph_ran(function, outputs, low, frame)
        elif autograd.in_transform() or any(output.requires_grad for output in outputs):
            recomputes = autograd.is_reentrant_checkpoint(function)
            weights = checkpoints.weights_behind(scene, outputs, frame) if recomputes else []
            operations.after(scene, function.__name__, args, kwargs, result, low, None, frame)
            if weights:
                checkpoints.watch_segment(scene, outputs, weights)
            cutting.note_restricted_views(outputs)


def _note_dirty(scene: Scene, name: str, inputs: list[writes.Target], frame: FrameType) -> None:
    """`mark_dirty` moves the version counter of an input that a kernel or NumPy wrote to."""
    if scene.thread.compiled is None and (targets := writes.unexplained(inputs)):
        site, module = scene.locate(frame)
        op = Op(tick(), site.place, name, module)
        op.writes = writes.settle_all(scene, targets, op, site, frame)
        scene.emit(op, None)
