"""A stand-in accelerator: host memory and the CPU's kernels, behind a real engine thread.

It has to be registered before the first backward, and it changes torch for the whole process:
`torch.accelerator` and the lessons then choose it. So its tests get a run of their own,
`pytest --stand-in`. docs/gpu.md says what it can show and what it cannot.
"""

import ctypes
import os
import types
from contextlib import nullcontext

import torch

NAME = "standin"
LIBRARY_VARIABLE = "STAND_IN_LIBRARY"


def register():
    """Add the device to torch. `import torch` calls this in the processes that a test starts."""
    if hasattr(torch, NAME):
        return
    torch.ops.load_library(os.environ[LIBRARY_VARIABLE])
    library = ctypes.CDLL(os.environ[LIBRARY_VARIABLE])
    generator = torch.ops.standin.generator()
    module = types.ModuleType(f"torch.{NAME}")
    vars(module).update(
        host_waits=ctypes.c_long.in_dll(library, "host_waits"),
        has_float64=ctypes.c_bool.in_dll(library, "has_float64"),
        # The rest is what torch expects of a module such as `torch.cuda`.
        is_available=lambda: True,
        is_initialized=lambda: True,
        _initialized=True,
        _lazy_init=lambda: None,
        _is_in_bad_fork=lambda: False,
        device_count=lambda: 1,
        current_device=lambda: 0,
        device=nullcontext,
        synchronize=torch.accelerator.synchronize,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        # As on a GPU, a seed gives other numbers than it gives on the CPU.
        manual_seed_all=lambda seed: generator.manual_seed((seed + 1_000_003) % 2**63),
        get_rng_state=lambda device=None: generator.get_state(),
        set_rng_state=lambda state, device=None: generator.set_state(state),
    )
    torch.utils.rename_privateuse1_backend(NAME)
    torch._register_device_module(NAME, module)
