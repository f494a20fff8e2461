"""Which saved values a backward formula really reads.

Torch saves more than it needs: a convolution keeps its weight even when its input takes no
gradient, and `rfft` keeps its input only for the shape. Overwriting such a tensor is harmless, and
must not raise an alarm. `make check-formulas` measures this table against torch's own operators.
"""

from __future__ import annotations

from collections.abc import Callable, Container

import torch

from graphlab.recorder.torch_internals.autograd import AutogradNode, setting, takes_complex

# For each saved tensor, the positions of the inputs whose gradients are computed from it.
# A tensor that is not listed counts as read for all of them.
_Readers = dict[str, tuple[int, ...]]


def _unread(*slots: str) -> _Readers:
    return dict.fromkeys(slots, ())


def _for(position: int, *slots: str) -> _Readers:
    return dict.fromkeys(slots, (position,))


_STATISTICS = ("running_mean", "running_var")
_NORM = dict.fromkeys(("input", "result1", "result2"), (0, 1)) | _for(0, "weight") | _unread("bias")
_ADDS_AT_INDEX = _unread("source") | _for(1, "index", "indices", "mask")
_SELF_FOR_ITS_SHAPE = (
    *("Gather", "Take", "MaskedSelect", "Cummax", "Cummin", "FftR2C"),
    *(f"{op}{n}D" for op in ("AvgPool", "AdaptiveAvgPool", "AdaptiveMaxPool") for n in (2, 3)),
    *(f"FractionalMaxPool{n}D" for n in (2, 3)),
    *(f"MaxPool{n}DWithIndices" for n in (2, 3)),
    *(f"{op}Pad{n}D" for op in ("Reflection", "Replication") for n in (1, 2, 3)),
)


def _batch_norm(fn: AutogradNode) -> _Readers:
    if setting(fn, "training", True):
        return _NORM | _unread(*_STATISTICS)
    return _NORM | _for(1, "input", "running_mean") | {"running_var": (0, 1)}


def _reduction(fn: AutogradNode) -> _Readers:
    """`scatter_reduce` and its kin need values to find a maximum or a factor, but not for a sum."""
    reduce, include_self = setting(fn, "reduce"), setting(fn, "include_self")
    if reduce in ("sum", "mean"):
        readers = _unread("self", "src", "source", "data", "result")
        return readers | _ADDS_AT_INDEX if reduce == "sum" and include_self else readers
    readers = _for(1, "result") if reduce == "prod" and include_self is not None else {}
    if include_self is False:
        readers |= _for(0, "self") | _for(1, "src", "source")
    return readers


def _p_norm(fn: AutogradNode) -> _Readers:
    p = setting(fn, "ord", setting(fn, "p"))
    return _unread("self", "x1", "x2", "result") if p == 0 else _unread("result") if p == 1 else {}


def _grid_sample(fn: AutogradNode) -> _Readers:
    is_nearest = setting(fn, "interpolation_mode") == 1
    return _unread("input") | _for(0, "grid") if is_nearest else _for(1, "input")


def _nll_loss(fn: AutogradNode) -> _Readers:
    is_mean = setting(fn, "reduction", 1) == 1
    return _unread("self") if is_mean else _unread("self", "total_weight")


def _factorised(_: AutogradNode) -> _Readers:
    """The factors of `A` serve, unless the gradient is to be differentiated in its turn."""
    return {} if torch.is_grad_enabled() else _unread("A")


def _if_real(fn: AutogradNode, *slots: str) -> _Readers:
    return {} if takes_complex(fn) else _unread(*slots)


_TABLE: dict[tuple[str, ...], _Readers | Callable[[AutogradNode], _Readers]] = {
    _SELF_FOR_ITS_SHAPE: _unread("self"),
    ("IndexCopy",): _unread("source"),
    ("IndexAdd", "ScatterAdd", "UnsafeMaskedIndexPutAccumulate"): _ADDS_AT_INDEX,
    ("Put", "IndexPut"): lambda fn: (
        _ADDS_AT_INDEX if setting(fn, "accumulate") else _unread("source")
    ),
    ("Complex",): _unread("real", "imag"),
    ("CholeskySolve", "TriangularSolve"): _unread("self") | _for(1, "result", "solution"),
    ("LinalgLuSolve", "LinalgSolveTriangular"): _for(0, "result"),
    ("LinalgSolveEx",): lambda fn: _factorised(fn) | _for(0, "result"),
    ("LinalgDet",): _factorised,
    ("LinalgSlogdet",): lambda fn: _factorised(fn) | _if_real(fn, "sign"),
    ("Sgn", "Angle"): lambda fn: _if_real(fn, "self", "result"),
    ("Ormqr",): _unread("input3") | {"result": (0, 1)},
    ("SparseMmReduceImpl",): _for(0, "other"),
    ("NativeDropoutBackward",): _for(1, "grad_output"),
    ("SoftmaxBackwardData",): _for(1, "grad_output"),
    ("MaxPool2DWithIndicesBackward",): _for(0, "indices"),
    ("Mul", "Mm", "Bmm", "Mv", "Dot", "Vdot", "LinalgCross"): (
        _for(1, "self") | _for(0, "other", "mat2", "vec", "tensor")
    ),
    ("Addmm", "Addbmm", "Baddbmm", "Addmv", "Addr", "Addcmul", "SparseSampledAddmm"): (
        _for(2, "mat1", "batch1", "mat", "vec1", "tensor1")
        | _for(1, "mat2", "batch2", "vec", "vec2", "tensor2")
    ),
    ("Addcdiv",): {"tensor1": (2,), "tensor2": (1, 2)},
    ("Trilinear",): {"i1": (1, 2), "i2": (0, 2), "i3": (0, 1)},
    ("Div", "Xlogy", "SpecialXlog1Py"): _for(1, "self"),
    ("DivBackward2",): lambda fn: (
        _unread("self", "other") if setting(fn, "rounding_mode") else _for(1, "self")
    ),
    ("FmodBackward1", "RemainderBackward1"): _for(1, "self", "other"),
    ("LerpBackward1",): _for(2, "self", "end") | {"weight": (0, 1)},
    ("PowBackward1",): _for(1, "result"),
    ("Ldexp",): _for(0, "other") | _for(1, "result"),
    ("Hypot",): _for(0, "self") | _for(1, "other"),
    ("Copysign",): _for(0, "self", "result"),
    ("PreluKernel",): _for(0, "weight"),
    ("RreluWithNoise",): lambda fn: _unread("self" if setting(fn, "training") else "noise"),
    ("Convolution",): _for(1, "input") | _for(0, "weight"),
    ("EmbeddingBag",): lambda fn: (
        _for(0, "per_sample_weights")
        | _for(1, "weight")
        | (_unread("indices") if setting(fn, "mode") == 2 else {})  # a maximum keeps its own
    ),
    ("BinaryCrossEntropy", "BinaryCrossEntropyWithLogits"): _for(0, "target"),
    ("NllLoss", "NllLoss2D"): _nll_loss,
    ("NativeLayerNorm", "NativeGroupNorm"): _NORM,
    ("NativeBatchNorm", "NativeBatchNormLegit", "BatchNormWithUpdate"): _batch_norm,
    ("CudnnBatchNorm", "MiopenBatchNorm"): _batch_norm,
    ("ScatterReduce", "IndexReduce", "SegmentReduce"): _reduction,
    ("LinalgVectorNorm", "Cdist", "Pdist"): _p_norm,
    ("GridSampler2D", "GridSampler3D"): _grid_sample,
    ("ScaledDotProductFlashAttentionForCpu",): dict.fromkeys(("value", "output"), (0, 1)),
}
_BY_KIND = {
    name if name[-1].isdigit() else f"{name}Backward0": readers
    for names, readers in _TABLE.items()
    for name in names
}


def ignores(fn: AutogradNode, slot: str) -> bool:
    """A train-mode BatchNorm saves its running statistics, but uses the batch's."""
    return slot in _STATISTICS and setting(fn, "training", True)


def reads(fn: AutogradNode, slot: str, wanted: Container[int]) -> bool:
    """Whether `fn`, about to run, reads `slot` for the inputs at the `wanted` positions."""
    readers = _BY_KIND.get(type(fn).__name__, {})
    positions = (readers(fn) if callable(readers) else readers).get(slot)
    return positions is None or any(position in wanted for position in positions)
