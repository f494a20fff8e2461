"""The process of one run: `python worker.py FOLDER`, or a fork that calls `work`.

It imports no torch at first, because a process that has threads cannot be given its namespaces.
"""

from __future__ import annotations

import json
import os
import pickle
import sys
import traceback
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NoReturn

from graphlab.programs import confinement
from graphlab.programs.confinement.trial import Way

OUTPUT, REQUEST, STARTED = "output", "request", "started"


@dataclass(frozen=True)
class Start:
    directory: str
    environment: dict[str, str]
    way: Way | None  # of confining it

    def write(self, folder: Path) -> None:
        (folder / "start").write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> Start:
        return cls(**json.loads((folder / "start").read_text()))


def work(folder: Path) -> NoReturn:
    """It never leaves as Python does, which would wait for the threads of a run cut short."""
    code = 1
    try:
        start = Start.read(folder)
        os.chdir(start.directory)
        os.environ.clear()
        os.environ.update(start.environment)
        trial = start.way and confinement.enter(folder, start.way)
        carry_out = pickle.loads((folder / REQUEST).read_bytes())
        if trial:
            confinement.join(trial)
        (folder / STARTED).touch()
        carry_out(folder, trial)
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(code)


if __name__ == "__main__":
    work(Path(sys.argv[1]))
