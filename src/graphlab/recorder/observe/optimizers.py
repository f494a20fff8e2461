"""Observing an optimizer's step as one event, in whichever thread it runs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from graphlab.recorder.intercept.mode import Mode
from graphlab.recorder.intercept.sorting import Arguments, Call, Keywords, declared_targets
from graphlab.recorder.observe import writes
from graphlab.recorder.scene import Scene
from graphlab.recorder.state.storages import memory_of, tick
from graphlab.recorder.state.tensors import base_of, version_of
from graphlab.recorder.torch_internals import autograd, compiler
from graphlab.trace.events import Gradient, Op, Step
from graphlab.trace.graph import Write


class Stepping:
    """One step. If `unwatched`, the mode is off during it and versions alone tell what it wrote."""

    def __init__(self, scene: Scene, optimizer: Any, unwatched: bool, frame: FrameType) -> None:
        self._scene = scene
        self._site = scene.sites.here(frame)[0]
        self.optimizer = optimizer
        self._event = Step(0, self._site.place, type(optimizer).__name__)
        groups = optimizer.param_groups
        self._parameters: list[Tensor] = [tensor for group in groups for tensor in group["params"]]
        self._targets: list[writes.Target] = []
        # Fused kernels, and optimizers that write through `.data`, move no version counter.
        self._counts = _is_torchs(optimizer) and not any(group.get("fused") for group in groups)
        self._identities = () if unwatched else set(map(id, self._parameters))
        if unwatched:
            self._targets = self._prepare(self._parameters)

    def updates(self, tensor: Tensor) -> bool:
        return id(base_of(tensor)) in self._identities

    def is_own_call(self, frame: FrameType) -> bool:
        """Whether a call comes from torch's optimizer, rather than from a closure or a hook."""
        return frame.f_globals.get("__name__", "").startswith("torch.optim.")

    def run(
        self,
        func: Callable[..., Any],
        call: Call,
        args: Arguments,
        kwargs: Keywords,
        frame: FrameType,
    ) -> Any:
        """Make one of the optimizer's own calls. Only its writes to parameters matter."""
        targets = self._scene.observe(self._announce, func, call, args, kwargs)
        result = func(*args, **kwargs)
        if targets:
            self._scene.observe(self._settle, targets, frame)
        return result

    def finish(self, frame: FrameType) -> None:
        scene, event = self._scene, self._event
        event.time = time = tick()
        place, action, leaves = event.place, event.action, scene.leaves
        made, gradients = [], []
        for tensor, before in self._targets:
            after = tensor._version
            is_written = after != before if self._counts else tensor.grad is not None
            if is_written and (memory := memory_of(tensor)):
                write = Write(time, place, action, memory.buffer, before, after, "optimizer")
                made.append(write)
                if scene.watches.after_write(memory, write):
                    writes.name_write(scene, tensor, write, self._site, frame)
        event.writes += tuple(made)
        for tensor in self._parameters:
            if tensor.is_leaf and (grad := tensor.grad) is not None:
                leaf = leaves.of(tensor)
                leaves.settle(leaf, grad)
                gradients.append(Gradient(leaf.node, leaf.feeds))
        event.gradients = tuple(gradients)
        event.name = scene.names.optimizers.get(self.optimizer)
        if event.name is None:
            scene.names.search_from(frame, self._site)
            event.name = scene.names.optimizers.get(self.optimizer)
        scene.emit(event, None)

    def _announce(
        self, func: Callable[..., Any], call: Call, args: Arguments, kwargs: Keywords
    ) -> list[writes.Target]:
        return self._prepare(filter(self.updates, declared_targets(func, call, args, kwargs)[0]))

    def _prepare(self, targets: Iterable[Tensor]) -> list[writes.Target]:
        """Fingerprints are needed unless torch itself will notice a spoiled tensor."""
        if self._counts and not self._scene.watches.any_packed:
            return [(tensor, version_of(tensor)) for tensor in targets]
        return [writes.announce(self._scene, tensor) for tensor in targets]

    def _settle(self, targets: list[writes.Target], frame: FrameType) -> None:
        scene, event, site = self._scene, self._event, self._site
        event.time = tick()
        made = [writes.settle(scene, each, event, "optimizer", site, frame) for each in targets]
        event.writes += tuple(filter(None, made))


class OptimizerScope:
    """Stands in for the profiler scope that torch opens around `step` and `zero_grad`.

    Torch's step hooks would not do: they miss a step that raises, and compiled code guards on them.
    """

    def __init__(self, scene: Scene, mode: Mode, scope: Any) -> None:
        self._scene, self._mode, self._scope = scene, mode, scope
        self._above: int | None = None
        self._step: Stepping | None = None

    @compiler.never_compile
    def __enter__(self) -> Any:
        scene, frame = self._scene, sys._getframe(1)
        if frame.f_code is autograd.OPTIMIZER_STEP:
            self._outer = scene.thread.step
            scene.observe(self._begin_step, frame)
        else:
            scene.guard(self._begin_zero_grad, frame)
        return self._scope.__enter__()

    @compiler.never_compile
    def __exit__(self, *error: Any) -> Any:
        try:
            return self._scope.__exit__(*error)
        finally:
            self._mode.put_on(self._above)
            if self._step is not None:
                self._scene.thread.step = self._outer
                self._scene.observe(self._step.finish, sys._getframe(1))

    def _begin_zero_grad(self, frame: FrameType) -> None:
        scene, variables = self._scene, frame.f_locals
        if variables["set_to_none"]:
            self._above = self._mode.take_off()
        if not scene.routine.omits(variables["self"]):
            scene.emit(Op(tick(), scene.sites.here(frame)[0].place, "zero_grad"), None)

    def _begin_step(self, frame: FrameType) -> None:
        scene, variables = self._scene, frame.f_locals
        optimizer = variables["self"]
        if self._outer is not None and self._outer.optimizer is optimizer:
            return  # a subclass calling super().step()
        arguments = (*variables["args"][1:], *variables["kwargs"].values())
        runs_users_code = (
            any(argument is not None for argument in arguments)
            or not _is_torchs(optimizer)
            or autograd.has_step_hooks(optimizer)
            or optimizer.defaults.get("differentiable")
        )
        # Most of a small model's operations are the optimizer's, so stand aside if it is safe.
        above = self._mode.take_off()
        if runs_users_code:
            self._mode.put_on(above)
        else:
            self._above = above
        unwatched = above is None or not runs_users_code
        # With nothing saved anywhere, a step can spoil nothing.
        if unwatched and scene.watches.is_empty() and scene.routine.omits(optimizer):
            return
        if scene.routine.engaged:
            scene.routine.optimizers.add(id(optimizer))
        scene.thread.step = self._step = Stepping(scene, optimizer, unwatched, frame)


def _is_torchs(optimizer: torch.optim.Optimizer) -> bool:
    return type(optimizer).__module__.startswith("torch.optim.")
