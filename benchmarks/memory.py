"""Peak memory of a short and a long recorded run, each with one fault at step 700.

python benchmarks/memory.py
"""

import json
import resource
import subprocess
import sys

import torch
import workloads

import graphlab

FAULTY_STEP = 700


def overwrite(loss):
    """Change the prediction that the loss saved, behind torch's back."""
    loss.grad_fn._saved_self.data.mul_(2)


def measure(steps):
    torch.set_num_threads(1)
    step = workloads.mlp("cpu")
    with graphlab.record() as trace:
        for index in range(steps):
            step(overwrite if index == FAULTY_STEP else None)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    print(json.dumps([megabytes, [finding.kind for finding in trace.findings]]))


def main():
    peaks = []
    for steps in (5_000, 50_000):
        peak, kinds = json.loads(subprocess.check_output([sys.executable, __file__, str(steps)]))
        peaks.append(peak)
        print(f"{steps:6} steps: peak {peak:.1f} MB, findings at the end: {kinds}")
    print(f"growth: {peaks[1] - peaks[0]:+.1f} MB, ratio {peaks[1] / peaks[0]:.3f}")


if __name__ == "__main__":
    measure(int(sys.argv[1])) if len(sys.argv) > 1 else main()
