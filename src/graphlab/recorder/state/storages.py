"""Storages, the saved tensors that depend on them, and what writes do to those."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import count, islice
from operator import attrgetter

import torch
from torch import Tensor

from graphlab.recorder.interrupts import pass_on
from graphlab.recorder.state.byte_history import ByteHistory
from graphlab.recorder.state.fingerprint import Fingerprint, differ, fingerprint
from graphlab.recorder.state.tensors import base_of, label, shape_of, version_of
from graphlab.recorder.state.weak_table import WeakTable
from graphlab.recorder.torch_internals.autograd import tensor_ref
from graphlab.trace.graph import Buffer, Change, Node, Saved, Shape, Write, can_update

_WRITES_REMEMBERED = 16  # besides those that a graph which is only noted may need
_TIME = attrgetter("time")

# One clock and one table serve all recordings: a tensor may outlive the one that first saw it.
tick = count(1).__next__
_by_storage: WeakTable[Memory] = WeakTable()


class Memory:
    """What is known of one storage. It lives as long as the storage does."""

    __slots__ = (
        "buffer",
        "exposed",
        "last_update",
        "last_write",
        "parts",
        "split_at",
        "split_write",
        "watches",
        "writes",
        "zeroed_at",
    )

    def __init__(self, buffer: Buffer, exposed: bool) -> None:
        self.buffer = buffer
        self.exposed = exposed  # to writes that torch never sees, as through NumPy
        self.watches: dict[Watch, None] = {}  # the unspoiled saved tensors that live here
        # The latest that moved a version counter, each with `counter_of` its tensor.
        self.writes: dict[Write, int] | None = None
        self.last_write: Write | None = None
        self.last_update: Write | None = None  # the last of a kind that can update a weight
        self.parts: dict[range, tuple[str, Shape]] | None = None  # parameters packed into it
        self.split_at = 0  # when views that may not be written to were last made of it
        self.split_write: Write | None = None  # the first that was counted after that
        self.zeroed_at = 0

    def latest_counted(self) -> Write | None:
        return next(reversed(self.writes or {}), None)

    def add_earlier(self, write: Write, counter: int) -> None:
        """A step's write that was only noted, when nothing was watched. Others may follow it."""
        writes, latest = self.writes or {}, self.latest_counted()
        writes[write] = counter
        if latest and latest.time > write.time:
            writes = dict(sorted(writes.items(), key=lambda item: item[0].time))
        self.writes = writes
        self.last_write = max(write, self.last_write or write, key=_TIME)
        self.last_update = max(write, self.last_update or write, key=_TIME)
        if 0 < self.split_at < write.time:
            self.split_write = min(write, self.split_write or write, key=_TIME)

    def write_from(self, version: int, current: int, tensor: Tensor | None = None) -> Write | None:
        """The write that moved the counter off `version`, if all writes since were observed."""
        writes, counter = self.writes or {}, None if tensor is None else counter_of(tensor)
        own = [write for write, each in writes.items() if each == counter]
        for write in reversed(own or writes):
            if write.after != current or write.before is None:
                return None
            if write.before == version:
                return write
            current = write.before
        return None


def counter_of(tensor: Tensor) -> int:
    """Parameters that are packed into one storage, as for cuDNN, each have their own version."""
    base = tensor if tensor._base is None else tensor._base
    is_packed = type(base) is torch.nn.Parameter and base.layout is torch.strided
    return int(base.storage_offset()) if is_packed and not base.is_nested else -1


def memory_of(tensor: Tensor) -> Memory | None:
    try:
        storage = Tensor.untyped_storage(tensor)
    except RuntimeError as error:
        pass_on(error)
        return _memory_without_storage(tensor)
    memory = _by_storage.get(storage)
    if memory is None:
        device = label(tensor.device)
        buffer = Buffer(shape_of(base_of(tensor)), label(tensor.dtype), device, storage.nbytes())
        memory = Memory(buffer, device == "cpu" and not storage.resizable())
        _by_storage.put(storage, memory)
    return memory


def known_memory(storage: torch.UntypedStorage) -> Memory | None:
    return _by_storage.get(storage)


def memory_behind(buffer: Buffer) -> Memory | None:
    memories = (entry.value for entry in list(_by_storage.entries.values()))
    return next((memory for memory in memories if memory.buffer is buffer), None)


def _memory_without_storage(tensor: Tensor) -> Memory | None:
    """A sparse tensor stands for its own memory. A wrapper from torch.func has none."""
    if tensor.layout == torch.strided:
        return None
    memory = _by_storage.get(tensor)
    if memory is None:
        buffer = Buffer(shape_of(tensor), label(tensor.dtype), label(tensor.device), 0)
        _by_storage.put(tensor, memory := Memory(buffer, exposed=False))
    return memory


class Watch:
    """Follows one saved tensor, weakly, until it is released."""

    __slots__ = ("attribute", "history", "memory", "node", "ref", "saved")

    def __init__(self, node: Node, saved: Saved, tensor: Tensor, memory: Memory | None) -> None:
        self.node = node
        self.saved = saved
        self.ref = tensor_ref(tensor)
        self.memory = memory
        # Where the node keeps it. None if torch does not show it, or backward ignores its values.
        self.attribute: tuple[str, str, int | None] | None = None
        self.history: ByteHistory | None = None  # begun only once there is cause

    def suspect(self, write: Write | None) -> None:
        """Note the bytes after `write`; None stands for whatever went unobserved until now."""
        tensor, history = self.ref(), self.history
        if tensor is None or history is None:
            return
        if history.is_full:
            history.skip(write)
        elif (now := fingerprint(tensor)) is not None:
            history.add(write, now)
            if type(now) is int:  # to compare any other would be to wait for the device
                self.note_change(now, version_of(tensor))

    def note_change(self, now: Fingerprint | None, version: int | None) -> bool:
        """Set `saved.change` to how the bytes came to be `now`. False if they are as saved."""
        history = self.history
        if history is None or now is None:
            return False
        if not differ(history.original, now):
            history.reset()
            self.saved.change = None
            return False
        culprit = history.culprit(now)
        if self.saved.change is None or self.saved.change.write is not culprit:
            self.saved.change = Change(culprit.time if culprit else tick(), culprit, version, True)
        return True


class Watches:
    """All the saved tensors that one recording follows."""

    def __init__(self) -> None:
        self.fingerprinted: dict[Watch, None] = {}
        self.any_packed = False  # some were held by hooks, where torch checks no version
        # The time of the oldest call that is only noted, whose saved tensors have no watch yet.
        self.noted_since: Callable[[], int | None] = lambda: None
        self._memories: dict[Memory, None] = {}

    def add(self, watch: Watch) -> None:
        memory = watch.memory
        if memory is not None:
            memory.watches[watch] = None
            self._memories[memory] = None
            self.any_packed |= watch.saved.packed
            if memory.exposed:
                self.take_fingerprint(watch)

    def remove(self, watch: Watch) -> None:
        memory = watch.memory
        if memory is not None:
            memory.watches.pop(watch, None)
            if not memory.watches:
                self._memories.pop(memory, None)
        if watch.history is not None:
            self.fingerprinted.pop(watch, None)

    def clear(self) -> None:
        for memory in self._memories:
            memory.watches.clear()
        self._memories.clear()
        # A sparse tensor stands for its own memory, and could not be swapped while it is a key.
        for entry in list(_by_storage.entries.values()):
            if issubclass(type(key := entry()), Tensor):
                _by_storage.discard(key)
        self.fingerprinted.clear()

    def is_empty(self) -> bool:
        return not self._memories

    def newest(self, limit: int) -> list[Watch]:
        """One watch on each of the memories most recently saved."""
        return [next(iter(memory.watches)) for memory in islice(reversed(self._memories), limit)]

    def take_fingerprint(self, watch: Watch) -> None:
        tensor = watch.ref()
        if watch.history is None and watch.attribute is not None and tensor is not None:
            original = fingerprint(tensor)
            if original is None:
                watch.attribute = None  # emptied, say; whatever refills it is not what was saved
            else:
                watch.history = ByteHistory(original)
                self.fingerprinted[watch] = None

    def before_write(self, memory: Memory) -> None:
        """Prepare for a write that may leave the version counter alone."""
        for watch in memory.watches:
            if watch.history is None:
                self.take_fingerprint(watch)
            elif memory.exposed:
                watch.suspect(None)

    def after_write(self, memory: Memory, write: Write, counter: int = -1) -> bool:
        """Settle what `write` did to the tensors saved in `memory`. True if it may have hit one."""
        memory.last_write, counted = write, write.before != write.after
        if can_update(write.action, write.via == "out"):
            memory.last_update = write
        if counted:
            if memory.writes is None:
                memory.writes = {}
            memory.writes[write] = counter
            if len(memory.writes) % _WRITES_REMEMBERED == 0:
                self._forget_writes(memory.writes)
            if memory.split_at and memory.split_write is None:
                memory.split_write = write
        if not memory.watches:
            return False
        for watch in list(memory.watches):
            saved, tensor = watch.saved, watch.ref()
            version = version_of(tensor) if tensor is not None else write.after
            if saved.packed or version in (saved.version, None):
                watch.suspect(write)
                continue
            is_first = counted and (write.before, write.after) == (saved.version, version)
            if is_first or tensor is not None:
                saved.change = Change(write.time, write if is_first else None, version)
                self.remove(watch)
            if memory.parts and tensor is not None:
                name_part(saved, tensor, memory)
        return True

    def _forget_writes(self, writes: dict[Write, int]) -> None:
        """The fast path catches up before it holds too many events, which bounds those kept."""
        since = self.noted_since()
        for write in list(writes)[:-_WRITES_REMEMBERED]:
            if since is not None and write.time > since:
                break
            del writes[write]

    def move(self, tensor: Tensor, old: Memory, new: Memory) -> None:
        """Follow `tensor.data = other`, which takes along whatever saved `tensor` itself."""
        for watch in [watch for watch in old.watches if watch.ref() is tensor]:
            del old.watches[watch]
            watch.memory = new
            self.add(watch)
        if not old.watches:
            self._memories.pop(old, None)


def note_restricted_views(views: Iterable[Tensor]) -> None:
    """Torch refuses to follow a write to these, so remember which writes came after them."""
    for view in views:
        if view._base is not None and (memory := memory_of(view)):
            memory.split_at, memory.split_write = tick(), None
            return


def name_part(saved: Saved, tensor: Tensor, memory: Memory) -> None:
    """Name a saved tensor after the one of several parameters in a storage that it shows."""
    for extent, (name, shape) in (memory.parts or {}).items():
        if tensor.storage_offset() in extent:
            saved.name, saved.owner_shape = name, shape
