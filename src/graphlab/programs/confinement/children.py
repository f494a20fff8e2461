"""The processes that a trial may start where the system gives them no view of their own."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from multiprocessing.context import SpawnProcess
from typing import Any

from graphlab.programs.confinement.diversions import Detours, caller
from graphlab.programs.confinement.trial import Trial

# These start workers, compilers, and programs that describe the machine.
_TRUSTED = (
    *("multiprocessing.", "platform.", "uuid.", "ctypes.util.", "matplotlib.font_manager."),
    *("torch._inductor.", "torch._dynamo.", "torch.utils.", "triton.", "cpuinfo."),
)
_ONLY_READS = re.compile(
    r"git (rev-parse|rev-list|log|show|describe|version|diff-index|ls-files)"
    r"( (?!--dirty|--output)[\w=%:.^~/-]+)*|git branch( --show-current)?|stty size"
    r"|nvidia-smi( -L| -q| -d \w+| --(query|format|id)[\w=,.-]+)*|(grep|head|tail|wc)( [\w.-]+)*"
    r"|uname( -\w+)?|lscpu|nproc|hostname"
)
_REFRESHES_THE_INDEX = re.compile(r"git (status|diff|describe)( (?!--output)[\w=%:.^~/-]+)*")
# The position of the command among the arguments.
_STARTERS = {
    "_posixsubprocess:fork_exec": 0,
    "_winapi:CreateProcess": 1,
    "os:startfile": 0,
    **{f"os:{name}": 1 for name in ("execv", "execve", "posix_spawn", "posix_spawnp")},
    **{f"os:{name}": 2 for name in ("spawnv", "spawnve")},
}


class _Invitation:
    """A spawned worker unpickles this before it imports anything of the program's."""

    def __init__(self, join: Callable[[Trial], None], trial: Trial) -> None:
        self._call = join, (trial,)

    def __reduce__(self) -> Any:
        return self._call


def detours(trial: Trial, join: Callable[[Trial], None]) -> Detours:
    return {
        **{name: partial(_start, trial, position) for name, position in _STARTERS.items()},
        "os:system": partial(_system, trial),
        "multiprocessing.spawn:get_preparation_data": lambda prepare, name: (
            prepare(name) | {"graphlab": _Invitation(join, trial)}
        ),
        # A fork server would import the program unconfined, and outlive the trial.
        "multiprocessing.context:ForkServerProcess._Popen": lambda _, process: SpawnProcess._Popen(
            process
        ),
    }


def noting_starts(note: Callable[[], None]) -> Detours:
    """For each process in which the program might train."""

    def noted(start: Any, /, *args: Any, **options: Any) -> Any:
        if not _is_trusted("subprocess", "multiprocessing"):
            note()
        return start(*args, **options)

    starters = ("multiprocessing.process:BaseProcess.start", "subprocess:Popen.__init__")
    return dict.fromkeys((*starters, "os:system", "os:fork"), noted)


def _start(trial: Trial, position: int, start: Any, /, *args: Any, **options: Any) -> Any:
    command = args[position]
    if isinstance(command, list | tuple):
        words = list(map(os.fsdecode, command))
        command = words[2] if words[:2] == ["/bin/sh", "-c"] else " ".join(words)
    if not _may_run(trial, os.fsdecode(command)):
        raise trial.refuse(f"start the program {os.fsdecode(command)!r}")
    return start(*args, **options)


def _system(trial: Trial, system: Any, command: Any) -> int:
    """It reports a failure by its result, which most programs ignore."""
    command = os.fsdecode(command)
    if _may_run(trial, command):
        return system(command)
    if re.fullmatch(r"mkdir( -p)?( [\w./\\:=+,@-]+)+", command):
        for folder in command.replace(" -p ", " ").split()[1:]:
            os.makedirs(folder, exist_ok=True)
        return 0
    trial.refuse(f"start the program {command!r}")
    return 1 << 8


def only_reads(command: str) -> bool:
    return all(_ONLY_READS.fullmatch(part.strip()) for part in command.split("|"))


def _may_run(trial: Trial, command: str) -> bool:
    if trial.way == "landlock" and _REFRESHES_THE_INDEX.fullmatch(command):
        return True  # Git does without, when Linux refuses it that.
    return _is_trusted("subprocess") or only_reads(command)


def _is_trusted(*passing: str) -> bool:
    module = caller(*passing).f_globals.get("__name__", "")
    return f"{module}.".startswith(_TRUSTED)
