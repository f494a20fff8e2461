"""Noting the state of whatever some cells can reach, and putting it back after each replay."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import CodeType
from typing import Any

import psutil
from torch import Tensor, UntypedStorage

from graphlab.notebook.fixing.state import mappings, threads
from graphlab.notebook.fixing.state.keeping import CannotKeep, Undo, keep, keep_attribute
from graphlab.notebook.fixing.state.kinds import Sort, is_users, kind_of
from graphlab.notebook.fixing.state.memory import Memory, keep_memory, memory_of, size_of, span_of
from graphlab.notebook.fixing.state.reach import Reach
from graphlab.notebook.fixing.state.stand_ins import ADAPTED, StandIns, Touched, adapted
from graphlab.recorder.torch_internals import autograd

_SAME_CELL = "Create it in the same cell, and run the cell again."


class CannotPutBack(Exception):
    def __init__(self, name: str, what: str, advice: str = _SAME_CELL) -> None:
        super().__init__(
            f"It uses {name}, which is or holds {what}, and graphlab cannot put that back. {advice}"
        )


class Snapshot:
    """It raises `CannotPutBack` if the code plainly uses an object that would stay changed."""

    def __init__(
        self, namespace: dict[str, Any], codes: Iterable[CodeType], needed: Iterable[str]
    ) -> None:
        self._lost: dict[int, str] = {}  # by id, what each object is that cannot be put back
        self._undos: list[Undo] = []
        self._mapped: dict[mappings.Mapping, str] = {}
        self._pinned: list[Memory] = []
        self._modules = set(sys.modules)
        try:
            with autograd.functions_disabled():
                reach = self._reach = self._find(namespace, codes, needed)
                self.graphs: dict[object, str] = {  # each tensor's `grad_fn`, and the way to it
                    value.grad_fn: reach.origins[key]
                    for key, value in reach.objects.items()
                    if issubclass(type(value), Tensor) and value.grad_fn is not None
                }
                self._keep()
                self._stand_ins = StandIns(reach, set(self._lost))
            for key in reach.origins:
                if key in self._stand_ins.lost and key in reach.in_plain_use:
                    raise self._refusal(key)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Let go of the user's objects and of the copies, which a traceback would keep alive."""
        vars(self).clear()
        kind_of.cache_clear()

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """One replay. It raises `CannotPutBack` if that comes to an object that it may not use."""
        touched = self._stand_ins.touched
        touched.clear()
        with ExitStack() as on_exit:
            on_exit.callback(self._restore)
            for mapping, name in self._mapped.items():
                try:
                    on_exit.enter_context(mappings.made_private(mapping))
                except OSError as error:
                    raise _mapped_file(name, f" ({error.strerror})") from None
            with autograd.functions_disabled():
                stand_ins = self._stand_ins.make()
            for holdings in self._reach.holdings.values() if stand_ins else ():
                holdings.put(stand_ins)
            for value in self._adapted:
                on_exit.enter_context(adapted(value, kind_of(type(value))))
            with suppress(Touched):
                yield
        if touched:
            raise self._refusal(touched[0])

    def _find(
        self, namespace: dict[str, Any], codes: Iterable[CodeType], needed: Iterable[str]
    ) -> Reach:
        self._serving, shared = threads.in_use(namespace)
        reach = Reach(namespace, self._serving)
        for code in codes:
            reach.add_code(code, namespace, needed)
        reach.walk()
        shared |= (self._serving - set(map(id, threading.enumerate()))) & reach.in_plain_use
        for key, value in reach.objects.items():
            if key in shared and kind_of(type(value)).sort is not Sort.ALONE:
                name = "the notebook's variables" if value is namespace else reach.origins[key]
                raise CannotPutBack(
                    name, "something that another thread is working on", "Stop that thread first."
                )
        return reach

    def _keep(self) -> None:
        reach, files = self._reach, mappings.Mappings()
        self._adapted: list[object] = []
        memories: dict[int, tuple[str, Memory]] = {}
        self._widgets: list[tuple[Any, dict[str, Any]]] = []
        # Views come last, since one that is looked at takes its base's graph for good.
        for key, value in sorted(reach.objects.items(), key=lambda each: _is_view(each[1])):
            kind = kind_of(type(value))
            if kind.sort is Sort.LOST:
                self._lost[key] = _described(value)
            if kind.sort in (Sort.ALONE, Sort.LOST) or key in reach.skipped:
                continue
            try:
                self._undos += keep(value, kind)
            except CannotKeep as what:
                self._lost[key] = str(what)
            if not kind.lineage.isdisjoint(ADAPTED):
                self._adapted.append(value)
            if "ipywidgets.widgets.widget.Widget" in kind.lineage:
                self._widgets.append((value, {name: getattr(value, name) for name in value.keys}))
            if (memory := memory_of(value, kind)) is not None:
                self._pinned.append(memory)
                if self._needs_copy(reach.origins[key], value, memory, files):
                    memories[id(memory)] = reach.origins[key], memory
        _check_room(list(memories.values()))
        self._undos[:0] = [keep_memory(memory) for _, memory in memories.values()]
        self._undos += [keep_attribute(*each) for each in reach.library_attributes]

    def _needs_copy(self, name: str, value: Any, memory: Memory, files: mappings.Mappings) -> bool:
        is_storage = isinstance(memory, UntypedStorage)
        found = files.over(*span_of(memory))
        writable = [each for each in found if each.is_writable]
        if not mappings.CAN_BE_PRIVATE and (writable or (is_storage and memory.filename)):
            raise _mapped_file(name)
        self._mapped |= dict.fromkeys(writable, name)
        if found or isinstance(memory, UntypedStorage):
            return not found
        base = getattr(value, "base", None)  # which is kept itself
        return memory.flags.writeable and not (
            isinstance(base, type(memory)) and base.flags.writeable
        )

    def _restore(self) -> None:
        """Neither an interrupt nor one object's fault keeps the others from being put back."""
        changed = [
            widget
            for widget, traits in self._widgets
            if any(getattr(widget, name) is not kept for name, kept in traits.items())
        ]
        holdings = (partial(each.put, {}) for each in self._reach.holdings.values())
        undos = [
            *holdings,
            *self._undos,
            self._forget_modules,
            *(each.send_state for each in changed),
        ]
        errors: list[BaseException] = []
        done = 0
        with autograd.functions_disabled(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            while done < len(undos):
                try:
                    while done < len(undos):
                        undos[done]()
                        done += 1
                except KeyboardInterrupt as interrupt:
                    errors.append(interrupt)
                except Exception as error:
                    errors.append(error)
                    done += 1
        if errors:
            raise errors[0]

    def _forget_modules(self) -> None:
        """A file of the user's that a replay was first to import starts afresh the next time."""
        for name in sys.modules.keys() - self._modules:
            if is_users(sys.modules[name]):
                del sys.modules[name]

    def _refusal(self, key: int) -> CannotPutBack:
        cause = self._stand_ins.lost[key]
        what = self._lost.get(cause) or _described(self._reach.objects[cause])
        return CannotPutBack(self._reach.origins[key], what)


def _is_view(value: Any) -> bool:
    return issubclass(type(value), Tensor) and value._base is not None


def _described(value: object) -> str:
    kind = type(value)
    if hasattr(kind, "__next__"):
        return f"an iterator ({kind.__name__})"
    return f"a {kind.__module__}.{kind.__name__}".replace(" builtins.", " ")


def _mapped_file(name: str, detail: str = "") -> CannotPutBack:
    advice = 'Map it copy-on-write, as with mode="c", or read-only, and run the cell again.'
    return CannotPutBack(name, f"a file that is mapped for writing{detail}", advice)


def _check_room(memories: list[tuple[str, Memory]]) -> None:
    """Running out of memory would end the kernel, and every object with it."""
    total, free = sum(size_of(memory) for _, memory in memories), psutil.virtual_memory().available
    if total > free:
        name, _ = max(memories, key=lambda each: size_of(each[1]))
        what = f"the largest part of {total >> 20:,} MiB, with {free >> 20:,} MiB free for a copy"
        raise CannotPutBack(name, what, "Use less data, or graphlab fix on a script.")
