"""Observing a call of a custom autograd Function, whose `apply` no function mode sees."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import torch

from graphlab.recorder.call import Call, Target
from graphlab.recorder.compiled.compiled_calls import CompiledCalls
from graphlab.recorder.cuts.grad_mode import GradMode, Switch
from graphlab.recorder.fast_path.policy import FastPath
from graphlab.recorder.observe.checkpoints import Checkpoints
from graphlab.recorder.observe.operations import Operations
from graphlab.recorder.observe.writes import Writes, unexplained
from graphlab.recorder.source.names import Names
from graphlab.recorder.state.storages import note_restricted_views, tick
from graphlab.recorder.state.tensors import tensors_in, version_of
from graphlab.recorder.torch_internals import autograd, compiler
from graphlab.trace.events import Op


@dataclass
class CustomFunctions:
    names: Names
    grad_mode: GradMode
    fast_path: FastPath
    writes: Writes
    checkpoints: Checkpoints
    operations: Operations
    compiled_calls: CompiledCalls

    def before(self, call: Call) -> list[Target] | None:
        """The call's inputs with their versions, or None if the compiler is only tracing it."""
        if compiler.tracing():
            return None
        self.fast_path.interrupt()
        if torch.is_grad_enabled():  # `forward` runs without gradients
            via = (
                "checkpoint"
                if autograd.is_reentrant_checkpoint(cast(type, call.function))
                else None
            )
            self.grad_mode.thread.switch = Switch(
                self.names.locate(call.frame)[0].place, "with", via
            )
        return [(tensor, version_of(tensor)) for tensor in tensors_in(call.args)]

    def after(self, call: Call, function: type, inputs: list[Target]) -> None:
        self.fast_path.interrupt()
        compiled, outputs = self.compiled_calls, tensors_in((call.result,))
        if compiled.thread.entry is None:
            self._note_dirty(call, inputs)
        if compiler.is_compiled_backward(function):
            compiled.note_double_backward(outputs, call.low)
        elif compiled.thread.call and compiler.is_compiled_graph(function):
            compiled.graph_ran(compiled.thread.call, function, outputs, call.low, call.frame)
        elif autograd.in_transform() or any(output.requires_grad for output in outputs):
            # Read first: once the outputs have a node, their trails are forgotten.
            recomputes = autograd.is_reentrant_checkpoint(function)
            weights = self.checkpoints.weights_behind(outputs, call.frame) if recomputes else []
            self.operations.after(call)
            if weights:
                self.checkpoints.watch_segment(outputs, weights)
            note_restricted_views(outputs)

    def _note_dirty(self, call: Call, inputs: list[Target]) -> None:
        """`mark_dirty` moves the version counter of an input that a kernel or NumPy wrote to."""
        if targets := unexplained(inputs):
            site, module = self.names.locate(call.frame)
            op = Op(tick(), site.place, call.action, module)
            op.writes = self.writes.record(targets, op, "tensor", site, call.frame)
            self.fast_path.emit(op)
