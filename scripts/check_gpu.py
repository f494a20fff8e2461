"""Run everything that needs a real GPU, and print the table for docs/gpu.md.

python scripts/check_gpu.py [--only PART,PART] [--stand-in] [PYTEST ARGUMENTS]

It needs torch, NumPy and pytest, installs nothing, and skips the tests that need more.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from importlib.metadata import entry_points
from pathlib import Path

import pytest
import torch

CHECKOUT = Path(__file__).resolve().parents[1]
# In the order in which they run: a borrowed GPU may be taken away before the end.
# A test belongs to the first part whose pattern is in its name, and otherwise to "findings".
PARTS = {
    "diff": ("`graphlab diff` measures an edit", "test_on_an_accelerator.py::test_diff"),
    "fix": ("`graphlab fix` finds a patch", "test_on_an_accelerator.py::test_fix"),
    "waits": ("The host waits at most once for each backward", "wait.*device|host_wait"),
    "device": ("The device behaves as the stand-in does", "^tests/stand_in/"),
    "values": ("Watching changes no value", "test_transparency"),
    "inductor": (
        "Inductor overwrites a donated buffer, and graphlab sees it",
        "inductor|flag_after_crash",
    ),
    "memory": ("Donation saves memory", "test_memory"),
    "tf32": ("TF32 changes no verdict", "tf32"),
    "findings": ("Findings, warnings and comparisons are the CPU's", None),
    "course": ("The lessons and exercises give their verdicts", "^tests/(chapters|teaching)/"),
    "notebooks": ("The notebooks show what they say", "^tests/test_notebooks"),
}
BENCHMARK = "overhead"
OUTCOMES = ("passed", "failed", "skipped", "not run")


def part_of(test: str) -> str:
    found = (part for part, (_, pattern) in PARTS.items() if pattern and re.search(pattern, test))
    return next(found, "findings")


class Tally:
    """A pytest plugin that runs some parts in order, and counts their outcomes."""

    def __init__(self, parts: list[str]) -> None:
        self._parts = parts
        self._outcomes: dict[str, str] = {}
        self._missing: set[str] = set()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for part in self._parts for item in items if part_of(item.nodeid) == part]
        self._outcomes |= {item.nodeid: "not run" for item in items}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        # A file that cannot be imported counts as one test.
        if not report.passed:
            self._count(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        is_decisive = report.when == "call" or not report.passed
        if is_decisive and self._outcomes.get(report.nodeid) != "failed":
            self._count(report)

    def _count(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        self._outcomes[report.nodeid] = report.outcome
        if report.skipped and part_of(report.nodeid) in self._parts:
            self._missing.update(re.findall(r"could not import '(\w+)", str(report.longrepr)))

    def table(self, device: str) -> str:
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for test, outcome in self._outcomes.items():
            counts[part_of(test)][outcome] += 1
        rows = [(f"On {device}, with torch {torch.__version__}", *map(str.capitalize, OUTCOMES))]
        rows.append(("---",) * len(rows[0]))
        for part in self._parts:
            rows.append((PARTS[part][0], *(str(counts[part][each]) for each in OUTCOMES)))
        lines = [f"| {' | '.join(row)} |" for row in rows]
        if self._missing:
            lines.append(f"\nTests were skipped for want of {', '.join(sorted(self._missing))}.")
        return "\n".join(lines)


def use_the_checkout() -> None:
    """Stand in for an installation, here and in every process that a test starts."""
    os.chdir(CHECKOUT)
    source = str(CHECKOUT / "src")
    sys.path.insert(0, source)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [source, os.getenv("PYTHONPATH")]))
    if not entry_points(group="pytest11", name="graphlab"):
        os.environ["PYTEST_PLUGINS"] = "graphlab.pytest_plugin"


def main() -> int:
    every_part = [*PARTS, BENCHMARK]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--only", metavar="PART,PART", help=f"from {', '.join(every_part)}")
    parser.add_argument("--stand-in", action="store_true", help="rehearse, without the benchmark")
    options, pytest_arguments = parser.parse_known_args()
    parts = list(dict.fromkeys(options.only.split(","))) if options.only else every_part
    if unknown := [part for part in parts if part not in every_part]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(every_part)}")
    if not (options.stand_in or torch.cuda.is_available()):
        print("torch finds no CUDA device here; --stand-in rehearses without one.", file=sys.stderr)
        return 2
    use_the_checkout()
    status = 0
    if tested := [part for part in parts if part in PARTS]:
        tally = Tally(tested)
        arguments = ["-m", "(accelerator or gpu) and not sweep", "-ra", "--skip-missing"]
        arguments += ["--stand-in"] * options.stand_in
        status = pytest.main([*arguments, *pytest_arguments], plugins=[tally])
        name = "the stand-in, which is no GPU" if options.stand_in else torch.cuda.get_device_name()
        print(f"\n{tally.table(name)}", flush=True)
    if BENCHMARK in parts and not options.stand_in and status != pytest.ExitCode.INTERRUPTED:
        benchmark = [sys.executable, "benchmarks/overhead.py", "--device", "cuda"]
        status = subprocess.run(benchmark).returncode or status
    return int(bool(status))


if __name__ == "__main__":
    sys.exit(main())
