"""Reading and writing the user's files, with their encoding and line ends."""

from __future__ import annotations

import hashlib
import io
import os
import tokenize
from collections.abc import Iterable, Mapping
from pathlib import Path

from graphlab.files import write_whole


class Files:
    """Each file is read once, so that a patch is never written over a later change to it."""

    def __init__(self) -> None:
        self._bytes: dict[str, bytes] = {}

    def read(self, file: str) -> str:
        return self._load(file).decode(self._encoding(file))

    def digests(self, more: Iterable[str]) -> dict[str, str]:
        """Of those that have been read, as they were then, and of some more."""
        files = {*self._bytes, *filter(os.path.isfile, more)}
        return {file: hashlib.sha256(self._load(file)).hexdigest() for file in sorted(files)}

    def write(self, sources: Mapping[str, str]) -> None:
        for file, text in sources.items():
            write_whole(file, text.encode(self._encoding(file)))

    def _load(self, file: str) -> bytes:
        if file not in self._bytes:
            self._bytes[file] = Path(file).read_bytes()
        return self._bytes[file]

    def _encoding(self, file: str) -> str:
        return tokenize.detect_encoding(io.BytesIO(self._load(file)).readline)[0]


def changed_since(digests: Mapping[str, str]) -> list[str]:
    now = Files().digests(digests)
    return [file for file, digest in digests.items() if now.get(file) != digest]


def short_path(file: str) -> str:
    return os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file
