"""Measure which saved tensors each of torch's operators reads, and hold graphlab's table to it.

For every sample in torch's `op_db`, each node is run by hand with one saved tensor overwritten.
The table is wrong if it calls a tensor unread and a gradient moves (a miss), or if it calls a
tensor read and no sample of that kind moves the gradient (a false alarm).
"""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from itertools import islice, product
from typing import Any

import torch
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

from graphlab.recorder.state import formulas
from graphlab.recorder.torch_internals import autograd

SAMPLES = 60  # of each operator and dtype
SETTINGS = ("training", "reduce", "include_self", "reduction", "rounding_mode", "ord", "p")
SETTINGS += ("interpolation_mode", "mode", "accumulate")
# Other integers, such as pivots and offsets, cannot be scrambled without crashing the kernel.
INDICES = ("index", "indices", "mask", "condition", "target")
# These are read, but only for inputs that the samples lack.
READ_RARELY = {
    ("CdistBackward0", "x1"): "the samples with p=2 that reach this node have no distances",
    ("CdistBackward0", "x2"): "the same",
    ("NextafterBackward0", "self"): "where it equals the other operand",
    ("NextafterBackward0", "other"): "the same",
    ("PowBackward1", "exponent"): "for its own gradient, where the base is zero",
    ("ScatterBackward1", "index"): "the samples' index is zero already",
}

Key = tuple[str, str, int, str]  # a kind of node, a slot, an input's position, and the settings


def samples(op: Any) -> Iterator[list[Tensor]]:
    """The outputs of each sample, real and then complex."""
    supported = op.supported_backward_dtypes("cpu") if op.supports_autograd else ()
    real = torch.float64 if torch.float64 in supported else torch.float32
    for dtype in (real, torch.complex128):
        inputs = op.sample_inputs("cpu", dtype, requires_grad=True) if dtype in supported else ()
        for sample in islice(inputs, SAMPLES):
            outputs = tree_leaves(op(sample.input, *sample.args, **sample.kwargs))
            yield [each for each in outputs if isinstance(each, Tensor)]


def builtin_nodes(outputs: list[Tensor]) -> list[Any]:
    nodes = list(dict.fromkeys(filter(None, (output.grad_fn for output in outputs))))
    for node in nodes:
        nodes.extend({parent for parent, _ in node.next_functions if parent} - set(nodes))
    return [node for node in nodes if not autograd.is_custom(node)]


def storages(node: Any) -> dict[str, list[Tensor]]:
    """The whole memory of each slot that can be overwritten without touching another slot's."""
    held = {
        slot: [
            torch.empty(0, dtype=each.dtype).set_(each.untyped_storage())
            for each in tree_leaves(getattr(node, f"_saved_{slot}"))
            if each is not None and each.layout == torch.strided and each.numel()
        ]
        for slot, _ in autograd.saved_slots(type(node))
    }
    addresses = [each.data_ptr() for tensors in held.values() for each in tensors]
    return {
        slot: tensors
        for slot, tensors in held.items()
        if tensors and all(addresses.count(each.data_ptr()) == 1 for each in tensors)
        if slot in INDICES or all(each.is_floating_point() or each.is_complex() for each in tensors)
    }


def spoilings(memory: Tensor) -> list[Callable[[Tensor], object]]:
    if memory.is_floating_point() or memory.is_complex():
        return [lambda x: x.normal_(0, 5), Tensor.zero_, lambda x: x.fill_(float("nan"))]
    return [Tensor.zero_, Tensor.logical_not_] if memory.dtype is torch.bool else [Tensor.zero_]


def gradients(node: Any, incoming: list[Tensor | None]) -> list[Tensor | None]:
    results = tree_leaves(node(*incoming))
    return [each if each is None else each.detach().to_dense().clone() for each in results]


def differs(first: Tensor | None, second: Tensor | None) -> bool:
    if first is None or second is None or first.shape != second.shape:
        return first is not second
    return not ((first == second) | (first.isnan() & second.isnan())).all()


def moved_by(node: Any, memories: list[Tensor], incoming: list[Tensor | None]) -> set[int]:
    """The positions of the gradients that change when `memories` are overwritten."""
    right, originals = gradients(node, incoming), [each.clone() for each in memories]
    moved: set[int] = set()
    for spoil in spoilings(memories[0]):
        for memory in memories:
            spoil(memory)
        try:
            pairs = zip(right, gradients(node, incoming), strict=True)
            moved |= {position for position, pair in enumerate(pairs) if differs(*pair)}
        except (RuntimeError, IndexError):  # to refuse a value, it must have read it
            moved |= {position for position, each in enumerate(right) if each is not None}
    for memory, original in zip(memories, originals, strict=True):
        memory.copy_(original)
    return moved


def measure(node: Any, misses: set[Key], confirmed: dict[Key, bool]) -> None:
    incoming = [
        torch.randn(each.shape, dtype=each.dtype)
        if each.dtype.is_floating_point or each.dtype.is_complex
        else None
        for each in node._input_metadata
    ]
    values = [(name, autograd.setting(node, name)) for name in SETTINGS]
    settings = ", ".join(f"{name}={v}" for name, v in values if isinstance(v, str | int | float))
    positions = [position for position, (parent, _) in enumerate(node.next_functions) if parent]
    for (slot, memories), create_graph in product(storages(node).items(), (False, True)):
        with torch.set_grad_enabled(create_graph):
            keys = [(type(node).__name__, slot, position, settings) for position in positions]
            claimed = [key for key in keys if formulas.reads(node, slot, [key[2]])]
            if claimed == keys and all(map(confirmed.get, keys)):
                continue
            try:
                moved = moved_by(node, memories, incoming)
            except RuntimeError:  # as for eigenvectors, whose gradient cannot be any at all
                continue
        misses.update(key for key in keys if key[2] in moved and key not in claimed)
        for key in claimed:
            confirmed[key] = confirmed.get(key, False) or key[2] in moved


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="names in op_db; all, if none is given")
    chosen = parser.parse_args().operators
    warnings.simplefilter("ignore")
    misses: set[Key] = set()
    confirmed: dict[Key, bool] = {}
    operators = [op for op in op_db if not chosen or op.name in chosen]
    for op in operators:
        for outputs in samples(op):
            for node in builtin_nodes(outputs):
                measure(node, misses, confirmed)
    alarms = {key for key, moved in confirmed.items() if not moved and key[:2] not in READ_RARELY}
    for title, keys in (("miss", misses), ("false alarm", alarms)):
        for kind, slot, position, settings in sorted(keys):
            print(f"{title}: {kind}({settings}), {slot}, for input {position}")
    print(f"{len(operators)} operators: {len(misses)} misses, {len(alarms)} false alarms")
    return bool(misses or alarms or not confirmed)


if __name__ == "__main__":
    sys.exit(main())
