"""Running a broken program so that it gives the gradients of the values that its forward used."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils import checkpoint

from graphlab.recorder.intercept import engine
from graphlab.recorder.intercept.patching import replace
from graphlab.recorder.torch_internals import autograd

_MAX_PADDING = 16


@contextmanager
def forgiven() -> Iterator[None]:
    """Save copies of tensors, keep every graph, and compile nothing.

    No write can then spoil a saved tensor, and no backward can free or donate one.
    """
    refuse_hooks = torch.autograd.graph.disable_saved_tensors_hooks
    copying = torch.autograd.graph.saved_tensors_hooks(_copy, lambda copy: copy)

    def retaining(call: engine.BackwardCall) -> Any:
        call.retain_graph = True
        return call.run()

    @contextmanager
    def without_copies(message: str) -> Iterator[None]:
        """The transforms of `torch.func` refuse to run under saved-tensor hooks."""
        with ExitStack() as on_exit:
            if autograd.saved_hooks_active():
                copying.__exit__()
                on_exit.callback(copying.__enter__)
            with refuse_hooks(message):
                yield

    with ExitStack() as on_exit:
        on_exit.callback(engine.watch(retaining))
        on_exit.callback(replace(torch.autograd.graph, refuse_hooks.__name__, without_copies))
        for owner, name, plain in _without_checkpoints():
            on_exit.callback(replace(owner, name, plain))
        with copying, torch.compiler.set_stance("force_eager"):
            yield


def _without_checkpoints() -> Iterator[tuple[object, str, object]]:
    """A checkpoint would run its forward again, with the weights that a step has left since."""
    reentrant = checkpoint.CheckpointFunction.apply

    def apply(function: Any, preserve_rng_state: bool, *args: Any) -> Any:
        if any(isinstance(each, Tensor) and each.requires_grad for each in args):
            return function(*args)
        return reentrant(function, preserve_rng_state, *args)  # It gives no gradient at all.

    def around_forward(*_: Any, **__: Any) -> Iterator[None]:
        yield

    yield checkpoint.CheckpointFunction, "apply", staticmethod(apply)
    yield checkpoint, autograd.CHECKPOINT_GENERATOR, around_forward


def _copy(tensor: Tensor) -> Tensor:
    """With the same strides where that is cheap, as CUDA's attention needs its mask's padding."""
    plain = tensor.detach()
    if type(plain) is not Tensor or plain.layout != torch.strided or plain.is_nested:
        return plain.clone()
    span = 1 + sum(
        (size - 1) * step for size, step in zip(plain.shape, plain.stride(), strict=True)
    )
    if plain.is_contiguous() or span > _MAX_PADDING * plain.numel():
        return plain.clone()
    return plain.as_strided((span,), (1,)).clone().as_strided(plain.shape, plain.stride())
