"""Giving each trial run a throw-away view of the files, and no way to a server.

With "namespaces", Linux provides both, for native code and child processes too. Otherwise Python's
file functions and the usual native ones are led into an overlay. What gets past them is refused,
by the kernel with "landlock", and by an audit hook with "python". It imports no torch.
"""

from __future__ import annotations

import errno
import multiprocessing.util
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from graphlab.programs.confinement import (
    audit,
    children,
    landlock,
    leftovers,
    namespaces,
    native_files,
    network,
    own_thread,
    python_files,
)
from graphlab.programs.confinement.diversions import Detours, diverted
from graphlab.programs.confinement.overlay import Overlay
from graphlab.programs.confinement.trial import SCRATCH, Trial, Way

Result = TypeVar("Result")

_for_good = ExitStack()


def ways() -> list[Way]:
    """Those that this system may offer, with the best first. The last always works."""
    last: Way = "landlock" if landlock.version() else "python"
    return ["namespaces", last] if sys.platform == "linux" else [last]


def enter(folder: Path, way: Way) -> Trial:
    """Begin to confine this process, which must not have started a thread. `join` does the rest."""
    trial = Trial.start(folder, way)
    if way == "namespaces":
        namespaces.enter(trial)
    os.environ.update(network.OFFLINE)
    return trial


def join(trial: Trial) -> None:
    _for_good.enter_context(_confined(trial, frozenset(), {}))


def call_confined(function: Callable[[Trial], Result]) -> Result:
    """Confine one call in this process, with the threads and workers that it starts."""
    with TemporaryDirectory(None, "graphlab-", SCRATCH, ignore_cleanup_errors=True) as folder:
        return _call_confined(function, Path(folder))


def _call_confined(function: Callable[[Trial], Result], folder: Path) -> Result:
    # Its folder for sockets is made once, and must outlast the trial.
    trial = Trial.start(folder, ways()[-1], multiprocessing.util.get_temp_dir())  # type: ignore[attr-defined]

    def call(more: Detours) -> Result:
        outsiders = frozenset(_python_threads()) - {threading.get_ident()}
        with leftovers.process_kept(outsiders), _confined(trial, outsiders, more):
            return function(trial)

    if trial.way == "python":
        return call(leftovers.DETOURS)
    return own_thread.call_on_own_thread(lambda: call({**leftovers.DETOURS, **own_thread.DETOURS}))


@contextmanager
def _confined(trial: Trial, outsiders: frozenset[int], more: Detours) -> Iterator[None]:
    detours = {**network.detours(trial), "numpy:memmap.__new__": native_files.map_privately, **more}
    with ExitStack() as on_exit:
        if trial.way == "namespaces":
            detours |= dict.fromkeys(("os:rename", "os:replace"), _rename_across_mounts)
        else:
            overlay = Overlay(str(trial.folder / "upper"), trial.shared)
            detours |= python_files.detours(overlay, trial.temporary)
            detours |= native_files.detours(overlay)
            detours |= children.detours(trial, join)
            os.environ["TMPDIR"] = trial.temporary
        if trial.way == "landlock":
            landlock.restrict_this_thread(trial.shared)
        elif trial.way == "python":
            on_exit.enter_context(audit.refusing_writes(trial, outsiders))
        on_exit.enter_context(diverted(detours, outsiders))
        yield


def _python_threads() -> Iterator[int]:
    """Autograd's own threads are not among them, for they work for whoever calls backward."""
    for thread in threading.enumerate():
        if thread.ident is not None and not isinstance(thread, threading._DummyThread):
            yield thread.ident


def _rename_across_mounts(rename: Any, src: Any, dst: Any, **options: Any) -> None:
    """The view has more mounts than the disk, and needs privilege to move an old folder."""
    try:
        rename(src, dst, **options)
    except OSError as error:
        if error.errno != errno.EXDEV or options:
            raise
        if os.path.isdir(src) and not os.path.islink(src):
            if os.path.isdir(dst):
                os.rmdir(dst)
            shutil.copytree(src, dst, symlinks=True)
            shutil.rmtree(src)
        else:
            shutil.copy2(src, dst, follow_symlinks=False)
            os.unlink(src)
