"""The options that `fix` and `diff` share."""

from __future__ import annotations

import argparse
from pathlib import Path

from graphlab.cli.reports import Outputs
from graphlab.errors import GraphlabError


def add_options(parser: argparse.ArgumentParser, result: str, steps: str) -> None:
    parser.add_argument("--json", metavar="F", help=f"write {result} to F")
    parser.add_argument("--steps", metavar="N", type=int, help=steps)
    parser.add_argument(
        "--unconfined", action="store_true", help="let every run change files and reach servers"
    )


def checked_options(options: argparse.Namespace, script: str) -> Path | None:
    """Returns where the JSON is to go."""
    if options.steps is not None and options.steps < 1:
        raise GraphlabError(f"--steps takes at least one step, not {options.steps}.")
    return Outputs.checked(script, json=options.json).json
