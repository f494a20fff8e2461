import gc
import os
import runpy
import textwrap

import pytest
import torch
from programs import PRELUDE, Outcome

import graphlab

# Subprocesses and kernels inherit this; threads only compete on models this small.
os.environ.setdefault("OMP_NUM_THREADS", "1")
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    if item.get_closest_marker("inductor"):
        from graphlab.lessons import why_no_inductor

        if reason := why_no_inductor():
            pytest.skip(reason)


@pytest.fixture
def write_program(tmp_path):
    """Write a program, with the usual imports on its first line, and return its path."""

    def write(source, name="train.py"):
        path = tmp_path / name
        path.write_text(PRELUDE + textwrap.dedent(source), encoding="utf-8")
        return path

    return write


@pytest.fixture
def run(write_program):
    """Record a program. A fault inside graphlab fails the test."""

    def run(source):
        path, error = write_program(source), None
        try:
            with graphlab.record() as trace:
                runpy.run_path(str(path))
        except RuntimeError as raised:
            error = raised
        finally:
            torch.set_grad_enabled(True)
        assert [notice for notice in trace.notices if "does not show" not in notice] == []
        return Outcome(path, trace, error)

    return run


@pytest.fixture
def no_cycle_collector():
    gc.disable()
    yield
    gc.enable()
