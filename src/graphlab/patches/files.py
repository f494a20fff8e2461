"""Reading and writing the user's files, with their encoding and line ends."""

from __future__ import annotations

import io
import tokenize
from pathlib import Path

from graphlab.errors import GraphlabError
from graphlab.files import write_whole


class Files:
    """Each file is read once, so that a patch is never written over a later change to it."""

    def __init__(self) -> None:
        self._bytes: dict[str, bytes] = {}

    def read(self, file: str) -> str:
        if file not in self._bytes:
            self._bytes[file] = Path(file).read_bytes()
        return self._bytes[file].decode(self._encoding(file))

    def write(self, sources: dict[str, str]) -> None:
        for file in sources:
            if not Path(file).is_file() or Path(file).read_bytes() != self._bytes[file]:
                raise GraphlabError(f"{file} changed while graphlab ran, so nothing was written.")
        for file, text in sources.items():
            write_whole(file, text.encode(self._encoding(file)))

    def _encoding(self, file: str) -> str:
        return tokenize.detect_encoding(io.BytesIO(self._bytes[file]).readline)[0]
