"""Keeping a trial in the user's own process away from what that has open, and tidying up."""

from __future__ import annotations

import gc
import io
import logging
import multiprocessing
import os
import signal
import site
import stat
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import compress
from multiprocessing.process import BaseProcess
from typing import Any
from unittest import mock

from graphlab.programs.confinement.diversions import Detours, caller, muted

_LIBRARIES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_BOARDS = ("torch.utils.tensorboard.writer", "tensorboardX.writer")
_BOARD_DEEDS = (
    *("scalar", "scalars", "histogram", "image", "images", "figure", "video", "audio", "text"),
    *("graph", "embedding", "pr_curve", "hparams", "mesh", "tensor", "custom_scalars"),
)


def _at_exit(register: Any, function: Any, /, *args: Any, **options: Any) -> Any:
    """A library that is first imported now stays, and needs its handler."""
    is_library = caller().f_code.co_filename.startswith(_LIBRARIES)
    return register(function, *args, **options) if is_library else function


def _keep_handler(_: Any, signalnum: int, handler: object) -> object:
    return signal.getsignal(signalnum)


DETOURS: Detours = {
    "atexit:register": _at_exit,
    "signal:signal": _keep_handler,
    # A writer hands its events to a thread that may be older than the trial.
    **{f"{board}:SummaryWriter.add_{deed}": muted for board in _BOARDS for deed in _BOARD_DEEDS},
    **{f"{board}:SummaryWriter.{deed}": muted for board in _BOARDS for deed in ("flush", "close")},
}


@contextmanager
def process_kept(outsiders: frozenset[int]) -> Iterator[None]:
    with ExitStack() as on_exit:
        on_exit.callback(os.chdir, os.getcwd())
        on_exit.callback(_restore_environment, dict(os.environ))
        on_exit.callback(_end_children, set(multiprocessing.active_children()))
        on_exit.callback(_restore_handlers, {each: each.handlers[:] for each in _loggers()})
        if wandb := sys.modules.get("wandb"):  # It keeps the current run in its globals.
            on_exit.callback(vars(wandb).update, dict(vars(wandb)))
        outputs = _open_outputs()
        for each in outputs:
            _flush(each)
        for each in outputs:
            on_exit.enter_context(_shadowed(each, "close", muted, outsiders))
            if type(each) is io.FileIO:
                on_exit.enter_context(_shadowed(each, "write", _drop, outsiders))
                on_exit.enter_context(_shadowed(each, "truncate", lambda *_: 0, outsiders))
            elif isinstance(each, logging.Handler):
                on_exit.enter_context(_shadowed(each, "handle", muted, outsiders))
        for each in outputs:
            on_exit.callback(_flush, each)  # or what the trial has buffered would be written later
        yield


def _open_outputs() -> list[Any]:
    """The files that are open for writing, at each level of buffering, and their log handlers."""
    kinds = {io.FileIO, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper}
    found: list[Any] = []
    objects = gc.get_objects()
    for each in compress(objects, map(kinds.__contains__, map(type, objects))):
        with suppress(OSError, ValueError):
            is_file = each.fileno() > 2 and stat.S_ISREG(os.fstat(each.fileno()).st_mode)
            found += [each] * (is_file and each.writable())
    handlers = {handler for logger in _loggers() for handler in logger.handlers}
    return [*found, *(each for each in handlers if isinstance(each, logging.FileHandler))]


def _flush(output: Any) -> None:
    with suppress(OSError, ValueError):
        output.flush()


def _drop(data: Any) -> int:
    return memoryview(data).nbytes


@contextmanager
def _shadowed(owner: Any, name: str, stand_in: Any, outsiders: frozenset[int]) -> Iterator[None]:
    method = getattr(owner, name)

    def choose(*args: Any) -> Any:
        return (method if threading.get_ident() in outsiders else stand_in)(*args)

    with mock.patch.object(owner, name, choose):
        yield


def _loggers() -> list[logging.Logger]:
    named = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(each for each in named if isinstance(each, logging.Logger))]


def _restore_handlers(earlier: dict[logging.Logger, list[logging.Handler]]) -> None:
    """A handler of the trial's would write the user's later messages to a file that is gone."""
    for logger in _loggers():
        kept = [each for each in logger.handlers if not isinstance(each, logging.FileHandler)]
        kept = earlier.get(logger, kept)
        for handler in set(logger.handlers).difference(kept):
            handler.close()
        logger.handlers[:] = kept


def _restore_environment(earlier: dict[str, str]) -> None:
    for name in os.environ.keys() - earlier.keys():
        del os.environ[name]
    os.environ.update(earlier)


def _end_children(earlier: set[BaseProcess]) -> None:
    for child in set(multiprocessing.active_children()) - earlier:
        child.terminate()
        child.join()
