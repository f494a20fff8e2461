import queue
import sys
import threading

import pytest
import torch

import graphlab
from graphlab import lessons
from graphlab.recorder.compiled.progress import Progress, reporting, task
from graphlab.recorder.torch_internals import compile_phases


class Listener:
    def __init__(self):
        self.reports = queue.Queue()
        self.listening = reporting(self.reports.put, every=0.005)

    def now(self):
        """What a report says that was made after this call began."""
        for _ in range(self.reports.qsize() + 2):
            report = self.reports.get(timeout=60)
        return report.doing


def test_a_report_reads_as_one_line():
    assert str(Progress(("Training", "Compiling"), 12.4)) == "Training · Compiling · 12 s"
    assert str(Progress((), 3.0)) == "3 s"


def test_the_innermost_listener_hears_the_tasks_and_no_thread_outlives_an_interrupt():
    outer, inner, threads = Listener(), Listener(), set(threading.enumerate())
    with outer.listening:
        with pytest.raises(KeyboardInterrupt), task(lambda: "one"), inner.listening:
            with task(lambda: "two"):
                assert (inner.now(), outer.now()) == (("one", "two"), ())
            raise KeyboardInterrupt
        with task(lambda: "three"):
            assert outer.now() == ("three",)
    assert set(threading.enumerate()) <= threads


def test_training_counts_its_steps():
    listener, heard = Listener(), []
    with listener.listening:
        lessons.get("bigan").train(
            "second_forward", steps=2, progress=lambda _: heard.extend(listener.now())
        )
    assert heard == [f"Training second_forward: {done} of 2 steps done" for done in (1, 2)]


def test_a_compile_is_reported_phase_by_phase():
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.aot_autograd import make_boxed_func

    listener, heard = Listener(), []

    def compiler(graph, _):
        heard.extend(listener.now())
        return make_boxed_func(graph)

    def backend(graph, inputs):
        heard.extend(listener.now())
        return aot_autograd(fw_compiler=compiler)(graph, inputs)

    x = torch.ones(2, requires_grad=True)
    with graphlab.clean_slate(), listener.listening:
        torch.compile(lambda x: x.sin().sum(), backend=backend)(x).backward()
        assert listener.now() == ()
    assert heard == [
        "Compiling: reading the Python code",
        "Compiling: planning the forward and the backward",
        "Compiling the backward: preparing its operations",
    ]
    assert torch.equal(x.grad, x.cos())


@pytest.mark.parametrize("name", compile_phases._PHASES)
def test_this_torch_has_the_function_that_marks_each_phase(name):
    module, _, function = name.rpartition(".")
    __import__(module)
    with open(sys.modules[module].__file__, encoding="utf-8") as source:
        assert function == "<module>" or f"def {function}(" in source.read()
