"""Seeing a tensor's contents be swapped, and a storage be resized. No function mode sees either."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from graphlab.recorder.assembly import Recorder
from graphlab.recorder.intercept.patching import Undo, replace
from graphlab.recorder.state.storages import known_memory
from graphlab.recorder.torch_internals.autograd import OwnRef
from graphlab.recorder.torch_internals.compiler import never_compile

__tracebackhide__ = True  # IPython and pytest leave these frames out


def install(recorder: Recorder) -> Iterator[Undo]:
    yield replace(torch.utils, "weakref", _weakref_for_swaps(recorder))
    yield replace(torch.UntypedStorage, "resize_", _resize(recorder))


def _weakref_for_swaps(recorder: Recorder) -> ModuleType:
    """`swap_tensors` refuses a tensor with a weak reference, so hide ours where it looks for them.

    Replacing the function itself would miss a program that has imported it by name.
    """

    def forget(tensor: torch.Tensor) -> None:
        recorder.fast_path.catch_up()
        recorder.graph.sweep()
        recorder.training.ledger.before_swap(tensor)
        recorder.leaves.before_swap(tensor)
        recorder.cuts.forget(tensor)

    @never_compile
    def getweakrefs(tensor: torch.Tensor) -> list[Any]:
        recorder.guard.run(forget, tensor)
        return [ref for ref in weakref.getweakrefs(tensor) if not isinstance(ref, OwnRef)]

    module = ModuleType(weakref.__name__)
    vars(module).update(vars(weakref), getweakrefs=getweakrefs)
    return module


def _resize(recorder: Recorder) -> Any:
    """Offloading empties a storage and refills it, so fingerprint it while it is still whole."""
    original = torch.UntypedStorage.resize_

    def prepare(storage: torch.UntypedStorage) -> None:
        recorder.fast_path.interrupt()
        recorder.writes.prepare_memory(known_memory(storage))

    @never_compile
    def resize_(self: torch.UntypedStorage, *args: Any, **kwargs: Any) -> Any:
        recorder.guard.run(prepare, self)
        return original(self, *args, **kwargs)

    return resize_
