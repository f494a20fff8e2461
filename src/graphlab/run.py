"""`graphlab run`: record an unchanged program, and report however it ends."""

from __future__ import annotations

import atexit
import json
import os
import signal
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING

from graphlab import script
from graphlab.errors import GraphlabError
from graphlab.files import write_whole
from graphlab.imports import after_import
from graphlab.record.tracebacks import hide_recorder
from graphlab.traces import Trace

if TYPE_CHECKING:
    from graphlab.recording import Recording

_OWN_FILES = (__file__, script.__file__)


@dataclass
class Outputs:
    json: Path | None = None
    html: Path | None = None
    trace: Path | None = None

    @classmethod
    def checked(cls, program: str, **names: str | None) -> Outputs:
        """Refuse now what could not be written after hours of training."""
        paths = {kind: _own_path(name) for kind, name in names.items() if name is not None}
        taken = {Path(program).resolve(): "the script"}
        for kind, path in paths.items():
            if path.is_dir() or not path.parent.is_dir():
                cause = "it is a folder" if path.is_dir() else "its folder does not exist"
                raise GraphlabError(f"Cannot write {names[kind]}: {cause}.")
            if other := taken.get(path.resolve()):
                raise GraphlabError(f"--{kind} {names[kind]} would overwrite {other}.")
            taken[path.resolve()] = f"the --{kind} file"
        return cls(**paths)

    def write(self, trace: Trace) -> None:
        report = {"findings": [finding.to_dict() for finding in trace.findings]}
        writers = (
            (self.json, lambda path: write_whole(path, json.dumps(report, indent=2) + "\n")),
            (self.trace, trace.save),
            (self.html, trace.to_html),
        )
        for path, write in writers:
            try:
                if path is not None:
                    write(path)
            except Exception as error:  # the other files and the exit code must survive it
                print(
                    f"graphlab: {path.name if path else ''} not written. {error}", file=sys.stderr
                )


def _own_path(name: str) -> Path:
    """Absolute, as the script may change directory; and one for each rank under torchrun."""
    path = Path(name).absolute()
    rank, ranks = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "1")
    return (
        path.with_suffix(f".rank{rank}{path.suffix}") if rank.isdigit() and ranks != "1" else path
    )


def run(target: str, is_module: bool, outputs: Outputs) -> int:
    recording: Recording | None = None
    process = os.getpid()
    reported = threading.Lock()

    def start() -> None:
        nonlocal recording
        from graphlab.recording import Recording

        if os.getpid() == process:
            recording = Recording()
            recording.start(follow_threads=True)

    def report() -> None:
        if os.getpid() == process and reported.acquire(blocking=False):
            if recording:
                recording.stop()
            trace = recording.trace if recording else Trace()
            outputs.write(trace)
            prefix = "\ngraphlab: " if trace.findings else ""
            print(f"{prefix}{trace}", file=sys.stderr, flush=True)

    def terminate(number: int, _: FrameType | None) -> None:
        report()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    def show_error(kind: type[BaseException], error: BaseException, _: object) -> None:
        programs_hook(kind, error.with_traceback(traceback), traceback)

    # At exit the traceback has been printed, and the program's threads have ended.
    atexit.register(report)
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, terminate)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: _drop_handler(terminate))
    # Not before, since a script may set variables such as OMP_NUM_THREADS ahead of its import.
    after_import("torch", start)
    try:
        script.execute(target, is_module)
    except SystemExit:
        raise
    except BaseException as error:
        if recording:
            recording.finding_for(error)
        hide_recorder(error)
        traceback = error.__traceback__
        while traceback and traceback.tb_frame.f_code.co_filename in _OWN_FILES:
            traceback = traceback.tb_next
        # The interpreter prints it and picks the exit code, as it would without graphlab.
        programs_hook, sys.excepthook = sys.excepthook, show_error
        raise
    return 0


def _drop_handler(handler: object) -> None:
    if signal.getsignal(signal.SIGTERM) is handler:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
