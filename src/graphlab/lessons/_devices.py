"""Where a lesson runs, and whether Inductor can run there."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys

import torch

from graphlab.errors import GraphlabError

Device = str | torch.device | None


def choose_device(device: Device = None) -> torch.device:
    """The device asked for, checked; with none asked for, CUDA when present and else the CPU."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        raise GraphlabError(f"{device!r} is not a device; use cpu, cuda or cuda:N.") from None
    if chosen.type not in ("cpu", "cuda"):
        raise GraphlabError(f"The lessons run in float64 on cpu or cuda, not on {chosen.type}.")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if chosen.type == "cuda" and (chosen.index or 0) >= count:
        raise GraphlabError(
            f"The device {chosen} is not available: torch {torch.__version__} finds "
            f"{count or 'no'} CUDA device{'' if count == 1 else 's'} here."
        )
    return chosen


def why_no_inductor(device: Device = None) -> str | None:
    """What stops Inductor from compiling for this device, or None if nothing does."""
    usual = {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++")
    compiler = os.environ.get("CXX", usual)
    if shutil.which(compiler) is None:
        return f"Inductor needs a C++ compiler, and {compiler} was not found."
    # Inductor does not quote this folder for the linker.
    if sys.platform != "win32" and " " in os.path.dirname(torch.__file__):
        return "Inductor cannot link against a torch that is installed in a path with a space."
    if choose_device(device).type == "cuda" and importlib.util.find_spec("triton") is None:
        return "Inductor needs Triton on a GPU, and it is not installed."
    return None
