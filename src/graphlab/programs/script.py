"""A script as a program, run in a process of its own."""

from __future__ import annotations

import os
import pickle
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import getattr_static
from pathlib import Path

from graphlab.errors import GraphlabError
from graphlab.gradients.random_state import seed_all
from graphlab.gradients.runs import Run, Settings
from graphlab.programs import confinement, edited_sources, interpreter, launcher, worker
from graphlab.programs.checkouts import Checkout
from graphlab.programs.confinement import children
from graphlab.programs.confinement.diversions import diverted
from graphlab.programs.confinement.trial import Trial, Way
from graphlab.programs.function import run_here
from graphlab.programs.refusals import is_beyond_the_view
from graphlab.recorder.compiled.clean_slate import uncached_compiles
from graphlab.recorder.source.sites import is_users_file
from graphlab.trace import file
from graphlab.trace.credentials import masked

_RESULT, _TRACE = "result", "trace"


@dataclass(frozen=True)
class Script:
    """A script and its arguments. `sources` stand in for the files whose paths they are under.

    If it has a `home`, then `path` is the name of a module, which is looked for there first.
    """

    path: str | os.PathLike[str]
    args: Sequence[str] = ()
    sources: Mapping[str, str] = field(default_factory=dict)
    checkout: Checkout | None = None
    home: str | None = None

    def __post_init__(self) -> None:
        interpreter.require(os.fspath(self.path), self.home)

    def edited(self, sources: Mapping[str, str]) -> Script:
        """The same program with other text in some files. Nothing is written to them."""
        return replace(self, sources={**self.sources, **sources})

    def run(self, settings: Settings) -> Run:
        ways: Sequence[Way | None] = confinement.ways() if settings.confined else [None]
        for way in ways:
            with launcher.scratch_folder() as (supervisor, folder):
                worker.Start(os.getcwd(), launcher.environment(), way).write(folder)
                (folder / worker.REQUEST).write_bytes(pickle.dumps(partial(self._run, settings)))
                code = supervisor.launch(folder, settings.timeout)
                if code is None:
                    return Run.out_of_time(settings)
                if (folder / worker.STARTED).exists():
                    run = _outcome(folder, code)
                    if way == ways[-1] or not any(map(is_beyond_the_view, run.refusals)):
                        return run
                reason = _last_line(folder)
        raise GraphlabError(f"Cannot start a run of {self.path}. {reason}")

    def _run(self, settings: Settings, folder: Path, trial: Trial | None) -> None:
        """This is the worker's part."""
        target, is_module = os.fspath(self.path), self.home is not None
        interpreter.prepare(target, list(self.args), is_module, self.home)
        if self.checkout is not None:
            sys.meta_path.insert(0, self.checkout)
        source = edited_sources.install(self.sources, target)

        def execute() -> None:
            interpreter.execute(target, is_module, source)
            interpreter.wait_for_threads()

        seed_all(0)
        started = threading.Event()
        # A clean slate would ask for CUDA's devices before the script has chosen among them.
        with uncached_compiles(), diverted(children.noting_starts(started.set)):
            run = run_here(execute, settings, trial, threads=True)
        run.files, run.starts_processes = _users_modules(), started.is_set()
        if run.timeline is not None:
            file.save(run.timeline, folder / _TRACE)
            run.timeline = None
        (folder / _RESULT).write_bytes(pickle.dumps(run))


def _outcome(folder: Path, code: int) -> Run:
    if not (folder / _RESULT).exists():
        return Run(error=f"The process ended with code {code}. {_last_line(folder)}".strip())
    run: Run = pickle.loads((folder / _RESULT).read_bytes())
    if (folder / _TRACE).exists():
        run.timeline = file.load(folder / _TRACE)
    if run.error and run.error.startswith("SystemExit"):
        run.error = f"{run.error}. {_last_line(folder)}".strip()
    return run


def _last_line(folder: Path) -> str:
    """A program that exits on its own, as argparse does, has printed the reason last."""
    output = folder / worker.OUTPUT
    text = output.read_text("utf-8", "replace") if output.exists() else ""
    return masked(text.strip().rpartition("\n")[2])


def _users_modules() -> list[str]:
    members = (getattr_static(each, "__file__", None) for each in list(sys.modules.values()))
    files = (each for each in members if isinstance(each, str) and os.path.isabs(each))
    return list(filter(is_users_file, files))
