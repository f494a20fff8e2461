"""Reading torch's own graph, for the rare rounds that deserve a closer look."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from torch import Tensor

from graphlab.recorder.interrupts import pass_on
from graphlab.recorder.state.nodes import held_edges
from graphlab.recorder.torch_internals import autograd
from graphlab.recorder.torch_internals.autograd import AutogradNode
from graphlab.trace.graph import ancestry


def parents_of(node: AutogradNode) -> list[AutogradNode]:
    """With None for each input that takes no gradient."""
    if type(node) is autograd.AccumulateGrad:
        return []
    return [parent for parent, _ in held_edges(node)]


def kind_of(node: AutogradNode) -> str:
    """`Mul` for a `MulBackward0`. A custom `Function` called `Sign` is not torch's `Sign`."""
    name = type(node).__name__
    return name if autograd.is_custom(node) else name.partition("Backward")[0]


def behind(
    roots: Iterable[AutogradNode], stops_at: Callable[[AutogradNode], bool] | None = None
) -> list[AutogradNode]:
    """Every node that `roots` lead to, each after all of its parents."""
    return ancestry(roots, lambda node: () if stops_at and stops_at(node) else parents_of(node))


def saved_by(node: AutogradNode) -> Iterator[tuple[str, Tensor]]:
    """Each tensor that `node` still holds and shows, with the node's name for it."""
    for slot, raw_name in autograd.saved_slots(type(node)):
        try:
            contents = autograd.peek(node, slot, raw_name, maybe_packed=True)
            for each in contents if type(contents) is tuple else (contents,):
                if isinstance(each, Tensor):
                    yield slot, each
        except RuntimeError as error:  # it has been freed
            pass_on(error)
