"""Ways of changing torch for a while, each of which returns its own undoing."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from types import CodeType, ModuleType
from typing import Any

from graphlab.recorder.torch_internals import compiler

Undo = Callable[[], None]
_ABSENT = object()


def replace(owner: Any, name: str, replacement: Any) -> Undo:
    original = vars(owner).get(name, _ABSENT)
    setattr(owner, name, replacement)

    def undo() -> None:
        if vars(owner).get(name) is not replacement:
            return  # someone has wrapped it since, and undoing would drop their patch
        if original is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, original)

    return undo


def replace_for(
    callers: Iterable[CodeType], module: ModuleType, name: str, replacement: Any
) -> Undo:
    """Give `replacement` to `callers` alone: Dynamo and TorchScript need the original."""
    identities = {id(code) for code in callers}
    members = vars(module)

    @compiler.never_compile
    def get(_: ModuleType) -> Any:
        return replacement if id(sys._getframe(1).f_code) in identities else members[name]

    def set_(_: ModuleType, value: Any) -> None:
        members[name] = value

    original = type(module)
    module.__class__ = type("module", (original,), {name: property(get, set_)})
    return lambda: setattr(module, "__class__", original)
