"""A trial in the user's own process leaves that as it was. One of a script can choose its GPU."""

import logging
import os
import sys
import threading
import types
from pathlib import Path

import pytest
import torch
from confinement_support import choose_way

from graphlab.gradients.runs import Settings
from graphlab.programs import Function, Script, launcher


@pytest.fixture(params=["landlock", "python"])
def confined(request, project, monkeypatch):
    choose_way(monkeypatch, request.param)
    return lambda function, **settings: Function(function).run(Settings(**settings))


def test_files_that_were_open_get_nothing_and_work_afterwards(confined):
    logger, handler = logging.getLogger("kept"), logging.FileHandler("out/train.log")
    logger.addHandler(handler)
    with open("log.txt", "a") as log:

        def train():
            print("trial", file=log)
            logger.error("trial")
            log.close()

        log.write("before\n")
        assert confined(train).error is None
        log.write("after\n")
    logger.error("after")
    logger.removeHandler(handler)
    handler.close()
    assert Path("log.txt").read_text() == "old\nbefore\nafter\n"
    assert Path("out/train.log").read_text() == "after\n"


def test_the_process_is_as_it_was_and_other_threads_go_on_writing(confined, project):
    asked, written = threading.Event(), threading.Event()
    write = lambda: (asked.wait(), (project / "autosave").write_text("kept"), written.set())  # noqa: E731
    threading.Thread(target=write, daemon=True).start()

    def train():
        os.chdir("out")
        os.environ["SEED"] = "1"
        asked.set()
        written.wait()

    before = os.getcwd(), dict(os.environ), open, os.remove
    assert confined(train).error is None
    assert (os.getcwd(), dict(os.environ), open, os.remove) == before
    assert Path("autosave").read_text() == "kept"


def test_a_thread_that_outlives_its_trial_cannot_write(confined, project):
    over, errors = threading.Event(), []

    def save_later():
        over.wait()
        try:
            (project / "log.txt").write_text("")
        except OSError as error:
            errors.append(error)

    saver = threading.Thread(target=save_later)
    confined(saver.start)
    over.set()
    saver.join()
    assert errors and Path("log.txt").read_text() == "old\n"


def test_it_has_the_callers_switches(confined):
    seen = []
    with torch.device("meta"), torch.autocast("cpu"):
        confined(
            lambda: seen.extend([torch.empty(1).device.type, torch.is_autocast_enabled("cpu")])
        )
    assert seen == ["meta", True]


# torch's rule, in torch/csrc/cuda/Module.cpp: counting the devices spoils every later fork.
LIKE_CUDA = """
import os, torch
asked = []
def is_available():
    if os.environ.get("PYTORCH_NVML_BASED_CUDA_CHECK") != "1":
        asked.append(os.getpid())
    return False
torch.cuda.is_available, torch.cuda.asked = is_available, asked
torch.cuda._is_in_bad_fork = lambda: any(each != os.getpid() for each in asked)
"""


@pytest.mark.skipif(not launcher.FORKS, reason="needs fork")
@pytest.mark.parametrize(
    ("on_import", "check"),
    [("", "not torch.cuda.asked"), ("is_available()", "not torch.cuda._is_in_bad_fork()")],
)
def test_a_script_finds_cuda_untouched(project, monkeypatch, on_import, check):
    (project / "sitecustomize.py").write_text(LIKE_CUDA + on_import)
    (project / "train.py").write_text(f"import torch\nassert {check}")
    monkeypatch.setenv("PYTHONPATH", str(project), prepend=os.pathsep)
    monkeypatch.setattr(launcher, "_supervisor", launcher.Supervisor())
    try:
        assert Script("train.py").run(Settings(record=True)).error is None
    finally:
        launcher._supervisor.stop()


def test_each_trial_has_a_wandb_run_of_its_own_and_the_users_stays_current(confined, monkeypatch):
    wandb = types.ModuleType("wandb")
    exec("def init(**options):\n    global run\n    run = options", vars(wandb))
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    wandb.init(lr=1)
    seen = []
    confined(lambda: (wandb.init(lr=2), seen.append(wandb.run)))
    assert (seen, wandb.run) == ([{"lr": 2, "mode": "disabled"}], {"lr": 1})
