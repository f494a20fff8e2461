"""Run everything that needs a real GPU, and print the table for docs/gpu.md.

python scripts/check_gpu.py [PYTEST ARGUMENTS]

It needs the test extra. With --stand-in it rehearses on the stand-in, without the benchmark.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest
import torch

CHECKOUT = Path(__file__).resolve().parents[1]
# A test counts towards the first claim whose pattern is in its name.
CLAIMS = {
    "Inductor overwrites a donated buffer, and graphlab sees it": "inductor|flag_after_crash",
    "Donation saves memory": "test_memory",
    "TF32 changes no verdict": "tf32",
    "The host waits at most once for each backward": "wait.*device|host_wait",
    "Watching changes no value": "test_transparency",
    "The device behaves as the stand-in does": "^tests/stand_in/",
    "The lessons and exercises give their verdicts": "^tests/(lessons|exercises)/",
    "The notebooks show what they say": "^tests/test_notebooks",
    "Findings, warnings and comparisons are the CPU's": "",
}
OUTCOMES = ("passed", "failed", "skipped")


class Tally:
    """A pytest plugin that counts outcomes by claim."""

    def __init__(self) -> None:
        self._outcomes: dict[str, str] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        is_decisive = report.when == "call" or not report.passed
        if is_decisive and self._outcomes.get(report.nodeid) != "failed":
            self._outcomes[report.nodeid] = report.outcome

    def table(self, device: str) -> str:
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for test, outcome in self._outcomes.items():
            claim = next(claim for claim, pattern in CLAIMS.items() if re.search(pattern, test))
            counts[claim][outcome] += 1
        rows = [(f"On {device}, with torch {torch.__version__}", *map(str.title, OUTCOMES))]
        rows.append(("---",) * len(rows[0]))
        rows += [(claim, *(str(counts[claim][each]) for each in OUTCOMES)) for claim in CLAIMS]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(pytest_arguments: list[str]) -> int:
    is_rehearsal = "--stand-in" in pytest_arguments
    if not (is_rehearsal or torch.cuda.is_available()):
        print("torch finds no CUDA device here; --stand-in rehearses without one.", file=sys.stderr)
        return 2
    os.chdir(CHECKOUT)
    tally = Tally()
    chosen = "(accelerator or gpu) and not sweep"
    failed = pytest.main(["-m", chosen, "-ra", *pytest_arguments], plugins=[tally])
    if not is_rehearsal:
        benchmark = [sys.executable, "benchmarks/overhead.py", "--device", "cuda"]
        failed = subprocess.run(benchmark).returncode or failed
    device = "the stand-in, which is no GPU" if is_rehearsal else torch.cuda.get_device_name()
    print(f"\n{tally.table(device)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
