"""Handing each run of a script to the supervisor, which outlives this process if that is killed."""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from graphlab.errors import GraphlabError

FORKS = sys.platform == "linux"  # elsewhere a fork is unsafe or missing


class Supervisor:
    def __init__(self) -> None:
        # In a group of its own, so that Ctrl-C reaches this process alone, which then tidies up.
        # By its path, since with -m a file of the user's could be imported, and run unconfined.
        self._process = subprocess.Popen(
            [sys.executable, str(Path(__file__).with_name("supervisor.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment(),
            text=True,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self.scratch: str = self._reply()

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def launch(self, folder: Path, timeout: float | None) -> int | None:
        """Carry out the request in `folder`. Returns the exit code, or None if time ran out."""
        print(json.dumps([str(folder), timeout, FORKS]), file=self._process.stdin, flush=True)
        return self._reply()

    def stop(self) -> None:
        """Closing its input is not enough, as a fork of this process may hold that open."""
        with suppress(OSError), self._process:
            print(file=self._process.stdin, flush=True)

    def _reply(self) -> Any:
        if line := cast(IO[str], self._process.stdout).readline():
            return json.loads(line)
        code = self._process.wait()
        raise GraphlabError(f"The process that starts each run has ended, with code {code}.")


_supervisor: Supervisor | None = None
_lock = threading.Lock()


def environment() -> dict[str, str]:
    """Ours, with sets in one order, output that takes any character, and no plot that waits."""
    printing = {"PYTHONIOENCODING": "utf-8:backslashreplace", "MPLBACKEND": "Agg"}
    return {"PYTHONHASHSEED": "0", **os.environ, **printing}


@contextmanager
def scratch_folder() -> Iterator[tuple[Supervisor, Path]]:
    """A folder for one run. The supervisor removes it if this process cannot."""
    global _supervisor
    with _lock:
        if _supervisor is None or not _supervisor.is_running:
            _stop_supervisor()
            _supervisor = Supervisor()
        root = _supervisor.scratch
        with tempfile.TemporaryDirectory(prefix="", dir=root, ignore_cleanup_errors=True) as name:
            try:
                yield _supervisor, Path(name)
            except BaseException:
                _stop_supervisor()
                raise


@atexit.register
def _stop_supervisor() -> None:
    global _supervisor
    supervisor, _supervisor = _supervisor, None
    if supervisor is not None:
        supervisor.stop()
