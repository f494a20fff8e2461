"""A script as a program, run in a process of its own."""

from __future__ import annotations

import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from graphlab.gradients.edits.runs import Run, Settings
from graphlab.programs import launcher
from graphlab.programs.checkouts import Checkout
from graphlab.programs.checkpoints import scratch_folder
from graphlab.programs.interpreter import require_script
from graphlab.trace import file

REQUEST, RESULT, TRACE = "request", "result", "trace"


@dataclass(frozen=True)
class Script:
    """A script and its arguments. `sources` stand in for the files whose paths they are under."""

    path: str | os.PathLike[str]
    args: Sequence[str] = ()
    sources: Mapping[str, str] = field(default_factory=dict)
    checkout: Checkout | None = None

    def __post_init__(self) -> None:
        require_script(os.fspath(self.path))

    def edited(self, sources: Mapping[str, str]) -> Script:
        """The same program with other text in some files. Nothing is written to them."""
        return replace(self, sources={**self.sources, **sources})

    def run(self, settings: Settings) -> Run:
        with scratch_folder() as folder:
            request = self, settings, os.getcwd(), launcher.environment()
            (folder / REQUEST).write_bytes(pickle.dumps(request))
            code = launcher.launch(folder, settings.timeout)
            if code is None:
                return Run.out_of_time(settings)
            if not (folder / RESULT).exists():
                return Run(
                    error=f"The process ended with code {code}. {_last_line(folder)}".strip()
                )
            run: Run = pickle.loads((folder / RESULT).read_bytes())
            if settings.record:
                run.timeline = file.load(folder / TRACE)
            if run.error and run.error.startswith("SystemExit"):
                run.error = f"{run.error}. {_last_line(folder)}".strip()
            return run


def _last_line(folder: Path) -> str:
    """A program that exits on its own, as argparse does, has printed the reason last."""
    output = folder / launcher.OUTPUT
    text = output.read_text("utf-8", "replace") if output.exists() else ""
    return text.strip().rpartition("\n")[2]
