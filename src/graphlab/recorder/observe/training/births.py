"""Watching the few operations that can make a NaN or an infinity out of finite numbers.

Most of those values are masked again, so a birth is only remembered here, until one arrives.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from weakref import ref

import torch
from torch import Tensor

from graphlab.recorder.call import Call, Kind
from graphlab.recorder.guard import Guard
from graphlab.recorder.observe.training.live_graph import behind, saved_by
from graphlab.recorder.observe.training.values import (
    Reading,
    has_nan,
    is_finite,
    is_readable,
    is_surely_finite,
)
from graphlab.recorder.source.sites import Site, Sites
from graphlab.recorder.state.nodes import start_of
from graphlab.recorder.state.storages import tick
from graphlab.recorder.state.tensors import tensors_in
from graphlab.recorder.torch_internals import autograd
from graphlab.recorder.torch_internals.compiler import never_compile

# Finite results whose slope may not be, as that of `sqrt` at 0.
_STEEP = {
    *("pow", "__pow__", "__ipow__", "float_power"),
    *("sqrt", "acos", "asin", "acosh", "arccos", "arcsin", "arccosh", "atan2", "arctan2", "angle"),
    *("hypot", "std", "std_mean", "cdist", "pdist", "xlogy", "special_entr", "kl_div", "cumprod"),
    *("svd", "linalg_svd", "linalg_eigh", "linalg_eig", "linalg_qr", "linalg_det", "det"),
}
_UNBOUNDED = {
    *("log", "log2", "log10", "log1p", "logit", "exp", "exp2", "expm1", "cosh", "sinh", "tan"),
    *("div", "divide", "true_divide", "__truediv__", "__rtruediv__", "__itruediv__", "__rdiv__"),
    *("__idiv__", "__rpow__", "reciprocal", "rsqrt", "atanh", "arctanh", "erfinv", "square"),
    *("lgamma", "digamma", "mean", "var", "var_mean", "prod", "norm", "linalg_norm", "normalize"),
    *("linalg_vector_norm", "cosine_similarity", "softmax", "log_softmax", "gumbel_softmax"),
    *("logsumexp", "logaddexp", "multi_head_attention_forward", "scaled_dot_product_attention"),
    *("logdet", "linalg_slogdet", "inverse", "linalg_inv", "linalg_solve", "corrcoef", "cov"),
    *("cross_entropy", "nll_loss", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"),
    *("binary_cross_entropy_with_logits", "ctc_loss", "poisson_nll_loss", "gaussian_nll_loss"),
}
STEEP = frozenset(name + end for name in _STEEP for end in ("", "_"))
WATCHED = frozenset(name + end for name in _STEEP | _UNBOUNDED for end in ("", "_"))
_MAX_UNREAD = 4096
_MAX_LINES = 256
_ROUNDS_TO_BE_HARMLESS = 2


@dataclass(slots=True, eq=False)
class Probe:
    """What one call, or the backward of one of its nodes, made of its inputs."""

    time: int
    site: Site
    action: str
    nodes: range  # their sequence numbers
    made: list[Reading]
    inputs: list[Reading]  # of a backward, the gradients that came in
    saved: list[Reading] | None = None  # only for a backward
    result: ref[torch.UntypedStorage] | None = None

    def is_birth(self) -> bool:
        """Rather than a call that only passed on what it was given."""
        inputs = [reading.extremes for reading in self.inputs]
        if self.saved is None and any(has_nan(reading.extremes) for reading in self.made):
            return not any(map(has_nan, inputs))  # it may be inf - inf
        return all(map(is_finite, inputs))


class Births:
    def __init__(self, guard: Guard, sites: Sites) -> None:
        self._guard, self._sites = guard, sites
        self.unread: deque[Probe] = deque(maxlen=_MAX_UNREAD)
        self.is_training = False  # a backward is running whose gradients will be checked
        self.latest: dict[tuple[Site, bool, bool], Probe] = {}  # that was not finite, at each line
        self._clean_rounds: dict[Site, int] = {}  # in which a birth at that line went no further
        self._judged_at = 0

    def after_call(self, call: Call) -> None:
        result = call.outputs[0] if call.outputs else None
        if not may_compute(result):
            return
        has_graph = call.high != call.low
        is_steep = has_graph and (call.action in STEEP or call.kind is Kind.CUSTOM)
        if is_steep and is_readable(result) and not _is_gentle_power(call):
            self._hook(call, result)
        if is_surely_finite(result) or not is_readable(result):
            return
        # An in-place call has overwritten its input.
        inputs = [
            each for each in tensors_in(call.values) if is_readable(each) and each is not result
        ]
        site = call.site if has_graph else self._sites.here(call.frame)[0]
        nodes, readings = range(call.low, call.high), [*map(Reading, inputs[:3])]
        probe = Probe(tick(), site, call.action, nodes, [Reading(result)], readings)
        if not has_graph:
            probe.result = ref(result.untyped_storage())
        self.unread.append(probe)

    def readings(self) -> list[Reading]:
        return [each for p in self.unread for each in (*p.made, *p.inputs, *(p.saved or ()))]

    def sort(self) -> None:
        """Once the readings have been fetched, keep the first of each line that is not finite."""
        while self.unread:
            probe = self.unread.popleft()
            if not all(is_finite(reading.extremes) for reading in probe.made):
                key = probe.site, probe.saved is None, probe.is_birth()
                known = self.latest.pop(key, None)
                self.latest[key] = known if known and known.time > self._judged_at else probe
                if len(self.latest) > _MAX_LINES:
                    self._clean_rounds.pop(next(iter(self.latest))[0], None)
                    del self.latest[next(iter(self.latest))]

    def judge(self, time: int, is_clean: bool) -> None:
        """The backward that ended at `time` has been checked."""
        for (site, _, is_birth), probe in self.latest.items():
            if is_clean and is_birth and self._judged_at < probe.time < time:
                self._clean_rounds[site] = self._clean_rounds.get(site, 0) + 1
        self._judged_at = time

    def is_harmless(self, probe: Probe) -> bool:
        return self._clean_rounds.get(probe.site, 0) >= _ROUNDS_TO_BE_HARMLESS

    def _hook(self, call: Call, result: Tensor) -> None:
        @never_compile
        def hook(site: Site, action: str, made: Sequence[Tensor], came: Sequence[Tensor]) -> None:
            if self.is_training:
                self._guard.run(self._after_node, site, action, made, came)

        def is_older(node: autograd.AutogradNode) -> bool:
            return not call.low <= autograd.sequence_of(node) < call.high

        last = start_of(result)
        for node in [last] if call.high == call.low + 1 else behind([last], is_older):
            if node is not None and not is_older(node):
                node.register_hook(partial(hook, call.site, call.action))

    def _after_node(
        self, site: Site, action: str, made: Sequence[Tensor], came: Sequence[Tensor]
    ) -> None:
        made = [each for each in made if is_readable(each)]
        if autograd.in_transform() or all(map(is_surely_finite, made)):
            return
        saved = (tensor for _, tensor in saved_by(autograd.running_node()))
        out, into, kept = (
            [Reading(t) for t in each if is_readable(t)] for each in (made, came, saved)
        )
        self.unread.append(Probe(tick(), site, action, range(0), out, into, kept))


def may_compute(tensor: object) -> bool:
    """A dispatch mode, such as a FLOP counter, or a CUDA graph would count our operations too."""
    if autograd.dispatch_mode_count():
        return False
    return not (
        isinstance(tensor, Tensor) and tensor.is_cuda and torch.cuda.is_current_stream_capturing()
    )


def _is_gentle_power(call: Call) -> bool:
    exponent = call.values[-1]
    return "pow" in call.action and type(exponent) in (int, float) and exponent >= 1
