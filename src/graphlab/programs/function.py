"""A function as a program, run in this process."""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass

import torch

from graphlab.api.recording import Recording
from graphlab.gradients.random_state import seeded
from graphlab.gradients.repeating import repeatable
from graphlab.gradients.runs import Run, Settings
from graphlab.gradients.switches import switches_of_this_thread, switches_restored
from graphlab.gradients.watching import watch
from graphlab.programs.confinement import call_confined
from graphlab.programs.confinement.trial import Trial
from graphlab.programs.refusals import Refusals
from graphlab.programs.time_limit import time_limit
from graphlab.recorder.compiled.clean_slate import clean_slate
from graphlab.recorder.torch_internals.global_state import start_engine_threads


@dataclass(frozen=True)
class Function:
    """A function that takes no arguments and builds its own models."""

    function: Callable[[], object]

    def run(self, settings: Settings) -> Run:
        adopt_switches = switches_of_this_thread()

        def call(trial: Trial | None) -> Run:
            with switches_restored(), clean_slate():
                adopt_switches()
                torch.set_grad_enabled(True)
                # A pool of compilers would outlive the trial, and stay confined.
                torch._inductor.config.compile_threads = 1
                return run_here(self.function, settings, trial)

        start_engine_threads()  # So would they.
        try:
            with seeded(0), time_limit(settings.timeout), redirect_stdout(io.StringIO()):
                return call_confined(call) if settings.confined else call(None)
        except TimeoutError:
            return Run.out_of_time(settings)


def run_here(
    function: Callable[[], object], settings: Settings, trial: Trial | None, threads: bool = False
) -> Run:
    # Otherwise Inductor draws other random numbers than the same code does uncompiled.
    torch._inductor.config.fallback_random = True
    refusals = Refusals(function, trial)
    run, recording = Run(), Recording() if settings.record else None
    with ExitStack() as on_exit:
        on_exit.enter_context(repeatable())
        if recording is not None:
            recording.start(follow_threads=threads)
            on_exit.callback(recording.stop)
        try:
            watch(refusals.call, settings, run, recording)
        except (Exception, SystemExit):
            if run.error is None:
                raise
    run.timeline = recording.timeline if recording else None
    run.refusals = refusals.found()
    return run
