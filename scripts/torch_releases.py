"""Run the tests and `graphlab check` on several torch releases, each in its own environment.

python scripts/torch_releases.py [--keep DIR] [RELEASE ...] [-- PYTEST ARGUMENTS]

It needs only Python. An environment with a CUDA build of torch takes about 7 GB.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
RELEASES = ("2.8", "2.12", "2.13", "newest")
STEPS = ("install", "tests", "stand-in", "check")


def try_release(release: str, folder: Path, pytest_arguments: list[str]) -> dict[str, str]:
    """The version that was installed, and the outcome of each step that could run."""
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    pip = (python, "-m", "pip", "install", "--quiet")
    torch = "torch" if release == "newest" else f"torch=={release}"
    # Naming torch again stops another package from replacing it.
    installed = (
        succeeds(sys.executable, "-m", "venv", folder)
        and succeeds(*pip, "--upgrade", torch)
        and succeeds(*pip, torch, "--editable", ".[test]")
    )
    if not installed:
        return {"install": "FAILED"}
    ask_version = "from importlib.metadata import version; print(version('torch'))"
    version = subprocess.check_output([python, "-c", ask_version], text=True).strip()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache  # no release sees another's kernels
        pytest = (python, "-m", "pytest", "-n", "2", "--dist", "loadscope", "-ra")
        tests = succeeds(*pytest, *pytest_arguments)
        stand_in = succeeds(*pytest, "--stand-in", *pytest_arguments)
        check = succeeds(python, "-m", "graphlab", "check")
    outcomes = ("passed" if passed else "FAILED" for passed in (installed, tests, stand_in, check))
    return {"torch": version, **dict(zip(STEPS, outcomes, strict=True))}


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, cwd=CHECKOUT).returncode == 0


def release_name(text: str) -> str:
    if not re.fullmatch(r"newest|\d+(\.\d+)+", text):
        raise argparse.ArgumentTypeError(f"{text} is neither a version such as 2.13 nor 'newest'")
    return text


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], epilog="Arguments after -- go to pytest."
    )
    parser.add_argument(
        "releases",
        nargs="*",
        type=release_name,
        default=RELEASES,
        metavar="RELEASE",
        help=f"default: {' '.join(RELEASES)}",
    )
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="keep the environments in DIR, and reuse them"
    )
    split = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:split])

    results = {}
    for release in options.releases:
        print(f"\n== torch {release}", flush=True)
        with tempfile.TemporaryDirectory(prefix="graphlab-") as scratch:
            folder = (options.keep or Path(scratch)).resolve() / f"torch-{release}"
            results[release] = try_release(release, folder, words[split + 1 :])

    columns = ("torch", *STEPS)
    rows = [[name, *(result.get(c, "-") for c in columns)] for name, result in results.items()]
    print()
    for row in [["release", *columns], *rows]:
        print("".join(f"{cell:14}" for cell in row).rstrip())
    return 1 if any("FAILED" in result.values() for result in results.values()) else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
