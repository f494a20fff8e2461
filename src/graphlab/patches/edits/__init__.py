"""The edits that remedies are made of.

Each is a function that yields the ways in which it can be made, the most natural first. It yields
nothing, or raises `Unfit`, where the code has no place for it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

import libcst as cst

from graphlab.patches.changes import Change, rewritten
from graphlab.patches.edits import (
    backward,
    compiled,
    copies,
    forward,
    history,
    order,
    single_use,
    views,
    writes,
)
from graphlab.patches.source import Read, Sources, Unfit
from graphlab.trace.remedies import Edit, Remedy

_MAX_WAYS = 5
# A piece of the user's code may not be valid where an edit would put it.
_MISFITS = (Unfit, cst.CSTValidationError, cst.ParserSyntaxError)
EDITS: dict[str, Callable[[Sources, Edit], Iterator[list[Change]]]] = {
    function.__name__: function
    for function in (
        *(writes.out_of_place, writes.switch_off_inplace, writes.write_to_clone),
        *(writes.under_no_grad, views.split_into_slices),
        *(copies.read_clone, copies.call_on_clones),
        *(backward.retain, backward.stop_retaining, backward.aim, backward.split_off),
        *(backward.zero_before, backward.zero_after),
        *(single_use.free_graph, single_use.merge_backwards, single_use.repeat_forward),
        *(compiled.last_layer_outside, compiled.switch_donation_off, compiled.run_uncompiled),
        *(order.move_after, order.move_before, order.remove),
        *(forward.recompute, forward.without_graph, forward.call_without_graph),
        *(forward.compute_on_use, forward.wrap_in_parameter),
        *(history.detach_uses, history.detach_result, history.detach_state),
        *(history.detach_stored, history.detach_kept, history.reset),
    )
}


def patches_for(remedy: Remedy, read: Read) -> Iterator[dict[str, str]]:
    """The new text of the files that a remedy edits, for each way in which it can be made."""
    sources = Sources(read)
    ways = [_ways(sources, edit) for edit in remedy.edits]
    if not (ways and all(ways)):
        return
    seen: list[dict[str, str]] = [{}]
    # Trying every combination would take too many runs, so all edits move on to their next way.
    for index in range(max(map(len, ways))):
        texts = {}
        with suppress(*_MISFITS):
            texts = rewritten(change for own in ways for change in own[min(index, len(own) - 1)])
        if texts not in seen:
            seen.append(texts)
            yield texts


def _ways(sources: Sources, edit: Edit) -> list[list[Change]]:
    found: list[list[Change]] = []
    with suppress(*_MISFITS):
        for way in islice(EDITS[edit.how](sources, edit), _MAX_WAYS):
            found.append(way)
    return found
