"""Telling what torch.compile is busy with, by the functions on the threads' stacks.

Nothing is hooked, so looking cannot change what is compiled. A function that a release of torch
has renamed is never seen, and the phase around it is named in its place.
"""

from __future__ import annotations

import sys
import traceback

_BACKWARD = "torch._dynamo.backends.common._wrapped_bw_compiler"
# A phase runs inside those that stand below it.
_PHASES = {
    "torch._inductor.cpu_vec_isa.check_build": "testing which instructions this CPU has",
    "torch._inductor.codecache._precompile_header": "building Inductor's C++ header",
    "torch._inductor.cpp_builder.run_compile_cmd": "building C++ code",
    "torch._inductor.async_compile.wait": "building kernels",
    "torch._inductor.compile_fx.compile_fx_inner": "Inductor is writing code",
    _BACKWARD: "preparing its operations",
    "torch._functorch.aot_autograd.aot_module_simplified": "planning the forward and the backward",
    "torch._inductor.compile_fx.compile_fx": "starting Inductor",
    "torch._dynamo.convert_frame._compile": "reading the Python code",
    "torch._inductor.compile_fx.<module>": "loading Inductor",
}


def compile_phase() -> str | None:
    """Such as "Compiling the backward: building C++ code", or None if no thread is compiling."""
    running = {
        f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
        for innermost in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(innermost)
    }
    phase = next((text for function, text in _PHASES.items() if function in running), None)
    return phase and f"Compiling{' the backward' * (_BACKWARD in running)}: {phase}"
