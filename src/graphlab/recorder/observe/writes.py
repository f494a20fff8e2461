"""Observing a write to a tensor, and what it did to the tensors that nodes have saved."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from types import FrameType

from torch import Tensor

from graphlab.recorder.call import Call, Target
from graphlab.recorder.cuts.trails import Cuts
from graphlab.recorder.source.names import Names
from graphlab.recorder.source.sites import Site
from graphlab.recorder.state.leaves import Leaves
from graphlab.recorder.state.running import RunningBackward
from graphlab.recorder.state.storages import Memory, Watches, counter_of, memory_of
from graphlab.recorder.state.tensors import base_of, version_of
from graphlab.trace.events import Op
from graphlab.trace.graph import Write
from graphlab.trace.places import Moment

_ZEROING = {"zero_", "_foreach_zero_", "zeros_"}
_SCALING = {"fill_", "mul_", "__imul__", "_foreach_mul_"}


@dataclass
class Writes:
    names: Names
    leaves: Leaves
    watches: Watches
    cuts: Cuts
    running: Sequence[RunningBackward]

    def prepare(self, tensor: Tensor) -> Target:
        """Get ready for a write that may leave the version counter alone."""
        self.prepare_memory(memory_of(tensor))
        return tensor, version_of(tensor)

    def prepare_memory(self, memory: Memory | None) -> None:
        if memory is not None and memory.watches:
            self.watches.before_write(memory)
            for backward in self.running:
                backward.guard_reads()

    def record_call(self, call: Call, op: Op, stepped: Container[int]) -> tuple[Write, ...]:
        """Record what `call` wrote. `stepped` has the ids of a running optimizer's parameters."""
        args = call.args
        is_zero = len(args) == 2 and type(args[1]) in (int, float) and args[1] == 0
        zeroes = call.action in _ZEROING or (call.action in _SCALING and is_zero)
        made: tuple[Write, ...] = ()
        for target in call.targets:
            via = "optimizer" if id(base_of(target[0])) in stepped else call.via or "tensor"
            made += self.record([target], op, via, call.site, call.frame)
            if via == "collective":
                self.leaves.most_exchanged = max(self.leaves.most_exchanged, target[0].numel())
            if zeroes and (memory := memory_of(target[0])):
                self.leaves.zeroed_at = memory.zeroed_at = op.time
        for write in made:
            write.module = call.module
        return made

    def record(
        self, targets: Iterable[Target], moment: Moment, via: str, site: Site, frame: FrameType
    ) -> tuple[Write, ...]:
        """Record writes that have just happened."""
        made = []
        for tensor, before in targets:
            if (memory := memory_of(tensor)) is None:
                continue
            versions = before, version_of(tensor)
            write = Write(moment.time, moment.place, moment.action, memory.buffer, *versions, via)
            if self.cuts.aliases.entries and self.cuts.aliases.get(base_of(tensor)):
                write.before, write.after, write.via = None, None, "data"
            elif via == "tensor" and tensor._base is not None:
                write.via = "view"
            is_whole = tensor._base is None and type(tensor) is Tensor
            if self.watches.after_write(memory, write, -1 if is_whole else counter_of(tensor)):
                self.name(tensor, write, site, frame)
            made.append(write)
        return tuple(made)

    def name(self, tensor: Tensor, write: Write, site: Site, frame: FrameType) -> None:
        """Name what a write hit: by the time that backward fails, the variables may be gone."""
        if write.buffer.role is None:
            found = self.names.search_from(frame, site)
            write.name = next((item.name for item in found if item.value is tensor), None)


def unexplained(candidates: Iterable[Target]) -> list[Target]:
    """Those whose counter has moved further than the observed writes took it, one a storage."""
    targets = {}
    for tensor, before in candidates:
        now = version_of(tensor)
        if now is None or before is None or now == before or not (memory := memory_of(tensor)):
            continue
        write = memory.latest_counted()
        latest = (write.after if write else None) or 0
        if latest != now:
            targets[memory] = tensor, latest if before < latest < now else before
    return list(targets.values())
