"""Compile the stand-in, once for each torch, and make it part of this process and its children."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from filelock import FileLock
from torch.utils.cpp_extension import (
    get_cxx_compiler,
    get_default_build_root,
    include_paths,
    library_paths,
)

import stand_in

SOURCE = Path(__file__).with_name("device.cpp")
TORCH = Path(torch.__file__).parent


def why_not_buildable():
    if sys.platform == "win32":
        return "The stand-in device is not built on Windows."
    compiler = get_cxx_compiler()
    if (
        not shutil.which(compiler)
        or subprocess.run([compiler, "-v"], capture_output=True).returncode
    ):
        return f"The stand-in device needs a C++ compiler, and {compiler} does not run here."
    return None


def install():
    library = _build()
    os.environ[stand_in.LIBRARY_VARIABLE] = str(library)
    paths = [str(library.parent), str(SOURCE.parents[1]), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    stand_in.register()


def _build():
    key = hashlib.sha256(SOURCE.read_bytes() + f"{TORCH} {torch.__version__}".encode())
    folder = Path(get_default_build_root(), f"graphlab-stand-in-{key.hexdigest()[:16]}")
    library, partial = folder / "device.so", folder / "partial.so"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not library.exists():
            _declare_backend(folder / "stand_in-0.dist-info")
            command = [get_cxx_compiler(), "-std=c++20", "-shared", "-fPIC", SOURCE, "-o", partial]
            command += [f"-I{path}" for path in include_paths()]
            command += [f"-L{path}" for path in library_paths()] + ["-lc10", "-ltorch_cpu"]
            subprocess.run(command, check=True)
            partial.rename(library)
    return library


def _declare_backend(metadata):
    """`import torch` loads each backend that a package on the path declares in this way."""
    metadata.mkdir(exist_ok=True)
    (metadata / "METADATA").write_text("Name: stand_in\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("[torch.backends]\nstand_in = stand_in:register\n")
