"""Running a script or a module in this process, as `python` would."""

from __future__ import annotations

import atexit
import builtins
import importlib.util
import os
import runpy
import sys
import threading
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

from graphlab.errors import GraphlabError


def require(target: str, home: str | None = None) -> None:
    """Say why a script cannot be run, or a module that is looked for in `home` first."""
    if home is not None:
        name = target.partition(".")[0]
        if not (name and (PathFinder.find_spec(name, [home]) or importlib.util.find_spec(name))):
            raise GraphlabError(f"Cannot run -m {target}: there is no such module.")
    elif not Path(target).exists():
        raise GraphlabError(f"Cannot run {target}: there is no such file.")
    elif Path(target).suffix == ".ipynb":
        raise GraphlabError(f"{target} is a notebook: open it and use %load_ext graphlab there.")


def prepare(target: str, arguments: list[str], is_module: bool, home: str | None = None) -> None:
    """Set `sys.argv` and `sys.path`, or say why the program cannot be run."""
    path = Path(target)
    if is_module:
        home = home or os.getcwd()
    else:
        home = str(path.resolve().parent if _is_source(path) else path.absolute())
    if getattr(sys.flags, "safe_path", False):
        sys.path[:0] = [] if is_module or _is_source(path) else [home]
    else:
        sys.path[0] = home
    sys.argv = [target, *arguments]
    require(target, home if is_module else None)


def execute(target: str, is_module: bool, source: str | None = None) -> None:
    """Run as `__main__`, which stays in place so that pickling and spawned processes work."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    if is_module or not _is_source(Path(target)):
        # What the interpreter itself calls; `run_module` would put `__main__` back afterwards.
        run = runpy._run_module_as_main  # type: ignore[attr-defined]
        run(target if is_module else "__main__", alter_argv=is_module)
        return
    file = os.path.abspath(target)
    vars(main).update(__file__=file, __cached__=None, __loader__=SourceFileLoader("__main__", file))
    text = Path(file).read_bytes() if source is None else source
    exec(compile(text, file, "exec", dont_inherit=True), vars(main))


def finish() -> None:
    """Do now what the interpreter does on exit: wait for the threads, and run the exit handlers."""
    wait_for_threads()
    atexit._run_exitfuncs()


def wait_for_threads() -> None:
    """Unlike a `join` of each, this first tells the idle threads of an executor to leave."""
    threading._shutdown()  # type: ignore[attr-defined]


def _is_source(path: Path) -> bool:
    return not path.is_dir() and path.suffix not in (".zip", ".pyz")
