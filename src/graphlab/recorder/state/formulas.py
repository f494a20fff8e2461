"""Which saved values a backward formula really reads.

Torch saves more than it needs: a convolution keeps its weight even when its input takes no
gradient. Overwriting such a tensor is harmless, and must not raise an alarm.
"""

from __future__ import annotations

from collections.abc import Container

from graphlab.recorder.torch_internals import autograd
from graphlab.trace.graph import Node

_Readers = dict[str, tuple[int, ...]]
_PRODUCT: _Readers = {"self": (1,), "other": (0,), "mat2": (0,), "vec": (0,), "tensor": (0,)}
_AFFINE: _Readers = {
    **dict.fromkeys(("mat1", "batch1", "mat"), (2,)),
    **dict.fromkeys(("mat2", "batch2", "vec"), (1,)),
}
_NORM: _Readers = {"input": (0, 1), "weight": (0,), "bias": ()}
_NEED_ONLY_A_SHAPE = (
    *("Gather", "Take", "NllLoss", "NllLoss2D"),
    *(f"{op}{n}D" for op in ("AvgPool", "AdaptiveAvgPool", "AdaptiveMaxPool") for n in (2, 3)),
    *(f"MaxPool{n}DWithIndices" for n in (2, 3)),
    *(f"{op}Pad{n}D" for op in ("Reflection", "Replication") for n in (1, 2, 3)),
)

# For each saved tensor, the inputs whose gradients are computed from it.
_READ_FOR: dict[str, _Readers] = {
    **{f"{op}Backward0": _PRODUCT for op in ("Mul", "Mm", "Bmm", "Mv", "Dot")},
    **{f"{op}Backward0": _AFFINE for op in ("Addmm", "Baddbmm", "Addmv")},
    **{
        f"{op}NormBackward0": _NORM
        for op in ("NativeLayer", "NativeGroup", "NativeBatch", "CudnnBatch", "MiopenBatch")
    },
    **{f"{op}Backward0": {"self": ()} for op in _NEED_ONLY_A_SHAPE},
    "DivBackward0": {"self": (1,)},
    "ConvolutionBackward0": {"input": (1,), "weight": (0,)},
}
_STATISTICS = ("running_mean", "running_var")


def ignores(node: autograd.AutogradNode, slot: str) -> bool:
    """A train-mode BatchNorm saves its running statistics, but uses the batch's."""
    return slot in _STATISTICS and autograd.batch_norm_trains(node)


def reads(node: Node, slot: str, wanted: Container[Node]) -> bool:
    """Whether a backward that wants gradients for `wanted` reads the values in `slot`."""
    inputs = _READ_FOR.get(node.kind, {}).get(slot)
    return inputs is None or any(node.parents[index] in wanted for index in inputs)
