"""What torch.compile has decided about each compiled graph."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from graphlab.recorder.interrupts import pass_on
from graphlab.recorder.source.sites import Sites, is_users_file
from graphlab.recorder.state.weak_table import WeakTable
from graphlab.recorder.torch_internals import compiler
from graphlab.trace.graph import Node, Region
from graphlab.trace.places import UNOBSERVED, Moment, Place

_FRAME = re.compile(r'File "(.+)", line (\d+), in (\S+)')
_UNAVAILABLE: Any = object()

# Kept between recordings: one cell compiles, and a later one fails.
_by_function: WeakTable[CompiledGraph] = WeakTable()


class CompiledGraph:
    """Keeps a `Region` in step with the autograd Function that torch made for a graph."""

    def __init__(self, function: type, sites: Sites) -> None:
        self.region = Region()
        described = self._read("buffer names and lines", compiler.saved_descriptions, function)
        described = [] if described is _UNAVAILABLE else described
        self._descriptions = [(name, _origin(trace, sites)) for name, trace in described]

    def update(self, function: type, during: Moment | None = None, why: str | None = None) -> None:
        """Read the state again. If the backward is newly compiled, that happened `during`."""
        region = self.region
        compiled = self._read(
            "whether backward is compiled", compiler.backward_is_compiled, function
        )
        if compiled is not True or region.compiled is not None:
            return
        region.compiled, region.why = during or UNOBSERVED, why if during else None
        if why != "first backward" or during is None:
            if self._read("cache hits", compiler.came_from_cache, function) is True:
                region.why = "cache hit"
            elif self._read("dynamic shapes", compiler.has_dynamic_shapes, function) is True:
                region.why = "dynamic shapes"
        donated = self._donated(function)
        if donated is not _UNAVAILABLE:
            region.donates = bool(donated)
            region.refuses_retain = donated != []

    def describe(self, node: Node, function: type) -> None:
        """Add what torch knows of each buffer to the node of one call."""
        node.region = self.region
        donated = self._donated(function)
        for saved in node.saved:
            position = int(saved.slot.partition("[")[2].rstrip("]") or -1)
            saved.donatable = donated is not _UNAVAILABLE and position in (donated or ())
            if 0 <= position < len(self._descriptions):
                saved.slot, saved.origin = self._descriptions[position]

    def _donated(self, function: type) -> Any:
        return self._read("donated buffers", compiler.donated_positions, function)

    def _read(self, detail: str, reader: Callable[[type], Any], function: type) -> Any:
        try:
            return reader(function)
        except (AttributeError, LookupError) as error:
            pass_on(error)
            if detail not in self.region.unavailable:
                self.region.unavailable += (detail,)
            return _UNAVAILABLE


def compiled_graph(function: type, sites: Sites) -> CompiledGraph:
    graph = _by_function.get(function)
    if graph is None:
        graph = CompiledGraph(function, sites)
        _by_function.put(function, graph)
    return graph


def is_new(function: type) -> bool:
    return _by_function.get(function) is None


def _origin(stack_trace: str, sites: Sites) -> Place | None:
    lines = [
        (file, int(line), function)
        for file, line, function in reversed(_FRAME.findall(stack_trace))
        if is_users_file(file)
    ]
    return sites.place(lines) if lines else None
