"""Putting back the state that compiled types keep beside their memory and their attributes."""

from __future__ import annotations

import io
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphlab.notebook.fixing.state.kinds import Kind, is_stream
from graphlab.recorder.torch_internals import autograd, modules

Undo = Callable[[], object]
_MISSING = object()


class CannotKeep(Exception):
    """It says what the object is."""


def keep(value: Any, kind: Kind) -> Iterator[Undo]:
    for name in kind.lineage.intersection(_KEEPERS):
        yield from _KEEPERS[name](value)


def keep_attribute(owner: Any, name: str) -> Undo:
    """For a library's module or class, whose other attributes change as it loads and warms up."""
    kept = vars(owner).get(name, _MISSING)

    def restore() -> None:
        if vars(owner).get(name, _MISSING) is not kept:
            delattr(owner, name) if kept is _MISSING else setattr(owner, name, kept)

    return restore


def _tensor(tensor: Tensor) -> Iterator[Undo]:
    if tensor.is_inference():
        return
    data, requires_grad, is_leaf = tensor.data, tensor.requires_grad, tensor.is_leaf
    grad = tensor.grad if is_leaf or tensor.retains_grad else None
    if tensor.layout != torch.strided and not tensor.is_meta:
        yield partial(data.copy_, data.clone())

    def restore() -> None:
        if is_leaf and tensor._base is None:
            tensor.detach_()
        if not data.is_nested and data.layout in (torch.strided, torch.sparse_coo):
            tensor.data = data
        if is_leaf and tensor.is_leaf:
            tensor.requires_grad_(requires_grad)
        if tensor.is_leaf or tensor.retains_grad:
            tensor.grad = grad

    yield restore
    yield autograd.keep_version_and_hooks(tensor)


def _array(array: Any) -> Iterator[Undo]:
    shape, dtype, is_writable = array.shape, array.dtype, array.flags.writeable

    def restore() -> None:
        for name, kept in (("dtype", dtype), ("shape", shape)):
            if getattr(array, name) != kept:
                setattr(array, name, kept)
        if array.flags.writeable != is_writable:
            array.flags.writeable = is_writable

    yield restore


def _sequence(value: Any) -> Iterator[Undo]:
    yield partial(value.__setitem__, slice(None), value[:])


def _text_or_bytes(buffer: Any) -> Iterator[Undo]:
    if buffer.closed:
        return
    base: Any = io.BytesIO if isinstance(buffer, io.BytesIO) else io.StringIO
    state, position = (*base.__getstate__(buffer)[:-1], None), base.tell(buffer)

    def restore() -> None:
        if base.getvalue(buffer) != state[0]:
            base.__setstate__(buffer, state)
        base.seek(buffer, position)

    yield restore


def _file(file: Any) -> Iterator[Undo]:
    """Only a reader's place. What is written to a real file is the confinement's affair."""
    if file.closed:
        return
    if file.writable() and not is_stream(file):
        raise CannotKeep("a file that buffers what is written to another object")
    if file.readable() and file.seekable():
        try:
            yield partial(file.seek, file.tell())
        except OSError:
            raise CannotKeep("a text file that is being read line by line") from None


def _mapped(mapped: Any) -> Iterator[Undo]:
    if not mapped.closed:
        yield partial(mapped.seek, mapped.tell())


def _queue(queue: Any) -> Iterator[Undo]:
    def take() -> list[object]:
        return [SimpleQueue.get_nowait(queue) for _ in range(SimpleQueue.qsize(queue))]

    def restore() -> None:
        take()
        for item in items:
            SimpleQueue.put(queue, item)

    items = take()
    restore()
    yield restore


def _lock(lock: Any) -> Iterator[Undo]:
    was_held = lock.locked()

    def restore() -> None:
        # A library's thread may hold it for a moment, and a replay that was cut short for good.
        if not was_held and lock.locked():
            lock.acquire(timeout=1)
            lock.release()
        elif was_held:
            lock.acquire(blocking=False)

    yield restore


def _seeds(seeds: Any) -> Iterator[Undo]:
    spawned = seeds.n_children_spawned
    restart = partial(
        seeds.__init__, seeds.entropy, spawn_key=seeds.spawn_key, pool_size=seeds.pool_size
    )
    yield lambda: seeds.n_children_spawned == spawned or restart(n_children_spawned=spawned)


def _random(generator: Any) -> Iterator[Undo]:
    if not isinstance(generator, random.SystemRandom):
        yield partial(random.Random.setstate, generator, random.Random.getstate(generator))


def _generator(generator: Any) -> Iterator[Undo]:
    legacy = {"legacy": False} if isinstance(generator, np.random.RandomState) else {}
    yield partial(generator.set_state, generator.get_state(**legacy))


def _bits(bits: Any) -> Iterator[Undo]:
    yield partial(setattr, bits, "state", bits.state)


def _scripted(module: Any) -> Iterator[Undo]:
    for name, value in modules.scripted_attributes(module).items():
        if not isinstance(value, torch.ScriptModule):
            yield partial(module.setattr, name, value)


def _hdf5(item: Any) -> Iterator[Undo]:
    with suppress(ValueError, RuntimeError):  # It has been closed.
        if item and item.file.mode != "r":
            raise CannotKeep("an HDF5 file that is open for writing")
    yield from ()


_KEEPERS: dict[str, Callable[[Any], Iterator[Undo]]] = {
    "torch.Tensor": _tensor,
    "torch._C.Generator": _generator,
    "torch.ScriptModule": _scripted,
    "numpy.ndarray": _array,
    "numpy.random.mtrand.RandomState": _generator,
    "numpy.random.bit_generator.BitGenerator": _bits,
    "numpy.random.bit_generator.SeedSequence": _seeds,
    "random.Random": _random,
    "builtins.bytearray": _sequence,
    "array.array": _sequence,
    "mmap.mmap": _mapped,
    "_io.BytesIO": _text_or_bytes,
    "_io.StringIO": _text_or_bytes,
    **{f"_io.{name}": _file for name in ("FileIO", "TextIOWrapper")},
    **{f"_io.Buffered{name}": _file for name in ("Reader", "Writer", "Random")},
    "_queue.SimpleQueue": _queue,
    "_thread.lock": _lock,
    "h5py._hl.base.HLObject": _hdf5,
}
