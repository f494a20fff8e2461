"""What watching costs, as ratios to the plain step in one interleaved run.

python benchmarks/overhead.py [--device cuda] [WORKLOAD ...]

Needs only torch. The torchviz and IPython rows appear where those are installed.
"""

import argparse
import gc
import importlib.util
import math
import statistics
import sys
import time
import warnings
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import torch
import workloads

import graphlab
from graphlab.record import routine

# Steps in one timed block, and rounds. A recording's start and stop are inside the timing.
SIZES = {"mlp": (500, 9), "transformer": (50, 3), "resnet": (50, 5), "lstm": (30, 3)}


def timed(device, context, work):
    synchronize = torch.cuda.synchronize if device.startswith("cuda") else lambda: None
    gc.collect()  # so that no way pays for the garbage of the one before it
    synchronize()
    start = time.perf_counter()
    with context() as trace:
        work()
    synchronize()
    elapsed = time.perf_counter() - start
    if isinstance(trace, graphlab.Trace) and (trace.findings or trace.notices):
        sys.exit(f"The recording was not clean:\n{trace}")
    return elapsed


def ratios(device, ways, rounds):
    """The median, over the rounds, of each way's time over that round's first way."""
    times = {name: [] for name in ways}
    for round_ in range(rounds):
        for name in list(ways)[:: -1 if round_ % 2 else 1]:
            times[name].append(timed(device, *ways[name]))
    base = next(iter(times.values()))
    return statistics.median(base), {
        name: statistics.median(a / b for a, b in zip(each, base, strict=True))
        for name, each in times.items()
    }


@contextmanager
def record_every_round():
    """The worst case: a loop that never repeats itself, so that each round is copied."""
    with patch.object(routine, "ROUNDS_IN_FULL", math.inf), graphlab.record() as trace:
        yield trace


def repeat(step, count, *arguments):
    def loop():
        for _ in range(count):
            step(*arguments)

    return loop


def workload_row(name, device):
    count, rounds = SIZES[name]
    step = getattr(workloads, name)(device)
    work = repeat(step, count)
    timed(device, graphlab.record, repeat(step, 3))  # imports, and the optimizer's state
    ways = {
        "plain": (nullcontext, work),
        "graphlab": (graphlab.record, work),
        "graphlab in full": (record_every_round, work),
        "detect_anomaly": (torch.autograd.detect_anomaly, work),
    }
    if importlib.util.find_spec("torchviz"):
        from torchviz import make_dot

        ways["torchviz"] = (nullcontext, repeat(step, count, make_dot))
    seconds, measured = ratios(device, ways, rounds)
    share, full = (
        (measured[way] - 1) / (measured["detect_anomaly"] - 1)
        for way in ("graphlab", "graphlab in full")
    )
    cells = "  ".join(f"{way} {ratio:.2f}" for way, ratio in measured.items() if way != "plain")
    added = f"added time: {share:.0%} of anomaly's ({full:.0%} in full)"
    return f"{seconds / count * 1e3:.2f} ms a step  {cells}  {added}"


def extension_row(device):
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance(user_ns={"work": repeat(workloads.mlp(device), 50)})

    def cell(loaded):
        def context():
            (graphlab.load_ipython_extension if loaded else graphlab.unload_ipython_extension)(
                shell
            )
            return nullcontext()

        return context, lambda: shell.run_cell("work();", silent=False)

    return f"{ratios(device, {'plain': cell(False), 'loaded': cell(True)}, 61)[1]['loaded']:.3f}"


def growth_row(device):
    small, large = workloads.lstm(device, 200), workloads.lstm(device, 2000)
    ways = {
        "small": (graphlab.record, repeat(small, 2)),
        "large": (graphlab.record, repeat(large, 2)),
    }
    return f"{ratios(device, ways, 3)[1]['large']:.1f} times the time"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(SIZES))
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device on this machine")
    if unknown := set(options.names) - set(SIZES):
        parser.error(f"there is no workload {unknown.pop()}")
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Anomaly Detection")
    sys.setrecursionlimit(20_000)  # torchviz recurses
    print(f"torch {torch.__version__}, {options.device}, one thread")
    for name in options.names or SIZES:
        print(f"{name:12} {workload_row(name, options.device)}", flush=True)
    if not options.names:
        print(f"a graph ten times larger, recorded: {growth_row(options.device)}", flush=True)
        if importlib.util.find_spec("IPython"):
            print(f"extension loaded, not recording: {extension_row(options.device)}")


if __name__ == "__main__":
    main()
