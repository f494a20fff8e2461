"""Observing one write to a tensor."""

from __future__ import annotations

from collections.abc import Iterable
from types import FrameType

from torch import Tensor

from graphlab.recorder.scene import Scene
from graphlab.recorder.source.sites import Site
from graphlab.recorder.state.storages import memory_of
from graphlab.recorder.state.tensors import base_of, version_of
from graphlab.trace.graph import Write
from graphlab.trace.places import Moment

Target = tuple[Tensor, int | None]  # with its version before the write


def announce(scene: Scene, tensor: Tensor) -> Target:
    """Get ready for a write that may leave the version counter alone."""
    memory = memory_of(tensor)
    if memory is not None and memory.watches:
        scene.watches.before_write(memory)
        scene.fingerprints_taken()
    return tensor, version_of(tensor)


def settle(
    scene: Scene, target: Target, moment: Moment, via: str, site: Site, frame: FrameType
) -> Write | None:
    """Record a write that has just happened, and what it did to saved tensors."""
    tensor, before = target
    memory = memory_of(tensor)
    if memory is None:
        return None
    after = version_of(tensor)
    if scene.cuts.aliases.entries and scene.cuts.aliases.get(base_of(tensor)):
        before = after = None
        via = "data"
    elif via == "tensor" and tensor._base is not None:
        via = "view"
    write = Write(moment.time, moment.place, moment.action, memory.buffer, before, after, via)
    if scene.watches.after_write(memory, write):
        name_write(scene, tensor, write, site, frame)
    return write


def unexplained(candidates: Iterable[Target]) -> list[Target]:
    """Those whose counter has moved further than the observed writes took it, one a storage."""
    targets = {}
    for tensor, before in candidates:
        now = version_of(tensor)
        if now is None or before is None or now == before or not (memory := memory_of(tensor)):
            continue
        latest = (memory.writes[-1].after if memory.writes else None) or 0
        if latest != now:
            targets[memory] = tensor, latest if before < latest < now else before
    return list(targets.values())


def settle_all(
    scene: Scene, targets: list[Target], moment: Moment, site: Site, frame: FrameType
) -> tuple[Write, ...]:
    made = (settle(scene, target, moment, "tensor", site, frame) for target in targets)
    return tuple(filter(None, made))


def name_write(scene: Scene, tensor: Tensor, write: Write, site: Site, frame: FrameType) -> None:
    """Name what a write hit: by the time that backward fails, the variables may be gone."""
    if write.buffer.role is None:
        found = scene.names.search_from(frame, site)
        write.name = next((item.name for item in found if item.value is tensor), None)
