"""Recognising a hand-written update, such as `weight -= 0.1 * weight.grad`, as it happens.

It is a write that adds to a leaf or replaces its values, after the program has read that leaf's
gradient: from `.grad`, or as a result of `autograd.grad`. Scaling or clamping is none, and nor is
averaging into a target network, whose gradient nobody reads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from graphlab.recorder.call import Call, Kind
from graphlab.recorder.intercept.sorting import declared_targets
from graphlab.recorder.state.storages import Memory, memory_of
from graphlab.recorder.state.tensors import tensors_in
from graphlab.recorder.torch_internals import autograd, compiler
from graphlab.trace.graph import can_update

__tracebackhide__ = True  # IPython and pytest leave these frames out

AfterWrite = Callable[[], object]
OnWrite = Callable[[list[Tensor]], object]


class HandUpdates:
    """Calls `begin(leaf, gradient)` before an update, and what that returns after each write.

    Writes to one leaf with no backward between them are one update. A leaf in `stepped` belongs to
    an optimizer, so neither a write to it nor a copy of it is an update. `written` is given the
    targets of every write, update or not, once it is made.
    """

    def __init__(
        self, begin: Callable[[Tensor, Tensor], AfterWrite], written: OnWrite | None
    ) -> None:
        self._begin, self._written = begin, written
        self.stepped: set[Tensor] = set()
        self._read: dict[Memory | None, dict[Tensor, Tensor]] = {}  # leaves and their gradients
        self._under_way: dict[Tensor, AfterWrite] = {}

    @compiler.never_compile
    def run(self, call: Call, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Make a call that may be a backward, a read of `.grad` or a write."""
        with autograd.functions_disabled():
            leaves = self._written_by(call) if self._read else {}
            for leaf, gradient in leaves.items():
                if leaf not in self._under_way:
                    self._under_way[leaf] = self._begin(leaf, gradient)
        result = function(*args, **kwargs)
        with autograd.functions_disabled():
            for leaf, gradient in leaves.items():
                self._note([leaf], [gradient])  # `leaf.data = ...` gives it other memory
                self._under_way[leaf]()
            if self._written and (targets := _targets(call)):
                self._written(targets)
            if call.kind is Kind.BACKWARD:
                self._after_backward(call, result)
            # Torch's own reads, as in `zero_grad`, lead to no update.
            elif call.kind is Kind.GRAD_READ and not _is_torchs(call):
                self._note(args[:1], [result])
        return result

    def _after_backward(self, call: Call, result: Any) -> None:
        for leaves in self._read.values():
            for leaf in self._under_way.keys() & leaves.keys():
                del leaves[leaf]
        self._read = {memory: leaves for memory, leaves in self._read.items() if leaves}
        self._under_way.clear()
        if call.function is torch.autograd.grad and not call.kwargs.get("is_grads_batched"):
            self._note(call.args[1], result)

    def _note(self, tensors: Iterable[object], gradients: Iterable[Tensor | None]) -> None:
        if autograd.in_transform():
            return
        for tensor, gradient in zip(tensors, gradients, strict=False):
            if isinstance(tensor, Tensor) and tensor.is_leaf and gradient is not None:
                self._read.setdefault(memory_of(tensor), {})[tensor] = gradient.detach()

    def _written_by(self, call: Call) -> dict[Tensor, Tensor]:
        if not can_update(call.action, call.kwargs.get("out") is not None):
            return {}
        written = {
            leaf: gradient
            for target in _targets(call)
            for leaf, gradient in self._read.get(memory_of(target), {}).items()
            if leaf not in self.stepped
        }
        if written and ("copy" in call.action or call.action == "data ="):
            sources = {memory_of(source) for source in tensors_in(call.args[1:])}
            if any(memory_of(leaf) in sources for leaf in self.stepped):
                return {}
        return written


def _targets(call: Call) -> list[Tensor]:
    return [call.args[0]] if call.action == "data =" else declared_targets(call)[0]


def _is_torchs(call: Call) -> bool:
    return call.frame.f_globals.get("__name__", "").startswith("torch.")
