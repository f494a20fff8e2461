"""Peak memory of a compiled forward and backward, with and without donated buffers."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch._functorch import config

from graphlab.recorder.compiled.progress import task
from graphlab.teaching.devices import why_no_inductor
from graphlab.teaching.steps import isolated


@dataclass(frozen=True)
class PeakMemory:
    """The most bytes allocated at once, beyond the model and its input.

    ``source`` names what counted them. If Inductor cannot run here, ``skipped`` says why and the
    numbers are None.
    """

    device: str
    with_donation: int | None = None
    without_donation: int | None = None
    source: str | None = None
    skipped: str | None = None


def measure_peak_memory(
    workload: Callable[[], tuple[nn.Module, Tensor]], device: torch.device
) -> PeakMemory:
    """Compile the workload twice with Inductor, the backend that really reuses a donated buffer."""
    if reason := why_no_inductor(device):
        return PeakMemory(str(device), skipped=reason)
    peaks = []
    for donate, which in ((True, "with donation, 1 of 2"), (False, "without donation, 2 of 2")):
        with task(partial("Measuring memory {}".format, which)), isolated(compiles=True):
            config.donated_buffer = donate
            model, inputs = workload()
            compiled = torch.compile(model.to(device), dynamic=False)
            run = partial(_forward_and_backward, compiled, inputs.to(device))
            run()  # Compiling allocates too, and must not be counted.
            peaks.append(peak_bytes(run, device))
    source = "the profiler's memory events" if device.type == "cpu" else "the device's allocator"
    return PeakMemory(str(device), peaks[0], peaks[1], source)


def _forward_and_backward(model: Callable[[Tensor], Tensor], inputs: Tensor) -> None:
    model(inputs).sum().backward()


def peak_bytes(run: Callable[[], object], device: torch.device) -> int:
    """The most memory that ``run`` held at once on the device."""
    if device.type != "cpu":
        allocator = torch.get_device_module(device)
        allocator.reset_peak_memory_stats(device)
        before = allocator.memory_allocated(device)
        run()
        return allocator.max_memory_allocated(device) - before
    profile: Any = torch.autograd.profiler.profile(profile_memory=True)
    # Otherwise the profiler logs its start and stop to stderr, under the student's cell.
    with mock.patch.dict(os.environ, KINETO_LOG_LEVEL="6"), profile:
        run()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate((event.nbytes() for event in events), initial=0))
