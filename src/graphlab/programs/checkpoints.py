"""Undoing `torch.save`, so that a trial run neither replaces a checkpoint nor resumes from one."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import torch

from graphlab.recorder.intercept.patching import replace

_NOTE = "saved-to"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder for one run. At the end, the files that were `backed_up` into it are put back."""
    with tempfile.TemporaryDirectory(prefix="graphlab-") as name:
        try:
            yield Path(name)
        finally:
            put_back(Path(name))


@contextmanager
def backed_up(folder: Path) -> Iterator[None]:
    """Before `torch.save` first writes to a path, note in `folder` what was there."""
    save, seen = torch.save, set()

    @wraps(save)
    def save_after_backup(obj: object, f: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(f, str | os.PathLike) and (path := Path(f).resolve()) not in seen:
            seen.add(path)
            backup = Path(tempfile.mkdtemp(dir=folder))
            if path.is_file():
                shutil.copy2(path, backup / "file")
            if path.is_file() or not path.exists():
                (backup / _NOTE).write_bytes(bytes(path))
        save(obj, f, *args, **kwargs)

    undo = replace(torch, "save", save_after_backup)
    try:
        yield
    finally:
        undo()


def put_back(folder: Path) -> None:
    for note in folder.glob(f"*/{_NOTE}"):
        path, backup = Path(os.fsdecode(note.read_bytes())), note.with_name("file")
        if backup.exists():
            shutil.copy2(backup, path)
        else:
            path.unlink(missing_ok=True)
