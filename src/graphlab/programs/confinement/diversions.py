"""Making functions take a detour when a trial calls them, under whatever name it knows them."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import FrameType, FunctionType, ModuleType
from typing import Any

from graphlab.programs.imports import after_import

# A detour is given the original function, and then the call's arguments.
Detour = Callable[..., Any]
# By "module:function" or "module:Class.method". What this system or version lacks is passed over.
Detours = Mapping[str, Detour]

_ABILITIES = (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks)
# These classes keep some of the functions of `os`, as attributes or as their methods' defaults.
_HOLDERS = (
    *("pathlib:_NormalAccessor", "glob:_StringGlobber", "glob:_Globber"),
    "tempfile:_TemporaryFileCloser",
)


class Diverted:
    """Unlike a function it binds to no instance, and so can stand for a built-in."""

    def __init__(self, original: Any, detour: Detour, applies: Callable[[], bool]) -> None:
        functools.update_wrapper(self, original, updated=())
        self.original, self._detour, self._applies = original, detour, applies

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._applies():
            return self._detour(self.original, *args, **kwargs)
        return self.original(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.original.__qualname__


@contextmanager
def diverted(detours: Detours, outsiders: frozenset[int] = frozenset()) -> Iterator[None]:
    """Divert the calls of all threads but the `outsiders`, also in modules imported later."""
    is_open = True
    made: list[Diverted] = []

    def applies() -> bool:
        return is_open and threading.get_ident() not in outsiders

    def divert(names: list[str]) -> None:
        functions = {}
        for name in names:
            owner, attribute = _owner(name)
            if (original := getattr(owner, attribute, None)) is None:
                continue
            detoured = Diverted(original, detours[name], applies)
            if isinstance(owner, ModuleType):
                functions[id(original)] = detoured
            else:
                on_exit.enter_context(_as_method(owner, attribute, detoured))
        made.extend(functions.values())
        for able in _ABILITIES:
            able.update([functions[id(each)] for each in able if id(each) in functions])
        _rebind(functions)

    by_module = defaultdict(list)
    for name in detours:
        by_module[name.partition(":")[0]].append(name)
    with ExitStack() as on_exit:
        try:
            for module in by_module.keys() - sys.modules.keys():
                action = functools.partial(divert, by_module.pop(module))
                on_exit.callback(after_import(module, action))
            divert([name for names in by_module.values() for name in names])
            yield
        finally:
            is_open = False
            _rebind({id(each): each.original for each in made})
            for able in _ABILITIES:
                able.difference_update(made)


def muted(*_: Any, **__: Any) -> None:
    """The detour that does nothing."""


def caller(*passing: str) -> FrameType:
    """The frame that called a diverted function, perhaps through the modules named."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith((__package__, *passing)):
        frame = frame.f_back
    return frame


def _owner(name: str) -> tuple[Any, str]:
    module, _, path = name.partition(":")
    *classes, attribute = path.split(".")
    owner = sys.modules.get(module)
    for each in classes:
        owner = getattr(owner, each, None)
    return owner, attribute


@contextmanager
def _as_method(owner: type, name: str, detoured: Diverted) -> Iterator[None]:
    @functools.wraps(detoured.original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return detoured(*args, **kwargs)

    own = vars(owner).get(name)
    setattr(owner, name, detoured if isinstance(own, staticmethod) else method)
    try:
        yield
    finally:
        delattr(owner, name) if own is None else setattr(owner, name, own)


def _rebind(replacements: Mapping[int, Any]) -> None:
    """Reach also the names that `from os import remove` has made, in a notebook as in a library."""
    for module in list(sys.modules.values()) if replacements else ():
        if issubclass(type(module), ModuleType):
            members = object.__getattribute__(module, "__dict__")  # which wakes no lazy module
            if replacements.keys().isdisjoint(map(id, list(members.values()))):
                continue
            for name, value in list(members.items()):
                if id(value) in replacements:
                    members[name] = replacements[id(value)]
    for holder in filter(None, (getattr(*_owner(name), None) for name in _HOLDERS)):
        for name in list(vars(holder)):
            if id(value := getattr(holder, name)) in replacements:
                setattr(holder, name, staticmethod(replacements[id(value)]))
            elif isinstance(value, FunctionType) and (defaults := value.__defaults__):
                value.__defaults__ = tuple(replacements.get(id(each), each) for each in defaults)
