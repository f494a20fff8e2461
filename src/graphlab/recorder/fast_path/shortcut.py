"""The commonest calls of a loop, each dealt with in one function.

Between two kernels the processor's caches go cold, so every further function costs microseconds.
Whatever is in doubt here takes the long way, through `Operations.after`.
"""

from __future__ import annotations

from dataclasses import dataclass
from threading import get_ident
from types import FrameType
from typing import Any

from torch import Tensor

from graphlab.recorder.cuts.constants import MAKERS
from graphlab.recorder.cuts.trails import SUMS, Cuts
from graphlab.recorder.fast_path.notes import Note
from graphlab.recorder.fast_path.policy import MAX_NOTES, FastPath
from graphlab.recorder.observe.training.births import STEEP, WATCHED
from graphlab.recorder.observe.training.broadcasts import ON_SQUARES
from graphlab.recorder.observe.training.unused_graphs import UnusedGraphs
from graphlab.recorder.observe.training.values import ORDINARY, is_surely_finite
from graphlab.recorder.source.names import Names
from graphlab.recorder.source.sites import Sites
from graphlab.recorder.state.storages import tick
from graphlab.recorder.torch_internals.autograd import (
    GRADIENT_TOOLS,
    dispatch_mode_count,
    has_storage,
    in_transform,
    next_sequence,
    tensor_ref,
    top_saved_hooks,
)

_FOLLOWED = WATCHED | MAKERS | {"data"}  # even where no input has a graph or a trail
_SHORT = 64  # items of a list


@dataclass
class Shortcut:
    sites: Sites
    names: Names
    cuts: Cuts
    fast_path: FastPath
    unused_graphs: UnusedGraphs

    def take(
        self, action: str, values: tuple[Any, ...], result: Any, low: int, frame: FrameType
    ) -> bool:
        """After a call that wrote nothing. False, with nothing done, if it needs a closer look."""
        high, trails = next_sequence(), self.cuts.by_tensor.entries
        if high == low and frame.f_globals.get("__name__") in GRADIENT_TOOLS:
            return True
        if type(result) is not Tensor or in_transform():
            return False
        tensors = []
        for value in values:
            if isinstance(value, Tensor):
                tensors.append(value)
            elif isinstance(value, (list, tuple)):
                if len(value) > _SHORT:
                    return False
                for item in value:
                    if isinstance(item, Tensor):
                        tensors.append(item)
                    elif isinstance(item, (list, tuple)):
                        return False

        if high == low:
            constants = self.cuts.constants.entries
            for tensor in tensors:
                if tensor.requires_grad or id(tensor) in trails or id(tensor) in constants:
                    return False
            if not self.fast_path.admission.is_settled and action in ON_SQUARES:
                shape = [] if result.is_nested else [*result.shape]
                if len(shape) == 2 and shape[0] == shape[1]:
                    return False  # a column may have met a row
            return action not in _FOLLOWED

        path = self.fast_path
        admission, results, notes = path.admission, path.results, path.backlog.notes
        if not (path.is_noting and result.requires_grad) or len(notes) >= MAX_NOTES:
            return False
        if high >= self.unused_graphs.look_at:
            return False
        if admission.thread not in (thread := get_ident(), None) or top_saved_hooks(False):
            return False
        carried = []
        for tensor in tensors:
            if tensor.is_leaf:
                # NumPy or another process can write, unseen, to memory that cannot be resized.
                is_plain = type(tensor) in ORDINARY and has_storage(tensor)
                if not (is_plain and tensor.untyped_storage().resizable()):
                    return False
            elif id(tensor) not in results:
                return False
            if (entry := trails.get(id(tensor))) is not None and entry() is tensor:
                carried.append(entry.value)
        if action in WATCHED and (
            action in STEEP or dispatch_mode_count() or not is_surely_finite(result)
        ):
            return False
        site, call = self.sites.here(frame)
        module = None
        if call is not None:
            called = call.f_locals["self"]
            entry = self.names.modules.entries.get(id(called))
            if entry is None or entry() is not called:
                return False
            module = entry.value
        if not admission.familiar.get((site, action)):
            return False
        if carried and action in SUMS:
            self.cuts.sums.add(site)
        fields = low, high, tick(), site, module, action, (tensor_ref(result),), carried
        notes.append(tuple.__new__(Note, fields))
        results.add(id(result))
        admission.thread = thread
        path.calls += 1
        return True
