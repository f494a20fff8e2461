"""Reach, on a CPU, the situation that is normal on a GPU: a backward on an engine thread."""

from __future__ import annotations

import threading
from collections.abc import Callable

import torch
from torch import Tensor

from graphlab.errors import GraphlabError
from graphlab.recorder.torch_internals.autograd import functions_disabled, unwatched_engine

# The engine moves to a new thread once backward calls are nested about 60 deep.
_MAX_NESTING = 100


def backward_on_engine_thread(loss: Tensor, retain_graph: bool = False) -> None:
    """``loss.backward()``, run by one of autograd's own threads on any device.

    A GPU always does that. On a CPU it is reached by nesting backward calls until the engine would
    hand the next one to another thread. As on a GPU, the call itself is made on your thread.
    """
    if not loss.is_cpu:
        loss.backward(retain_graph=retain_graph)
        return
    errors: list[Exception] = []

    def nest(depth: int) -> None:
        threads: list[int] = []
        _inside_a_backward(lambda: threads.append(threading.get_ident()))
        if threads != [threading.get_ident()]:
            try:
                loss.backward(retain_graph=retain_graph)
            except Exception as error:
                # Passing up through the nested calls would turn it into a SystemError.
                errors.append(error)
        elif depth < _MAX_NESTING:
            _inside_a_backward(lambda: nest(depth + 1))
        else:
            errors.append(GraphlabError("This torch keeps nested backward calls on one thread."))

    nest(0)
    if errors:
        raise errors.pop()


def _inside_a_backward(call: Callable[[], None]) -> None:
    """This backward is no part of the user's program, so it goes round any recording."""
    with functions_disabled():
        trigger = torch.zeros((), device="cpu", requires_grad=True)
        trigger.register_hook(lambda gradient: call())
        seed = torch.ones_like(trigger)
    unwatched_engine((trigger,), (seed,), False, False, (trigger,), True, accumulate_grad=False)
