"""The process that starts each run of a script, and ends it if whoever asked for it is gone.

Importing torch takes seconds, so where it can, it imports torch once and forks for each run.
"""

from __future__ import annotations

import gc
import io
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from graphlab.programs import worker
from graphlab.programs.confinement.linux import call
from graphlab.programs.confinement.trial import SCRATCH

_POLL_SECONDS = 0.01
_TIDYING_POLLS = 15
_SET_CHILD_SUBREAPER = 36

Poll = Callable[[], int | None]


def serve() -> None:
    # Copies, since a library may print on import, and a fork would inherit `sys.stdin` locked.
    replies, lines = os.dup(1), queue.Queue[bytes]()
    os.dup2(2, 1)
    threading.Thread(target=_listen, args=(io.FileIO(os.dup(0)), lines), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if sys.platform == "linux":
        with suppress(OSError):
            call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    scratch = tempfile.TemporaryDirectory(None, "graphlab-", SCRATCH, ignore_cleanup_errors=True)
    with scratch as root, suppress(BrokenPipeError):
        os.write(replies, f"{json.dumps(root)}\n".encode())
        while line := lines.get():
            name, timeout, forks = json.loads(line)
            start = _fork if forks and _can_fork() else _spawn
            code = _supervise(*start(Path(name)), timeout, lines)
            os.write(replies, f"{json.dumps(code)}\n".encode())


def _listen(requests: io.FileIO, lines: queue.Queue[bytes]) -> None:
    while line := requests.readline().strip():
        lines.put(line)
    lines.put(b"")


def _supervise(
    child: int, poll: Poll, timeout: float | None, lines: queue.Queue[bytes]
) -> int | None:
    """However a run ends, no process that it started survives."""
    started, code = time.monotonic(), None
    try:
        while (code := poll()) is None and (
            timeout is None or time.monotonic() < started + timeout
        ):
            with suppress(queue.Empty):
                lines.get(timeout=_POLL_SECONDS)
                sys.exit()
        return code
    finally:
        if sys.platform != "win32":
            _end_group(child, is_running=code is None)
        elif code is None:
            subprocess.run(["taskkill", "/T", "/F", "/PID", str(child)], capture_output=True)
        while code is None and poll() is None:
            time.sleep(_POLL_SECONDS)
        _end_orphans()


def _end_group(child: int, is_running: bool) -> None:
    """SIGTERM spares the tracker of multiprocessing, which then frees the run's shared memory."""
    with suppress(ProcessLookupError, PermissionError):
        if is_running:
            os.kill(child, signal.SIGKILL)
        for _ in range(_TIDYING_POLLS):
            os.killpg(child, signal.SIGTERM)
            time.sleep(_POLL_SECONDS)
        os.killpg(child, signal.SIGKILL)


def _end_orphans() -> None:
    """On Linux this process inherits those that have left the run's group."""
    with suppress(OSError):
        while orphans := Path(f"/proc/self/task/{os.getpid()}/children").read_text().split():
            for orphan in map(int, orphans):
                os.kill(orphan, signal.SIGKILL)
                os.waitpid(orphan, 0)


def _spawn(folder: Path) -> tuple[int, Poll]:
    with (folder / worker.OUTPUT).open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, worker.__file__, str(folder)],
            stdout=output,
            stderr=output,
            env=worker.Start.read(folder).environment,
            start_new_session=True,
        )
    return process.pid, process.poll


def _fork(folder: Path) -> tuple[int, Poll]:
    if (child := _fork_quietly()) == 0:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        output = os.open(folder / worker.OUTPUT, os.O_WRONLY | os.O_CREAT)
        os.dup2(output, 1)
        os.dup2(output, 2)
        worker.work(folder)
    with suppress(OSError):
        os.setpgid(child, child)  # here too, or it could be killed before it has a group

    def poll() -> int | None:
        ended, status = os.waitpid(child, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if ended else None

    return child, poll


@cache
def _can_fork() -> bool:
    """Import all that a run needs. No fork can use CUDA if any of it has asked for a device."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # Each run gets the user's environment back.
    from graphlab.programs import script  # noqa: F401
    from graphlab.recorder.compiled.clean_slate import uncached_compiles
    from graphlab.recorder.torch_internals.global_state import is_in_bad_fork

    with uncached_compiles():  # It imports the compiler.
        gc.freeze()
    if (child := _fork_quietly()) == 0:
        os._exit(is_in_bad_fork())
    return os.waitpid(child, 0)[1] == 0


def _fork_quietly() -> int:
    """Python warns of the listening thread, which holds nothing that a run needs."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


if __name__ == "__main__":
    serve()
