import gc
import os
import runpy
import textwrap

import pytest
import torch
from programs import PRELUDE, Outcome

import graphlab

pytest_plugins = ["device_support"]

# Subprocesses and kernels inherit this; threads only compete on models this small.
os.environ.setdefault("OMP_NUM_THREADS", "1")
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("inductor"):
        from graphlab.lessons import why_no_inductor

        if reason := why_no_inductor():
            pytest.skip(reason)


def is_expected(notice):
    return torch.__version__ < "2.10" and "does not show what saved-tensor hooks keep" in notice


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
        assert [notice for notice in trace.notices if not is_expected(notice)] == []
        return Outcome(path, trace, error)

    return run


@pytest.fixture
def no_cycle_collector():
    gc.disable()
    yield
    gc.enable()
