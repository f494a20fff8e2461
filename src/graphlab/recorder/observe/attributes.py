"""Calls that change a tensor's standing rather than its values."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import FrameType

from torch import Tensor

from graphlab.recorder.cuts import cutting
from graphlab.recorder.intercept.sorting import Arguments, Keywords
from graphlab.recorder.observe import writes
from graphlab.recorder.scene import Scene
from graphlab.recorder.source.names import name_memory
from graphlab.recorder.state.storages import Memory, memory_of, tick
from graphlab.recorder.torch_internals import autograd
from graphlab.trace.events import Op
from graphlab.trace.graph import Write
from graphlab.trace.places import Moment


def before(
    scene: Scene, action: str, args: Arguments, kwargs: Keywords, frame: FrameType
) -> Callable[[], None] | None:
    """Observe what must be seen first, and return what is left to do if the call succeeds."""
    tensor = args[0]
    if autograd.in_transform() or not isinstance(tensor, Tensor):
        return None
    if action == "grad =":
        if args[1] is not None and (leaf := scene.leaves.known(tensor)):
            leaf.feeds = (Moment(tick(), scene.sites.here(frame)[0].place, None),)
    elif action == "data =":
        if isinstance(args[1], Tensor):
            cutting.follow(scene, "data", args[1:], [args[1]], [tensor], frame)
        if memory := memory_of(tensor):
            writes.announce(scene, tensor)
            return partial(_rebound, scene, tensor, memory, frame)
    elif action in ("numpy", "__array__", "__dlpack__"):
        if memory := memory_of(tensor):
            memory.exposed |= tensor.is_cpu
            writes.announce(scene, tensor)
        cutting.escape(scene, action, tensor, frame)
    else:
        wanted = action != "detach_" and (*args[1:], *kwargs.values(), True)[0]
        if tensor.requires_grad and not wanted:
            how = "detach" if action == "detach_" else "frozen"
            trail = cutting.start(scene, action, how, [tensor], frame)
            return partial(scene.cuts.mark, tensor, (trail,))
        if wanted and any(trail.cut.how == "frozen" for trail in scene.cuts.trails([tensor])):
            scene.cuts.by_tensor.discard(tensor)
    return None


def _rebound(scene: Scene, tensor: Tensor, old: Memory, frame: FrameType) -> None:
    """After `tensor.data = other`."""
    new = memory_of(tensor)
    if leaf := scene.leaves.known(tensor):
        leaf.describe(tensor)
    if new is None:
        return
    if old.watches:
        site, module = scene.locate(frame)
        write = Write(tick(), site.place, "data =", old.buffer, None, None, "data")
        scene.watches.after_write(old, write)
        writes.name_write(scene, tensor, write, site, frame)
        scene.emit(Op(write.time, site.place, write.action, module, writes=(write,)), None)
    if new is not old:
        scene.watches.move(tensor, old, new)
        if old.buffer.role and (name := (leaf and leaf.node.name) or old.buffer.name):
            name_memory(tensor, name, old.buffer.role)
