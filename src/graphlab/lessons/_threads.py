"""Reach, on a CPU, the situation that is normal on a GPU: a backward on an engine thread."""

from __future__ import annotations

import threading

import torch
from torch import Tensor

from graphlab.errors import GraphlabError

# The engine moves to a new thread once backward calls are nested about 60 deep.
_MAX_NESTING = 100


def backward_on_engine_thread(loss: Tensor) -> None:
    """``loss.backward()``, run by one of autograd's own threads on any device.

    CUDA always does that. On a CPU it is reached by nesting backward calls until the engine
    hands the work to another thread.
    """
    if loss.is_cuda:
        loss.backward()
        return
    caller = threading.get_ident()
    errors: list[Exception] = []

    def nest(depth: int) -> None:
        if threading.get_ident() != caller:
            try:
                loss.backward()
            except Exception as error:
                # Passing up through the nested calls would turn it into a SystemError.
                errors.append(error)
        elif depth < _MAX_NESTING:
            trigger = torch.zeros((), device="cpu", requires_grad=True)
            trigger.register_hook(lambda gradient: nest(depth + 1))
            trigger.backward()
        else:
            errors.append(GraphlabError("This torch keeps nested backward calls on one thread."))

    nest(0)
    if errors:
        raise errors.pop()
