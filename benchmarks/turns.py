"""Timing several jobs against each other on a machine whose speed drifts.

A recording patches torch for the whole process, so each job has a process of its own. They take
short turns on one core, and a slow second therefore slows them all alike.
"""

import multiprocessing
import os
import statistics
import time
from contextlib import suppress

# By default glibc hands freed activations back to the system, or not, by the luck of the heap's
# layout. The page faults that follow can outweigh all that is being measured.
STEADY_MALLOC = {"MALLOC_TRIM_THRESHOLD_": str(2**32), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def _serve(pipe):
    """Answer a job by setting it up, and None by timing its next turn."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with suppress(EOFError):
        while True:
            job = pipe.recv()
            if job is not None:
                turns = job()
            start = time.perf_counter()
            has_more = next(turns, False) is None
            pipe.send((time.perf_counter() - start, has_more))


class Workers:
    def __init__(self, count):
        os.environ.update(STEADY_MALLOC)
        context = multiprocessing.get_context("spawn")
        self._pipes = []
        for _ in range(count):
            ours, theirs = context.Pipe()
            context.Process(target=_serve, args=(theirs,), daemon=True).start()
            self._pipes.append(ours)

    def ratios(self, jobs, rounds):
        """The first job's median seconds, and each job's time over the first's, round by round.

        A job is a generator function. It yields once it is set up, and then after each turn.
        """
        times = [self._round(jobs, shift) for shift in range(rounds)]
        base = next(iter(jobs))
        return statistics.median(each[base] for each in times), {
            name: [each[name] / each[base] for each in times] for name in jobs
        }

    def _round(self, jobs, shift):
        # The jobs move from process to process, in case one process is the faster.
        pipes = self._pipes
        running = {name: pipes[(at + shift) % len(pipes)] for at, name in enumerate(jobs)}
        for name, pipe in running.items():
            pipe.send(jobs[name])
            pipe.recv()
        seconds = dict.fromkeys(jobs, 0.0)
        while running:
            for name, pipe in list(running.items()):
                pipe.send(None)
                elapsed, has_more = pipe.recv()
                seconds[name] += elapsed
                if not has_more:
                    del running[name]
        return seconds
