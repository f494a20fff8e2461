"""The process that runs a script: `python -m graphlab.programs.worker [FOLDER]`.

With a folder it carries out the request that lies there. With none it reads folders from its
input, and forks for each.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import pickle
import select
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path

from graphlab.gradients.random_state import seed_all
from graphlab.programs import checkpoints, edited_sources, interpreter, launcher
from graphlab.programs.function import run_here
from graphlab.programs.script import REQUEST, RESULT, TRACE
from graphlab.recorder.compiled.clean_slate import clean_slate
from graphlab.trace import file

_POLL_SECONDS = 0.01


def carry_out(folder: Path) -> None:
    script, settings, directory, environment = pickle.loads((folder / REQUEST).read_bytes())
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    path = os.fspath(script.path)
    interpreter.prepare(path, list(script.args), is_module=False)
    if script.checkout is not None:
        sys.meta_path.insert(0, script.checkout)
    source = edited_sources.install(script.sources, path)

    def execute() -> None:
        interpreter.execute(path, is_module=False, source=source)
        for thread in threading.enumerate():
            if not thread.daemon and thread is not threading.current_thread():
                thread.join()

    seed_all(0)
    with checkpoints.backed_up(folder):
        run = run_here(execute, settings, threads=True)
    if run.timeline is not None:
        file.save(run.timeline, folder / TRACE)
        run.timeline = None
    (folder / RESULT).write_bytes(pickle.dumps(run))


def serve() -> None:
    with clean_slate():  # It imports the compiler, which every run needs.
        gc.freeze()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    for line in sys.stdin:
        name, timeout = json.loads(line)
        try:
            print(json.dumps(_supervise(Path(name), timeout)), flush=True)
        except SystemExit:
            checkpoints.put_back(Path(name))  # Whoever asked may be gone.
            shutil.rmtree(name, ignore_errors=True)
            raise


def _supervise(folder: Path, timeout: float | None) -> int | None:
    """Fork a run and wait for it. However it ends, no process that it started survives."""
    child = os.fork()
    if child == 0:
        _be_the_child(folder)
    try:
        waited = 0.0
        while timeout is None or waited < timeout:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
            if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
                sys.exit()  # The input was closed, so whoever asked is gone.
            waited += _POLL_SECONDS
        return None
    finally:
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.killpg(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _be_the_child(folder: Path) -> None:
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        output = os.open(folder / launcher.OUTPUT, os.O_WRONLY | os.O_CREAT)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        carry_out(folder)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        carry_out(Path(sys.argv[1]))
    else:
        serve()
