"""The fixtures and markers of the tests that need an accelerator.

A plain run uses the machine's own accelerator, and skips these tests where there is none.
`pytest --stand-in` runs only these tests, on the device in stand_in/.
"""

import warnings
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import stand_in
import torch

WHY_NO_ACCELERATOR = pytest.StashKey[str]()

EVERY_DEVICE = ["cpu", pytest.param("accelerator", marks=pytest.mark.accelerator)]


def pytest_addoption(parser):
    parser.addoption(
        "--stand-in",
        action="store_true",
        help="run only the tests that need an accelerator, on a stand-in (built on first use)",
    )


def pytest_configure(config):
    reason = "There is no accelerator here; `pytest --stand-in` runs this test on a stand-in."
    if config.getoption("--stand-in"):
        from stand_in import build

        reason = build.why_not_buildable() or build.install()
    config.stash[WHY_NO_ACCELERATOR] = reason


def pytest_generate_tests(metafunc):
    names = set(metafunc.fixturenames)
    if "default_device" in names and names.isdisjoint({"accelerator", "device"}):
        metafunc.parametrize("default_device", EVERY_DEVICE, indirect=True)


@pytest.hookimpl(tryfirst=True)  # before -m reads the markers
def pytest_collection_modifyitems(config, items):
    kept, dropped = [], []
    for item in items:
        if "accelerator" in item.fixturenames:
            item.add_marker("accelerator")
        if item.get_closest_marker("accelerator"):
            keep = not item.get_closest_marker("cpu_only")
        else:
            keep = not config.getoption("--stand-in")
        (kept if keep else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("There is no CUDA device here.")
    if item.get_closest_marker("accelerator") and accelerator_name() is None:
        pytest.skip(item.config.stash[WHY_NO_ACCELERATOR])


def accelerator_name():
    if hasattr(torch, stand_in.NAME):
        return stand_in.NAME
    return "cuda" if torch.cuda.is_available() else None


@pytest.fixture
def accelerator():
    """The accelerator's name, such as "cuda"."""
    return accelerator_name()


@pytest.fixture(params=EVERY_DEVICE)
def device(request):
    """Runs the test twice: with "cpu", and with the accelerator's name."""
    return "cpu" if request.param == "cpu" else accelerator_name()


@pytest.fixture
def default_device(request):
    """Where the tensors of a recorded program go, unless the test chooses a device itself."""
    return "cpu" if getattr(request, "param", "cpu") == "cpu" else accelerator_name()


@contextmanager
def count_host_waits():
    """Afterwards, `.count` is how often the block made the host wait for the accelerator."""
    waits = SimpleNamespace(count=None)
    if accelerator_name() == stand_in.NAME:
        before = torch.standin.host_waits.value
        yield waits
        waits.count = torch.standin.host_waits.value - before
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits.count = sum("called a synchronizing" in str(each.message) for each in caught)
