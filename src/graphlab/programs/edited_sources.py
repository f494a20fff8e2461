"""Making this process read edited text in place of some source files."""

from __future__ import annotations

import io
import linecache
import os
import sys
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from types import CodeType


def install(sources: Mapping[str, str], script: str) -> str | None:
    """Import the edited files from `sources` from now on. Returns the script's text, if edited."""
    edited = {os.path.realpath(path): text for path, text in sources.items()}
    get_code = SourceFileLoader.get_code

    def text_of(path: str) -> str | None:
        text = edited.get(os.path.realpath(path))
        if text is not None:
            show_as(path, text)
        return text

    def get_edited_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        text = text_of(loader.path)
        return get_code(loader, name) if text is None else loader.source_to_code(text, loader.path)

    SourceFileLoader.get_code = get_edited_code  # type: ignore[method-assign,assignment]
    sys.dont_write_bytecode = True
    return text_of(os.path.abspath(script))


def show_as(path: str, text: str) -> None:
    """Have tracebacks and places quote `text`. An entry with no time is never read again."""
    linecache.cache[path] = len(text), None, io.StringIO(text, newline=None).readlines(), path
