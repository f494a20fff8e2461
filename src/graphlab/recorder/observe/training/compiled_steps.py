"""Noticing a step that ran inside compiled code, where no optimizer is seen, by what it wrote."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import FrameType

import torch
from torch import Tensor

from graphlab.recorder.observe.training.gauges import Gauge
from graphlab.recorder.observe.training.ledger import Ledger
from graphlab.recorder.observe.training.parameters import Registry
from graphlab.recorder.observe.training.sampler import Sampler
from graphlab.recorder.source.sites import Site
from graphlab.recorder.state.fingerprint import fingerprint
from graphlab.trace.light_events import Parameter

_CALLS_IN_VAIN = 4  # with gradients at hand, after which a line is taken to run no step
_WITHOUT_GRADIENTS = 1 / 64  # what a call counts for that had nothing to apply
_LONGEST_ACCUMULATION = 1024
_MAX_SITES = 1000


@dataclass(slots=True)
class _Ready:
    """An optimizer whose parameters have gradients."""

    optimizer: torch.optim.Optimizer
    versions: dict[Parameter, tuple[Tensor, int]]
    gauges: dict[Parameter, Gauge] | None
    signs: list[object]


@dataclass
class CompiledSteps:
    registry: Registry
    ledger: Ledger
    sampler: Sampler
    entry: FrameType | None = None  # the frame that entered the running compiled call
    _ready: list[_Ready] = field(default_factory=list)
    _called: set[int] = field(default_factory=set)
    _site: Site | None = None
    _in_vain: dict[Site, float] = field(default_factory=dict)  # calls that only ran a forward

    def begin(self, entry: FrameType, site: Site) -> None:
        self.entry, self._site, self._ready = entry, site, []
        if (calls := self._in_vain.get(site, 0)) < _CALLS_IN_VAIN:
            self.get_ready()
            if len(self._in_vain) < _MAX_SITES:
                self._in_vain[site] = calls + (1 if self._ready else _WITHOUT_GRADIENTS)

    def get_ready(self) -> None:
        """As the compiled call begins, and again after each backward inside it."""
        self._ready = []
        for optimizer in self.registry.optimizers():
            held, tensors = self.registry.held_by(optimizer, is_use=False)
            versions = {
                parameter: (tensor, tensor._version)
                for parameter, tensor in zip(held.parameters, tensors, strict=True)
                if tensor.is_leaf and tensor.grad is not None
            }
            if versions:
                is_due = self.sampler.is_next_due(optimizer)
                gauges = self.sampler.gauges(optimizer) if is_due else None
                latest = self.ledger.latest
                for gauge in gauges.values() if gauges and latest and latest.loss.is_scaled else ():
                    gauge.forget_gradient()  # it may be unscaled only inside the call
                signs = _signs(optimizer, versions)
                self._ready.append(_Ready(optimizer, versions, gauges, signs))

    def called(self, optimizer: torch.optim.Optimizer) -> None:
        """The compiler has left torch's wrapper around this step to run as it is."""
        self._called.add(id(optimizer))

    def catch_up(self) -> None:
        """Before each backward inside it. A forward may write to a few weights, but not to all."""
        ready, called, self._ready, self._called = self._ready, self._called, [], set()
        for each in ready:
            is_written = all(tensor._version != old for tensor, old in each.versions.values())
            is_written |= each.signs != _signs(each.optimizer, each.versions)
            if self.entry and self._site and (is_written or id(each.optimizer) in called):
                self._in_vain[self._site] = -_LONGEST_ACCUMULATION
                self.ledger.compiled_step(each.optimizer, frozenset(each.versions), self.entry)
                self.sampler.taken(each.optimizer, self.entry, each.gauges)

    def finish(self) -> None:
        try:
            self.catch_up()
        finally:
            self.entry = None


def _signs(
    optimizer: torch.optim.Optimizer, versions: dict[Parameter, tuple[Tensor, int]]
) -> list[object]:
    """A fused step moves no weight's version, but it does change its own state, and the bytes."""
    if not any(group.get("fused") for group in optimizer.param_groups):
        return []
    tensor = min((tensor for tensor, _ in versions.values()), key=Tensor.numel)
    state = optimizer.state.get(tensor, {}).values()
    return [
        fingerprint(tensor) if tensor.is_cpu else None,
        *(each._version for each in state if isinstance(each, Tensor)),
    ]
