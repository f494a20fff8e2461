"""The state that all observers of one recording share."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any, Protocol, TypeVar

from graphlab.errors import GraphlabWarning
from graphlab.recorder.cuts.trails import Cuts
from graphlab.recorder.fast_path.rounds import MAX_HELD, Routine
from graphlab.recorder.source.names import Names
from graphlab.recorder.source.sites import Site, Sites
from graphlab.recorder.state.leaves import Leaves
from graphlab.recorder.state.nodes import Graph
from graphlab.recorder.state.storages import Watches
from graphlab.recorder.torch_internals import autograd, compiler
from graphlab.trace.events import Backward, Event
from graphlab.trace.graph import Module, Node
from graphlab.trace.places import Place

Result = TypeVar("Result")


@dataclass(slots=True)
class Switch:
    """The statement that turned gradients off."""

    place: Place | None
    form: str  # "with", "decorator" or "call"


class ThreadState(threading.local):
    @partial(compiler.never_compile, nor_callees=True)
    def __init__(self) -> None:
        self.following = 0  # how many reasons there are for the function mode to be on here
        self.switch: Switch | None = None
        self.step: Any = None  # the optimizer step that is running
        self.compiled: Any = None  # the compiled call that is running


class Listener(Protocol):
    def take(self, event: Event, error: BaseException | None) -> None: ...

    def skip(self, events: int) -> None:
        """One healthy round, ending in a backward, went by without being recorded."""


class Scene:
    def __init__(self, listeners: list[Listener], recording: bool) -> None:
        self.listeners = listeners
        self.recording = recording  # or else it only looks at a graph after the fact
        self.last_error: object = None
        self.active = True
        self.notices: dict[str, None] = {}  # what could not be seen, in whole sentences
        self.thread = ThreadState()
        self.sites = Sites()
        self.leaves = Leaves()
        self.watches = Watches()
        self.cuts = Cuts()
        self.graph = Graph(self.sites, self.leaves, self.watches)
        self.names = Names(self.sites, self.leaves)
        self.routine = Routine(self.graph)
        self.assigned: dict[object, Node] = {}  # the latest node that each statement named
        self.passes: list[Any] = []  # the backward calls that are running, in any thread
        self._lock = threading.RLock()

    @partial(compiler.never_compile, nor_callees=True)
    def guard(self, observer: Callable[..., Result], *args: Any) -> Result | None:
        """Run bookkeeping where the program can neither see it nor be stopped by it."""
        if not self.active:
            return None
        try:
            with self._lock, autograd.functions_disabled():
                return observer(*args)
        except Exception as fault:
            self._stand_aside(fault)
            return None

    @compiler.never_compile
    def observe(self, observer: Callable[..., Result], *args: Any) -> Result | None:
        """Like `guard`, for an observer that needs the records of this round's nodes."""
        if self.routine.calls:
            self.guard(self.catch_up)
        return self.guard(observer, *args)

    def catch_up(self) -> None:
        """Record in full whatever the routine has only noted."""
        for event in self.routine.catch_up(self.name_result):
            self.emit(event, None)
        for running in self.passes:
            running.read_graph()

    def emit(self, event: Event, error: BaseException | None) -> None:
        routine = self.routine
        if routine.engaged:
            if error is None and type(event) is not Backward and len(routine.held) < MAX_HELD:
                routine.held.append(event)
                return
            self.catch_up()
        for listener in self.listeners:
            listener.take(event, error)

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
        notice = (
            f"graphlab stopped watching after a fault of its own ({type(fault).__name__}: {fault});"
            " your program goes on unchanged."
        )
        self.notices[notice] = None
        try:
            warnings.warn(notice, GraphlabWarning, stacklevel=3)
        except GraphlabWarning:  # warnings are errors here, and this one must stop nothing
            print(notice, file=sys.stderr)
