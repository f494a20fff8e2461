"""Writing a file whole or not at all."""

import os
import shutil
import uuid
from pathlib import Path

from graphlab.errors import GraphlabError


def write_whole(path: str | os.PathLike[str], text: str | bytes) -> None:
    """Write bytes, or text as UTF-8, so that a crash leaves any earlier file intact."""
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        if target.exists() and not target.is_file():
            # A pipe or a device such as /dev/stdout must not be replaced.
            _write(Path(path), text)
            return
        try:
            _write(draft, text)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise GraphlabError(f"Cannot write {path}: {error.strerror}.") from None


def _write(path: Path, text: str | bytes) -> None:
    if isinstance(text, bytes):
        path.write_bytes(text)
    else:
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
