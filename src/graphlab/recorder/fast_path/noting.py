"""The commonest call by far: one that makes nodes. This is the recorder's hot path."""

from __future__ import annotations

from collections.abc import Iterable
from types import FrameType
from typing import Any

from torch import Tensor

from graphlab.recorder.cuts import cutting
from graphlab.recorder.fast_path.rounds import MAX_HELD
from graphlab.recorder.intercept.sorting import Arguments, Keywords
from graphlab.recorder.observe import operations
from graphlab.recorder.scene import Scene
from graphlab.recorder.state.storages import tick
from graphlab.recorder.state.tensors import tensors_in
from graphlab.recorder.torch_internals.autograd import (
    in_transform,
    next_sequence,
    saved_hooks_active,
    tensor_ref,
)
from graphlab.trace.events import Op


def after(
    scene: Scene,
    action: str,
    args: Arguments,
    kwargs: Keywords | None,
    result: Any,
    low: int,
    expected: operations.Expected | None,
    frame: FrameType,
) -> None:
    """Note the call if it is part of a routine round, and else record it in full."""
    high, routine = next_sequence(), scene.routine
    if high == low:
        return operations.after(scene, action, args, kwargs, result, low, expected, frame)

    values = (*args, *kwargs.values()) if kwargs else args
    site, call = scene.sites.here(frame)
    module = scene.names.module(call, site) if call else None
    if type(result) is Tensor:
        outputs, can_wait = [result], result.requires_grad
    else:
        outputs = tensors_in((result,))
        can_wait = any(output.requires_grad for output in outputs)
    can_wait = can_wait and not in_transform() and not saved_hooks_active()
    can_wait = can_wait and (expected is None or len(routine.held) < MAX_HELD)
    if not (can_wait and _are_private(values) and routine.admits(site, module)):
        scene.catch_up()
    if not routine.engaged:
        return operations.after(
            scene, action, args, kwargs, result, low, expected, frame, (site, module)
        )
    if expected is not None:
        op = Op(tick(), site.place, action, module)
        operations.record_writes(scene, op, expected[0], expected[1], args, site, frame)
        scene.emit(op, None)
    trails = scene.cuts.trails(tensors_in(values)) if scene.cuts.by_tensor.entries else ()
    routine.notes.append(
        (low, high, tick(), site, module, action, [*map(tensor_ref, outputs)], trails)
    )
    if len(outputs) > 1:
        cutting.note_restricted_views(outputs)
        operations.follow_cuts(scene, action, values, outputs, [], frame)


def _are_private(values: Iterable[Any]) -> bool:
    """Whether only torch can write to these tensors. NumPy can to one that is not resizable."""
    for value in values:
        if isinstance(value, Tensor):
            try:
                if not value.untyped_storage().resizable():
                    return False
            except RuntimeError:
                return False
        elif isinstance(value, (list, tuple)) and not _are_private(tensors_in((value,))):
            return False
    return True
