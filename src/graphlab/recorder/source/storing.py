"""Finding the line that puts a tensor into a list or a dictionary, which no torch call shows."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterable

from graphlab.recorder.source import sites
from graphlab.trace.places import Place

_METHODS = "append|appendleft|extend|insert|add|setdefault|update"
_STORES = rf"(\[.*\])*\s*(\.({_METHODS})\(|\+=|(?<=\])\s*=(?!=))"
_NO_HISTORY = re.compile(r"\((None)?\)\s*$|\.(item|detach|tolist|numpy)\(\).*\)\s*$")


def line_that_stores(
    known: sites.Sites, container: str, item: str | None, near: Iterable[Place | None]
) -> Place | None:
    """The one line that stores into `container`, in the files of the lines `near`."""
    files = {line.file: None for place in near if place for line in (place, *place.callers)}
    # `trainer.history['loss']` may be `self.history[name]` where it is filled.
    name, _, keys = container.rpartition(".")[2].partition("[")
    stores = re.compile(rf"\b{re.escape(name)}{_STORES}")
    lines = [
        (file, number, code)
        for file in files
        for number, text in enumerate(linecache.getlines(file), 1)
        if stores.search(code := text.partition("#")[0])
    ]
    key = re.escape(keys.partition("]")[0].strip("'\""))
    for fits in (
        lambda code: not _NO_HISTORY.search(code),
        lambda code: re.search(rf"\[['\"]?{key}['\"]?\]", code),
        lambda code: item and re.search(rf"\b{re.escape(item)}\b", code),
    ):
        lines = [line for line in lines if fits(line[2])] or lines
    return known.place([(lines[0][0], lines[0][1], "")]) if len(lines) == 1 else None
