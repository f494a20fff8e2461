"""Reading what a node saved."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from graphlab.recorder.interrupts import pass_on
from graphlab.recorder.state import formulas
from graphlab.recorder.state.storages import (
    Watch,
    Watches,
    memory_behind,
    memory_of,
    name_part,
    tick,
)
from graphlab.recorder.state.tensors import base_of, label, shape_of, version_of
from graphlab.recorder.torch_internals import autograd
from graphlab.recorder.torch_internals.autograd import AutogradNode, Packed
from graphlab.trace.graph import Change, Node, Saved, Write
from graphlab.trace.messages import Staleness, kind_of, staleness
from graphlab.trace.places import UNOBSERVED, Place

HIDDEN = "hidden"  # the slot of a tensor that a node may hold without showing it
_RECOMPUTED_FROM = "parameter"
_WRAPPER = "CopySlices"  # an in-place operation on a view, which hides that operation's node
_OPAQUE = (_WRAPPER, "CppFunction")


class SaveReader:
    def __init__(self, watches: Watches) -> None:
        self._watches = watches
        self._slots: dict[type, tuple[tuple[str, str], ...]] = {}

    def _slots_of(self, fn: AutogradNode) -> tuple[tuple[str, str], ...]:
        slots = self._slots.get(type(fn))
        if slots is None:
            slots = autograd.saved_slots(type(fn))
            if not autograd.is_custom(fn):  # those types come and go
                self._slots[type(fn)] = slots
        return slots

    def read(
        self, fn: AutogradNode, node: Node, intact: bool, packed: bool, outputs: Iterable[Tensor]
    ) -> list[Watch]:
        """Fill in `node.saved`, and watch each tensor. Unless `intact`, check each one first."""
        before, node.saved = node.saved, ()  # as an earlier recording saw them
        if node.kind in _OPAQUE:
            fn = autograd.unwrapped(fn)
            node.opaque = type(fn).__name__ in _OPAQUE
        watches: list[Watch] = []
        for slot, raw_name in self._slots_of(fn):
            stale = None
            if not intact and (error := autograd.unpack_error(fn, slot, raw_name)):
                stale = staleness(error)
                if kind_of(error) == "graph-freed":
                    node.freed = node.freed or UNOBSERVED
                if stale is None or not autograd.SHOWS_RAW_SAVED:
                    node.saved += (_unreadable(fn, slot, stale, outputs, before),)
                    continue
            contents = autograd.peek(fn, slot, raw_name, packed)
            if contents is None:
                continue
            items = enumerate(contents) if type(contents) is tuple else ((None, contents),)
            for index, item in items:
                if item is None:
                    continue
                name = slot if index is None else f"{slot}[{index}]"
                watch = self._watch(node, name, item, outputs)
                if watch is None:
                    continue
                if not formulas.ignores(fn, slot):
                    watch.attribute = (slot, raw_name, index)
                watches.append(watch)
                if stale and (watch.saved.shape, watch.saved.version) == stale[:2]:
                    mark_stale(watch, stale)
                else:
                    self._watches.add(watch)
        return watches

    def are_freed(self, fn: AutogradNode) -> bool:
        fn = autograd.unwrapped(fn)
        errors = (autograd.unpack_error(fn, *slot) for slot in self._slots_of(fn))
        return any(error and kind_of(error) == "graph-freed" for error in errors)

    def presume(self, node: Node, tensor: Tensor, version: int | None) -> Watch:
        """Watch a tensor that `node` may hold. It counts only if torch's error describes it."""
        memory = memory_of(tensor)
        buffer = memory.buffer if memory else None
        saved = Saved(HIDDEN, buffer, shape_of(tensor), label(tensor.dtype), version)
        watch = Watch(node, saved, base_of(tensor), memory)
        current = version_of(tensor)
        if version is not None and current is not None and current != version:
            mark_stale(watch, Staleness(shape_of(tensor), current, version))
        else:
            self._watches.add(watch)
        return watch

    def expect_reread(self, node: Node, weight: Tensor, checkpoint: Place | None) -> Watch:
        """Watch a weight that the recomputation behind `node` will read, with no version check."""
        watch = self._watch(node, _RECOMPUTED_FROM, Packed(weight), ())
        assert watch is not None
        watch.attribute, watch.saved.origin = (_RECOMPUTED_FROM, "", None), checkpoint
        self._watches.add(watch)
        return watch

    def _watch(self, node: Node, slot: str, item: Any, outputs: Iterable[Tensor]) -> Watch | None:
        packed = type(item) is Packed
        tensor = item.tensor if packed else item
        if tensor is None:
            node.saved += (Saved(slot, None, None, None, None, packed=True),)
            return None
        memory = memory_of(tensor)
        saved = Saved(
            slot,
            memory.buffer if memory else None,
            shape_of(tensor),
            label(tensor.dtype),
            version_of(tensor),
            tensor._base is not None,
        )
        saved.packed = packed
        node.saved += (saved,)
        if not autograd.SHOWS_RAW_SAVED and slot.startswith(("result", "output", "tensors")):
            # Unpacking an output makes a new tensor, which would die at once.
            twins = (each for each in outputs if each.shape == tensor.shape)
            tensor = next((each for each in twins if memory_of(each) is memory), tensor)
        return Watch(node, saved, tensor, memory)


def mark_stale(watch: Watch, stale: Staleness) -> None:
    """Record a change that was found after the fact, with its write if that was observed."""
    memory, tensor = watch.memory, watch.ref()
    if tensor is not None:  # `flatten_parameters` moves weights where no mode sees it
        memory = memory_of(tensor) or memory
    write = memory.write_from(stale.expected, stale.version, tensor) if memory else None
    watch.saved.version = stale.expected
    watch.saved.change = _change(write, stale)
    if memory and tensor is not None:
        name_part(watch.saved, tensor, memory)


def _change(write: Write | None, stale: Staleness) -> Change:
    return Change(write.time, write, write.after) if write else Change(tick(), None, stale.version)


def reread(fn: AutogradNode, watch: Watch) -> Tensor | None:
    """The watched tensor as its node holds it now."""
    tensor = watch.ref()
    if tensor is not None or watch.attribute is None:
        return tensor
    slot, raw_name, index = watch.attribute
    try:
        contents = autograd.peek(autograd.unwrapped(fn), slot, raw_name, watch.saved.packed)
    except RuntimeError as error:
        pass_on(error)
        return None
    item = contents[index] if type(contents) is tuple and index is not None else contents
    return item if isinstance(item, Tensor) else None


def recheck(fn: AutogradNode, watch: Watch) -> None:
    """Bring `watch` up to date with its tensor's version counter."""
    saved = watch.saved
    if saved.packed or saved.version is None:
        return
    if saved.change and not saved.change.silent:
        if (tensor := watch.ref()) is not None and version_of(tensor) == saved.version:
            saved.change = None  # the counter was put back, as sharded training does
        return
    tensor = reread(fn, watch)
    if tensor is not None:
        version = version_of(tensor)
    elif watch.attribute is not None:
        stale = staleness(autograd.unpack_error(autograd.unwrapped(fn), *watch.attribute[:2]) or "")
        version = stale.version if stale and stale.shape == saved.shape else None
    else:
        return
    if version is not None and version != saved.version:
        mark_stale(watch, Staleness(saved.shape or (), version, saved.version))


def _unreadable(
    fn: AutogradNode,
    slot: str,
    stale: Staleness | None,
    at_hand: Iterable[Tensor],
    before: tuple[Saved, ...],
) -> Saved:
    """A freed tensor, or a stale one on a torch that shows only its error."""
    if stale is None:
        return Saved(slot, None, None, None, None)
    saved = Saved(slot, None, stale.shape, None, stale.expected)
    known = next((each.buffer for each in before if each.slot == slot), None)
    fitting = [each for each in at_hand if (shape_of(each), version_of(each)) == stale[:2]]
    memory = memory_behind(known) if known else None
    if memory is None and (tensors := _matching_input(fn, stale) or fitting):
        memory = memory_of(tensors[0])
    write = memory.write_from(stale.expected, stale.version) if memory else None
    saved.buffer = memory.buffer if memory else None
    saved.change = _change(write, stale)
    return saved


def _matching_input(fn: AutogradNode, stale: Staleness) -> list[Tensor]:
    """The leaf that feeds `fn`, directly or transposed, if it alone fits the error."""
    leaves = []
    for parent, _ in fn.next_functions:
        shape = stale.shape
        if type(parent).__name__ == "TBackward0":
            parent, shape = parent.next_functions[0][0], shape[::-1]
        if type(parent) is autograd.AccumulateGrad:
            leaf = parent.variable
            if (shape_of(leaf), version_of(leaf)) == (shape, stale.version):
                leaves.append(leaf)
    return leaves if len(leaves) == 1 else []
