"""The one place where autograd's engine is wrapped, for the recorder and for measuring alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from graphlab.recorder.intercept.patching import Undo, replace
from graphlab.recorder.torch_internals import autograd
from graphlab.recorder.torch_internals.autograd import AutogradNode
from graphlab.recorder.torch_internals.compiler import never_compile

__tracebackhide__ = True  # IPython and pytest leave these frames out


@dataclass(slots=True)
class BackwardCall:
    """One call of `backward` or `grad`, as the engine is about to get it."""

    engine: Callable[..., Any]  # torch's own, or the wrapper that was there before
    outputs: Sequence[Any]  # tensors or gradient edges
    gradients: Sequence[Any]
    retain_graph: bool
    create_graph: bool
    inputs: Sequence[Any]
    allow_unreachable: bool
    accumulate_grad: bool

    @never_compile
    def run(self) -> Any:
        return self.engine(
            self.outputs,
            self.gradients,
            self.retain_graph,
            self.create_graph,
            self.inputs,
            self.allow_unreachable,
            accumulate_grad=self.accumulate_grad,
        )

    def graph(self) -> list[AutogradNode]:
        """Every node that it could reach."""
        with autograd.functions_disabled():
            seen = {out.grad_fn if isinstance(out, Tensor) else out.node for out in self.outputs}
        seen.discard(None)
        nodes: list[Any] = list(seen)
        for node in nodes:
            for parent, _ in node.next_functions:
                if parent is not None and parent not in seen:
                    seen.add(parent)
                    nodes.append(parent)
        return nodes


def watch(wrapper: Callable[[BackwardCall], Any]) -> Undo:
    """Hand each call to `wrapper`, which runs it and returns the result. The last is outermost."""
    engine = getattr(torch.autograd, autograd.ENGINE_ENTRY)
    never_compile(wrapper)

    @never_compile
    def run_backward(*args: Any, **options: Any) -> Any:
        return wrapper(BackwardCall(engine, *args, **options))

    return replace(torch.autograd, autograd.ENGINE_ENTRY, run_backward)


never_compile(BackwardCall.__init__)
