"""What watching costs, as ratios to the plain step in one interleaved run.

python benchmarks/overhead.py [--device cuda] [--rounds N] [WORKLOAD ...]

Needs only torch. The torchviz and IPython figures appear where those are installed.
"""

import argparse
import gc
import importlib.util
import math
import sys
import warnings
from contextlib import contextmanager, nullcontext
from functools import partial
from statistics import median
from unittest.mock import patch

import torch
import workloads
from turns import Workers

import graphlab
from graphlab.recorder.fast_path import policy

# Turns in a round, and steps in a turn.
SIZES = {
    "mlp": (10, 50),
    "logged_mlp": (10, 50),
    "scaled_mlp": (10, 50),
    "gan": (10, 30),
    "varying_gru": (20, 5),
    "transformer": (50, 1),
    "resnet": (25, 2),
    "lstm": (30, 1),
}
MORE_ROUNDS = {"mlp": 3}  # times as many: its rounds are short, and the noisiest


@contextmanager
def record_every_round():
    """The worst case: a loop that never repeats itself, so that each round is copied."""
    with patch.object(policy, "ROUNDS_IN_FULL", math.inf), graphlab.record() as trace:
        yield trace


def warm_step(build, device):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    step = build(device)
    with graphlab.record():  # imports, and the optimizer's state
        step()
    gc.collect()
    return step


def training(watch, build, device, size, draws=False):
    """One round of one way of watching. Its start and its stop are inside the timing."""
    warnings.filterwarnings("ignore", "Anomaly Detection")
    sys.setrecursionlimit(20_000)  # torchviz recurses
    look = importlib.import_module("torchviz").make_dot if draws else None
    step, (turns, steps) = warm_step(build, device), size
    yield
    with watch() as trace:
        for _ in range(turns):
            for _ in range(steps):
                step(look)
            if device.startswith("cuda"):
                torch.cuda.synchronize(device)
            yield
    if isinstance(trace, graphlab.Trace) and (trace.findings or trace.notices):
        sys.exit(f"The recording was not clean:\n{trace}")


def notebook(is_loaded, device):
    from IPython.core.interactiveshell import InteractiveShell

    main = sys.modules["__main__"]
    shell = InteractiveShell.instance()
    sys.modules["__main__"] = main  # IPython replaces it, and the next job is looked up there
    shell.user_ns["step"] = warm_step(workloads.mlp, device)
    if is_loaded:
        graphlab.load_ipython_extension(shell)
    yield
    for _ in range(100):
        shell.run_cell("for _ in range(20): step()").raise_error()
        yield
    graphlab.unload_ipython_extension(shell)


def spread(ratios, digits=2):
    low, middle, high = (f"{pick(ratios):.{digits}f}" for pick in (min, median, max))
    return f"{middle} ({low} to {high})"


def report_workload(measure, name, device):
    job = partial(training, build=getattr(workloads, name), device=device, size=SIZES[name])
    jobs = {
        "plain": partial(job, nullcontext),
        "graphlab": partial(job, graphlab.record),
        "graphlab in full": partial(job, record_every_round),
        "detect_anomaly": partial(job, torch.autograd.detect_anomaly),
    }
    if importlib.util.find_spec("torchviz"):
        jobs["torchviz"] = partial(job, nullcontext, draws=True)
    seconds, ratios = measure(jobs)
    print(f"{name}: {seconds / math.prod(SIZES[name]) * 1e3:.2f} ms a plain step")
    for way in list(jobs)[1:]:
        share = (median(ratios[way]) - 1) / (median(ratios["detect_anomaly"]) - 1)
        print(f"  {way:17} {spread(ratios[way])}  {share:.0%} of anomaly's added time", flush=True)


def report_growth(measure, device):
    job = partial(training, graphlab.record, device=device, size=(3, 1))
    jobs = {length: partial(job, partial(workloads.lstm, length=length)) for length in (200, 2000)}
    print(f"a graph ten times larger, recorded: {spread(measure(jobs)[1][2000], 1)}", flush=True)


def report_extension(measure, device):
    jobs = {is_loaded: partial(notebook, is_loaded, device) for is_loaded in (False, True)}
    print(f"extension loaded, not recording: {spread(measure(jobs)[1][True], 3)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(SIZES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device on this machine")
    if unknown := set(options.names) - set(SIZES):
        parser.error(f"there is no workload {unknown.pop()}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    print(f"torch {torch.__version__}, {options.device}, one thread")
    print(f"median (lowest to highest) of at least {options.rounds} rounds")
    measure = partial(Workers(5).ratios, rounds=options.rounds)
    for name in options.names or SIZES:
        rounds = options.rounds * MORE_ROUNDS.get(name, 1)
        report_workload(partial(measure, rounds=rounds), name, options.device)
    if not options.names:
        report_growth(measure, options.device)
        if importlib.util.find_spec("IPython"):
            report_extension(measure, options.device)


if __name__ == "__main__":
    main()
