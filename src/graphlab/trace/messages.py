"""Reading torch's autograd error messages."""

from __future__ import annotations

import re
from typing import NamedTuple

_KIND_BY_PHRASE = {
    "has been modified by an inplace operation": "modified-in-place",
    "Trying to backward through the graph a second time": "graph-freed",
    "compiled with non-empty donated buffers": "donated-buffer",
    "does not currently support double backward": "double-backward-compiled",
    "leaf Variable that requires grad is being used in an in-place operation": "leaf-in-place",
    "leaf Variable that requires grad has been used in an in-place operation": "leaf-in-place",
    "is being modified inplace": "view-in-place",
    "its base or another view of its base has been modified inplace": "view-in-place",
    "does not require grad and does not have a grad_fn": "no-grad-path",
    "appears to not have been used in the graph": "no-grad-path",
    "differentiated Tensors does not require grad": "no-grad-path",
}
_STALE = re.compile(r"\[([\d, ]*)\]\].*? is at version (\d+); expected version (\d+)")


class Staleness(NamedTuple):
    shape: tuple[int, ...]
    version: int
    expected: int


def kind_of(message: str) -> str | None:
    """The kind of finding that an error message announces, or None if it is not autograd's."""
    return next((kind for phrase, kind in _KIND_BY_PHRASE.items() if phrase in message), None)


def staleness(message: str) -> Staleness | None:
    """The shape and the two versions in a "modified by an inplace operation" message."""
    match = _STALE.search(message)
    if match is None:
        return None
    shape = tuple(int(size) for size in match[1].split(",") if size.strip())
    return Staleness(shape, int(match[2]), int(match[3]))


def blames_earlier_write(message: str) -> bool:
    """Whether a view's error came from using the view, after the write that spoiled it."""
    return "has been modified inplace" in message


def blames_output(message: str) -> bool:
    """Whether it is the loss that has no graph, rather than an input that it does not reach."""
    return "does not have a grad_fn" in message
