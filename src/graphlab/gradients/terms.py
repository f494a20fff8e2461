"""Taking apart a loss that is a sum, as in `(actor_loss + critic_loss).backward()`."""

from __future__ import annotations

from torch import Tensor
from torch.autograd.graph import GradientEdge

from graphlab.recorder.torch_internals import autograd

_SUMS = ("AddBackward0", "SubBackward0")
_MAX_TERMS = 6

Term = tuple[GradientEdge, Tensor]  # where to start a backward, and with which gradient


def terms_of(loss: Tensor, gradient: Tensor) -> list[Term]:
    """The terms that add up to a scalar loss. The last of a long sum stay together."""
    terms: list[Term] = []
    with autograd.functions_disabled():
        if loss.grad_fn is None or loss.numel() != 1:
            return []
        waiting = [(GradientEdge(loss.grad_fn, loss.output_nr), gradient)]
    while waiting:
        edge, gradient = waiting.pop()
        if edge.node.name() in _SUMS and len(terms) + len(waiting) + 2 <= _MAX_TERMS:
            parts = zip(edge.node.next_functions, edge.node(gradient), strict=True)  # type: ignore[operator]
            waiting += [(GradientEdge(node, index), each) for (node, index), each in parts if node]
        else:
            terms.append((edge, gradient))
    return terms
