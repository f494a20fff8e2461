"""Finding where a NaN or an infinity came from, once it has reached a loss or a gradient."""

from __future__ import annotations

import linecache
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from graphlab.recorder.fast_path.policy import FastPath
from graphlab.recorder.observe.training.births import Births, Probe
from graphlab.recorder.observe.training.live_graph import behind, kind_of, parents_of, saved_by
from graphlab.recorder.observe.training.parameters import Registry
from graphlab.recorder.observe.training.paths import roots_of
from graphlab.recorder.observe.training.values import extremes_of, has_nan, is_finite, is_readable
from graphlab.recorder.source import frames
from graphlab.recorder.source.names import Names
from graphlab.recorder.state.nodes import Graph
from graphlab.recorder.state.storages import memory_of
from graphlab.recorder.torch_internals import autograd
from graphlab.recorder.torch_internals.autograd import AutogradNode, sequence_of
from graphlab.trace.light_events import Birth

# These leave values out, so a NaN before one of them may have gone no further.
_MASKS = ("Where", "Masked", "NanToNum", "Nansum", "Index", "Gather", "Clamp", "CopySlices")


@dataclass
class PostMortem:
    names: Names
    graph: Graph
    fast_path: FastPath
    registry: Registry
    births: Births

    def of_loss(self, outputs: Sequence[Tensor], since: int) -> Birth | None:
        """Of the signs in the loss's graph, the earliest that nothing can have masked."""
        self.fast_path.catch_up()
        roots = roots_of(outputs)
        nodes = behind(roots)
        unmasked = {*map(sequence_of, behind(roots, lambda n: kind_of(n).startswith(_MASKS)))}
        present = {*map(sequence_of, nodes)}
        signs: list[tuple[bool, bool, int, Birth]] = []
        for probe in self._probes(in_forward=True, is_birth=True):
            if not present.isdisjoint(probe.nodes):
                is_masked = unmasked.isdisjoint(probe.nodes)
                signs.append(
                    (self.births.is_harmless(probe), is_masked, probe.nodes[0], _told(probe))
                )
        traces = sorted(self._saved_traces(nodes), key=lambda trace: trace[0])
        for sequence, birth in traces:
            # An infinity in a mask or a table of transitions is often meant.
            if birth.how != "seen" and has_nan(birth.value):
                signs.append((False, sequence not in unmasked, sequence - 1, birth))
        best = min(signs, key=lambda sign: sign[:3])[3] if signs else None
        if best is None or best.how == "data":
            best = self._born_outside_graphs(since) or best
        if best is None and traces:
            with_nan = (birth for _, birth in traces if has_nan(birth.value))
            # An infinity that was meant, as in a mask, did harm at the last call that met it.
            carriers = [
                _told(p) for p in self._probes(True, False) if not present.isdisjoint(p.nodes)
            ]
            best = next(with_nan, max([traces[-1][1], *carriers], key=lambda birth: birth.time))
        best = best or next(map(_told, self._probes(True, False, since)), None)
        return self._with_variable(best)

    def of_gradients(self, since: int, until: int) -> Birth | None:
        """The loss was finite. So it was born in the backward, or in a branch that was masked."""
        born = self._probes(False, True, since, until)
        masked = [probe for probe in self._probes(True, True, since, until) if probe.nodes]
        carriers = [probe for probe in self._probes(True, False, since, until) if probe.nodes]
        # A NaN that a node saved is no birth of its backward's.
        born = [p for p in born if not any(has_nan(each.extremes) for each in p.saved or ())]
        if probes := sorted(born + masked, key=self.births.is_harmless):
            return _told(probes[0])
        if carriers:
            return self._born_outside_graphs(since) or self._with_variable(_told(carriers[0]))
        return None

    def may_be_scaled(self, outputs: Sequence[Tensor]) -> bool:
        """`GradScaler.scale` multiplies the loss by a constant."""
        return any(
            kind_of(root) == "Mul" and None in parents_of(root) for root in roots_of(outputs)
        )

    def _probes(
        self, in_forward: bool, is_birth: bool, since: int = 0, until: float = float("inf")
    ) -> list[Probe]:
        probes = [
            probe
            for (_, *sort), probe in self.births.latest.items()
            if sort == [in_forward, is_birth] and since < probe.time < until
        ]
        return sorted(probes, key=lambda probe: probe.time)

    def _born_outside_graphs(self, since: int) -> Birth | None:
        """In data, which no graph links to the loss: in this round, or in a tensor still in use."""
        for probe in reversed(self._probes(True, True)):
            is_recent = probe.time > since or (probe.result and probe.result() is not None)
            if not probe.nodes and is_recent and not self.births.is_harmless(probe):
                return _told(probe)
        return None

    def _saved_traces(self, nodes: list[AutogradNode]) -> Iterator[tuple[int, Birth]]:
        """Each tensor that is not finite among the weights and what the nodes saved."""
        held: list[tuple[AutogradNode, str, Tensor]] = []
        for node in nodes:
            if type(node) is not autograd.AccumulateGrad:
                leaves = [
                    each for each in parents_of(node) if type(each) is autograd.AccumulateGrad
                ]
                tensors = (*(("leaf", each.variable) for each in leaves), *saved_by(node))
                held += [(node, slot, each) for slot, each in tensors if is_readable(each)]
        for (node, slot, tensor), value in zip(
            held, extremes_of([tensor for _, _, tensor in held]), strict=True
        ):
            if is_finite(value):
                continue
            record, memory = self.graph.capture(node), memory_of(tensor)
            birth = Birth(record.time, record.place, kind_of(node).lower(), "seen", value)
            if slot == "leaf" and isinstance(tensor, torch.nn.Parameter):
                birth.how = "weight"
                birth.parameter = self.registry.parameter(self.graph.leaves.of(tensor))
            elif slot == "leaf" or not (tensor.requires_grad or _is_own(node, slot)):
                birth.how, birth.name = "data", memory.buffer.name if memory else None
            yield (-1 if birth.parameter else sequence_of(node)), birth

    def _with_variable(self, birth: Birth | None) -> Birth | None:
        """Name the data that brought a NaN, if the program has such a variable."""
        if birth is None or birth.name or birth.how not in ("data", "seen"):
            return birth
        found = self.names.search(frames.outwards(sys._getframe()))
        data = [item for item in found if is_readable(item.value) and not item.value.requires_grad]
        # A notebook also holds the variables of other cells, which took no part in this.
        files = {line.file for line in birth.place.chain} if birth.place else ()
        if words := set(re.findall(r"\w+", "".join("".join(linecache.getlines(f)) for f in files))):
            data = [item for item in data if re.split(r"\W", item.name)[0] in words]
        for item, value in zip(data, extremes_of([item.value for item in data]), strict=True):
            if has_nan(value) and item.name:
                birth.name = item.name
                break
        return birth


def _is_own(node: AutogradNode, slot: str) -> bool:
    """Whether a saved tensor may be one that the node computed, rather than an input."""
    return autograd.is_custom(node) or slot.startswith(("result", "output", "total", "logsumexp"))


def _told(probe: Probe) -> Birth:
    how = "seen" if not probe.is_birth() else "forward" if probe.saved is None else "backward"
    value = next(each.extremes for each in probe.made if not is_finite(each.extremes))
    inputs = tuple(each.extremes for each in (probe.inputs if probe.saved is None else probe.saved))
    return Birth(probe.time, probe.site.place, probe.action, how, value, inputs)
