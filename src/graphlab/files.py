"""Writing a file whole or not at all."""

import os
import uuid
from pathlib import Path

from graphlab.errors import GraphlabError


def write_whole(path: str | os.PathLike[str], text: str) -> None:
    """Write `text` as UTF-8, so that a crash or a full disk leaves any earlier file intact."""
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        if target.exists() and not target.is_file():
            # A pipe or a device such as /dev/stdout must not be replaced.
            Path(path).write_text(text, encoding="utf-8", errors="backslashreplace")
            return
        try:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise GraphlabError(f"Cannot write {path}: {error.strerror}.") from None
