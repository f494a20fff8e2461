"""Starting each run of a script in a process of its own.

Importing torch takes seconds. So on Linux one server imports it, and forks for each run.
Elsewhere a fork is unsafe or missing, and each run starts a new interpreter.
"""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, cast

FORKS = sys.platform == "linux"
OUTPUT = "output"
_WORKER = (sys.executable, "-m", "graphlab.programs.worker")

_server: subprocess.Popen[str] | None = None
_lock = threading.Lock()


def environment() -> dict[str, str]:
    """Ours, with sets in the same order in every run, and no plot that waits to be closed."""
    return {"PYTHONHASHSEED": "0", **os.environ, "MPLBACKEND": "Agg"}


def launch(folder: Path, timeout: float | None) -> int | None:
    """Carry out the request in `folder`. Returns the exit code, or None if time ran out."""
    if not FORKS:
        return _spawn(folder, timeout)
    with _lock:
        try:
            server = _running_server()
            print(json.dumps([str(folder), timeout]), file=server.stdin, flush=True)
            reply = cast(IO[str], server.stdout).readline()
            return json.loads(reply) if reply else server.wait()
        except BaseException:
            _stop_server()
            raise


def _spawn(folder: Path, timeout: float | None) -> int | None:
    with (folder / OUTPUT).open("wb") as output:
        try:
            return subprocess.call(
                [*_WORKER, str(folder)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment(),
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            return None


def _running_server() -> subprocess.Popen[str]:
    global _server
    if _server is None or _server.poll() is not None:
        _stop_server()
        # In a session of its own, so that Ctrl-C reaches this process alone, which then tidies up.
        _server = subprocess.Popen(
            _WORKER,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment(),
            text=True,
            start_new_session=True,
        )
    return _server


@atexit.register
def _stop_server() -> None:
    global _server
    server, _server = _server, None
    if server is not None:
        with server:
            server.terminate()
