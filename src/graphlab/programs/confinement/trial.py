"""The scratch folder of one run, which also holds the list of what the run was refused."""

from __future__ import annotations

import errno
import getpass
import json
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Way = Literal["namespaces", "landlock", "python"]
Lines = list[tuple[str, int, str]]  # file, line and function, from the inside out

# On macOS the usual temporary folder leaves no room for the path of a socket.
SCRATCH = "/tmp" if sys.platform == "darwin" else None
REFUSAL = "graphlab does not let a trial run"
_CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
_CACHES_AT_HOME = (".triton", ".nv", ".cache/torch/kernels", ".cache/torch_extensions")

listeners: list[Callable[[OSError], None]] = []  # They hear each refusal in this process.


@dataclass(frozen=True)
class Trial:
    """`shared` are the only folders that are written in place."""

    folder: Path
    way: Way
    shared: tuple[str, ...]

    @classmethod
    def start(cls, folder: Path, way: Way, *more: str) -> Trial:
        for name in ("t", "upper", "bound"):
            (folder / name).mkdir(exist_ok=True)
        shared = [os.path.realpath(each) for each in (str(folder), *_compilers_caches(), *more)]
        return cls(folder.resolve(), way, tuple(dict.fromkeys(filter(os.path.isdir, shared))))

    @property
    def temporary(self) -> str:
        """Its name is short, as the path of a socket in it must be."""
        return str(self.folder / "t")

    def refuse(self, deed: str, number: int = errno.EACCES) -> OSError:
        """Note a deed, such as "connect to example.org:443", and give the error to raise."""
        stack = traceback.walk_stack(sys._getframe())
        lines = [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in stack]
        with suppress(OSError), (self.folder / "refused").open("a", encoding="utf-8") as file:
            print(json.dumps([deed, lines]), file=file)  # It fails if the trial is over.
        error = OSError(number, f"{REFUSAL} {deed}")
        for listen in listeners:
            listen(error)
        return error

    def refused(self) -> list[tuple[str, Lines]]:
        file = self.folder / "refused"
        rows: Any = file.read_text("utf-8").split("\n")[:-1] if file.exists() else []
        return [
            (deed, list(map(tuple, lines))) for deed, lines in map(json.loads, dict.fromkeys(rows))
        ]


def _compilers_caches() -> list[str]:
    """They hold no work of the user's, and without them each run would build every kernel anew."""
    try:
        user = re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
    except (KeyError, ImportError, OSError):
        user = f"uid_{os.getuid()}" if hasattr(os, "getuid") else "unknown_user"
    inductors = os.path.join(tempfile.gettempdir(), f"torchinductor_{user}")
    with suppress(OSError):
        os.mkdir(inductors)
    chosen = filter(None, map(os.environ.get, _CACHE_VARIABLES))
    return [inductors, *chosen, *(os.path.expanduser(f"~/{each}") for each in _CACHES_AT_HOME)]
