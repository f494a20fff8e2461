"""The count of calls into graphlab in one step of a loop, which no load on the machine disturbs."""

import gc
import runpy
import sys
from functools import partial
from pathlib import Path
from statistics import median

import pytest

import graphlab
from graphlab.recorder.torch_internals import autograd

PACKAGE = str(Path(graphlab.__file__).parent)
WORKLOADS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "workloads.py"))
WORKLOADS["lstm"] = partial(WORKLOADS["lstm"], length=5)


def calls_in(step):
    calls = []
    gc.disable()  # a collection under a profiler can crash Python 3.11.2
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    try:
        step()
    finally:
        sys.setprofile(None)
        gc.enable()
    return sum(code.co_filename.startswith(PACKAGE) for code in calls)


@pytest.mark.skipif(not autograd.SHOWS_RAW_SAVED, reason="this torch needs more rounds copied")
@pytest.mark.parametrize(
    ("name", "most"), [("mlp", 115), ("gan", 370), ("scaled_mlp", 280), ("lstm", 230)]
)
def test_a_step_that_repeats_makes_few_calls(name, most):
    with graphlab.record() as trace:
        step = WORKLOADS[name]("cpu")
        counts = [calls_in(step) for _ in range(100)]
    assert 0 < median(counts[-20:]) <= most
    assert not (trace.findings or trace.warnings or trace.notices)
