"""Finding the tensors, modules and optimizers that the user's variables lead to."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import islice
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch

from graphlab.recorder.source import frames
from graphlab.recorder.torch_internals import autograd

_MAX_DEPTH = 3
_MAX_ITEMS = 64  # of one container
_MAX_OBJECTS = 5_000
_WANTED = (torch.Tensor, torch.nn.Module, torch.optim.Optimizer)
_BARREN = (str, bytes, int, float, type, type(None), ModuleType, FunctionType, MethodType)
_SHELL_NAMES = {"In", "Out", "exit", "quit"}


class Found(NamedTuple):
    name: str  # empty for an object known only as `self`
    value: Any
    scope: int  # 0 is the innermost frame; globals come last
    depth: int  # how many attributes or indices the name has
    weak: bool  # reached through a loop variable or `self`, which say little


def survey(user_frames: list[FrameType]) -> list[Found]:
    """Everything of interest within a few attributes or indices of the frames' variables."""
    scopes = [
        (frames.variables(frame), frames.loop_variables(frame.f_code)) for frame in user_frames
    ]
    seen = {id(frame.f_globals) for frame in user_frames if frame.f_code.co_name == "<module>"}
    for frame in user_frames:
        if id(frame.f_globals) not in seen:
            seen.add(id(frame.f_globals))
            scopes.append((dict(frame.f_globals), frozenset()))
    queue = deque(
        Found("" if name == "self" else name, value, scope, 0, name in loops or name == "self")
        for scope, (variables, loops) in enumerate(scopes)
        for name, value in variables.items()
        if isinstance(name, str) and name[:1].isalpha() and name not in _SHELL_NAMES
    )
    found = []
    for _ in range(_MAX_OBJECTS):
        if not queue:
            break
        item = queue.popleft()
        kind = type(item.value)
        if issubclass(kind, _WANTED):
            found.append(item)
        if item.depth < _MAX_DEPTH and len(queue) < _MAX_OBJECTS:
            queue.extend(
                Found(name, value, item.scope, item.depth + 1, item.weak)
                for name, value in _contents(item.name, item.value)
                if not issubclass(type(value), _BARREN)
            )
    # After `step(**parts)`, `parts['critic']` is better known as `critic`.
    bare = {(id(item.value), f"[{item.name!r}]") for item in found if item.depth == 0}
    return [
        item for item in found if (id(item.value), item.name[item.name.rfind("[") :]) not in bare
    ]


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _contents(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What an object holds, read in ways that run none of the user's code."""
    kind = type(value)
    if issubclass(kind, (*_BARREN, torch.Tensor, torch.optim.Optimizer)):
        return
    if issubclass(kind, (list, tuple)):
        items = list.__iter__(value) if issubclass(kind, list) else tuple.__iter__(value)
        for index, item in enumerate(islice(items, _MAX_ITEMS)):
            yield f"{name}[{index}]", item
    elif issubclass(kind, dict):
        for key, item in list(islice(dict.items(value), _MAX_ITEMS)):
            if type(key) in (str, int):
                yield f"{name}[{key!r}]", item
    else:
        try:
            attributes = dict(object.__getattribute__(value, "__dict__"))
        except (AttributeError, TypeError):
            return
        if issubclass(kind, torch.nn.Module):
            # Its parameters and deeper submodules are named by a walk of their own.
            attributes = {key: item for key, item in attributes.items() if key[0] != "_"}
            attributes |= autograd.members(value)[0]
        yield from ((joined(name, str(key)), item) for key, item in attributes.items())
