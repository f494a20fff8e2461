"""The patches that `graphlab fix` last showed for a program, which `--apply` then writes."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from graphlab.errors import GraphlabError
from graphlab.files import write_whole


@dataclass(frozen=True)
class Listing:
    digests: dict[str, str]  # of each file that the patches were measured with
    sources: list[dict[str, str]]  # for each patch, the new text of each file that it edits
    report: dict[str, Any]


class Listings:
    """Those of one program. They hold its source, so only their owner may read them."""

    def __init__(self, program: str, args: Sequence[str]) -> None:
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._folder = Path(cache, "graphlab", "patches", _name(program))
        self._file = self._folder / f"{_name(args)}.json"

    def latest(self) -> Listing | None:
        """The one for the same arguments, or else the newest."""
        files = [self._file] if self._file.exists() else self._folder.glob("*.json")
        if (file := max(files, key=os.path.getmtime, default=None)) is None:
            return None
        try:
            listing = Listing(**json.loads(file.read_bytes()))
        except (OSError, ValueError, TypeError):
            raise GraphlabError(
                f"The patches that were shown cannot be read from {file}, so nothing was written."
                " Run graphlab fix again without --apply."
            ) from None
        return listing if listing.sources else None

    def keep(self, listing: Listing) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        write_whole(self._file, json.dumps(asdict(listing)))

    def forget(self) -> None:
        """An empty one takes its place, or `latest` would go back to one for other arguments."""
        if self._folder.exists():
            self.keep(Listing({}, [], {}))


def _name(key: object) -> str:
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]
