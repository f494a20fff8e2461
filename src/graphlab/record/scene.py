"""The state that all observers of one recording share."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any, TypeVar

from graphlab.errors import GraphlabWarning
from graphlab.record import private
from graphlab.record.cuts import Cuts
from graphlab.record.graph import Graph
from graphlab.record.leaves import Leaves
from graphlab.record.memory import Watches
from graphlab.record.names import Names
from graphlab.record.sites import Site, Sites
from graphlab.trace.events import Event
from graphlab.trace.graph import Module, Node
from graphlab.trace.places import Place

Result = TypeVar("Result")


@dataclass(slots=True)
class Switch:
    """The statement that turned gradients off."""

    place: Place | None
    form: str  # "with", "decorator" or "call"


class ThreadState(threading.local):
    following = 0  # how many reasons there are for the function mode to be on here
    switch: Switch | None = None
    step: Any = None  # the optimizer step that is running
    compiled: Any = None  # the compiled call that is running
    backward: Any = None  # the backward that is running


class Scene:
    def __init__(
        self, emit: Callable[[Event, BaseException | None], None], recording: bool
    ) -> None:
        self.emit = emit
        self.recording = recording  # or else it only looks at a graph after the fact
        self.last_error: object = None
        self.active = True
        self.fault: str | None = None
        self.thread = ThreadState()
        self.sites = Sites()
        self.leaves = Leaves()
        self.watches = Watches()
        self.cuts = Cuts()
        self.graph = Graph(self.sites, self.leaves, self.watches)
        self.names = Names(self.sites, self.leaves)
        self.assigned: dict[object, Node] = {}  # the latest node that each statement named
        self.passes: list[Any] = []  # the backward calls that are running, in any thread
        self._lock = threading.RLock()

    @partial(private.never_compile, nor_callees=True)
    def observe(self, observer: Callable[..., Result], *args: Any) -> Result | None:
        """Run bookkeeping where the program can neither see it nor be stopped by it."""
        if not self.active:
            return None
        try:
            with self._lock, private.functions_disabled():
                return observer(*args)
        except Exception as fault:
            self._stand_aside(fault)
            return None

    def locate(self, frame: FrameType) -> tuple[Site, Module | None]:
        site, call = self.sites.here(frame)
        return site, call and self.names.module(call, site)

    def name_result(self, node: Node, site: Site) -> None:
        """Of all the operations in `y = model(x)`, the last one makes `y`."""
        if site.variable is not None:
            if earlier := self.assigned.get(site.assignment):
                earlier.name = None
            node.name = site.variable
            self.assigned[site.assignment] = node

    def fingerprints_taken(self) -> None:
        """A hook or a custom backward may spoil what the running backward has yet to read."""
        for running in self.passes:
            running.guard_reads()

    def close(self) -> None:
        """Let go of every weak reference to the program's tensors."""
        with self._lock:
            self.active = False
            for table in (self.graph, self.watches, self.leaves, self.cuts):
                table.clear()

    def _stand_aside(self, fault: Exception) -> None:
        self.active = False
        self.fault = (
            f"graphlab stopped watching after a fault of its own ({type(fault).__name__}: {fault});"
            " your program goes on unchanged."
        )
        try:
            warnings.warn(self.fault, GraphlabWarning, stacklevel=3)
        except GraphlabWarning:  # warnings are errors here, and this one must stop nothing
            print(self.fault, file=sys.stderr)
