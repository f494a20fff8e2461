"""A function as a program, run in this process."""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass

import torch

from graphlab.api.recording import Recording
from graphlab.gradients.edits.runs import Run, Settings
from graphlab.gradients.edits.watching import watch
from graphlab.gradients.random_state import seeded
from graphlab.gradients.switches import switches_restored
from graphlab.programs.checkpoints import backed_up, scratch_folder
from graphlab.programs.time_limit import time_limit
from graphlab.recorder.compiled.clean_slate import clean_slate


@dataclass(frozen=True)
class Function:
    """A function that takes no arguments and builds its own models."""

    function: Callable[[], object]

    def run(self, settings: Settings) -> Run:
        with scratch_folder() as folder, backed_up(folder), seeded(0), switches_restored():
            torch.set_grad_enabled(True)
            try:
                with time_limit(settings.timeout), redirect_stdout(io.StringIO()):
                    return run_here(self.function, settings)
            except TimeoutError:
                return Run.out_of_time(settings)


def run_here(function: Callable[[], object], settings: Settings, *, threads: bool = False) -> Run:
    """Watch one call, on which nothing that an earlier run compiled has any bearing."""
    with clean_slate():
        # Otherwise Inductor draws other random numbers than the same code does uncompiled.
        torch._inductor.config.fallback_random = True
        if not settings.record:
            return watch(function, settings)
        recording = Recording()
        recording.start(follow_threads=threads)
        try:
            run = watch(function, settings, recording)
        finally:
            recording.stop()
        run.timeline = recording.timeline
        return run
