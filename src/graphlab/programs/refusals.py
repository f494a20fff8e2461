"""Telling the errors that confinement causes from those of the program."""

from __future__ import annotations

import os
import re
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from subprocess import CalledProcessError

from graphlab.gradients.runs import Refusal, distinct
from graphlab.programs.confinement.children import only_reads
from graphlab.programs.confinement.trial import REFUSAL, Lines, Trial, listeners
from graphlab.recorder.source import cells
from graphlab.recorder.source.sites import Sites, is_users_file
from graphlab.recorder.torch_internals import autograd
from graphlab.trace.places import Place

# Linux cannot overlay every disk, nor without privilege write under another user's folder.
_BEYOND_THE_VIEW = "Read-only file system|Value too large for defined data type"
# What a program is told where the system or a library refuses it, and not graphlab.
_OFFLINE = "Connection refused|OfflineModeIsEnabled|LocalEntryNotFoundError"
_SYSTEMS_REFUSAL = {
    "namespaces": f"{_OFFLINE}|{_BEYOND_THE_VIEW}|Network is unreachable|in name resolution",
    "landlock": f"{_OFFLINE}|Permission denied",
    "python": _OFFLINE,
}
_MAX_TRIES = 30


class _Stuck(BaseException):
    """Ends a program that waits for a server in a loop, past its `except Exception`."""


class Refusals:
    def __init__(self, function: Callable[[], object], trial: Trial | None) -> None:
        self._function, self._trial = function, trial
        self._ending: Refusal | None = None
        self._tries: Counter[tuple[str, int]] = Counter()
        self._thread = threading.current_thread()

    def call(self) -> None:
        """Call the function. An error that a refusal caused ends it as a return would."""
        listeners.append(self._count_try)
        try:
            self._function()
        except (Exception, SystemExit, _Stuck) as error:
            if isinstance(error, SystemExit) and not error.code:
                return
            chain = list(_chain(error))
            refused = [index for index, each in enumerate(chain) if self._explain(each)]
            if not refused:
                raise
            # A `finally` that uploads the log must not hide the error that led to it.
            for older in chain[refused[-1] + 1 :]:
                if isinstance(older, Exception) and not isinstance(older, OSError):
                    raise older from None
            self._ending = self._explain(chain[refused[-1]], error)
        finally:
            listeners.remove(self._count_try)

    def _count_try(self, error: OSError) -> None:
        """Tries count as the same until autograd makes another node."""
        if threading.current_thread() is self._thread:
            key = str(error), autograd.next_sequence()
            self._tries[key] += 1
            if self._tries[key] >= _MAX_TRIES:
                raise _Stuck from error

    def found(self) -> list[Refusal]:
        noted = self._trial.refused() if self._trial else []
        found = [Refusal(_may_not(deed), _place(lines)) for deed, lines in noted]
        return distinct([*found, *filter(None, [self._ending])])

    def _explain(self, error: BaseException, outer: BaseException | None = None) -> Refusal | None:
        if self._trial is None:
            return None
        text = traceback.format_exception_only(error)[0].strip()
        for deed, lines in reversed(self._trial.refused() if REFUSAL in text else ()):
            if deed in text:
                return Refusal(_may_not(deed), _place(lines), is_final=True)
        if isinstance(error, CalledProcessError):
            words = error.cmd if isinstance(error.cmd, list | tuple) else [error.cmd]
            if only_reads(" ".join(map(str, words))):
                return None
        elif not re.search(_SYSTEMS_REFUSAL[self._trial.way], text):
            return None
        frames = reversed(traceback.extract_tb((outer or error).__traceback__))
        place = _place([(each.filename, each.lineno or 0, each.name) for each in frames])
        last = text.rpartition("\n")[2].rstrip(".")
        reason = f"{last}. That may be because a trial run can change no file and reach no server."
        return Refusal(reason, place, is_final=True)


def is_beyond_the_view(refusal: Refusal) -> bool:
    """Whether the namespaces failed a write that another way of confining it can take."""
    return bool(re.search(_BEYOND_THE_VIEW, refusal.reason))


def _may_not(deed: str) -> str:
    return f"A trial run may not {deed}."


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _place(lines: Lines) -> Place | None:
    # A traceback also holds Cython's frames, whose files are nowhere.
    own = [each for each in lines if _is_users(each[0]) or cells.label(each[0])]
    return Sites().place(own) if own else None


def _is_users(file: str) -> bool:
    return is_users_file(file) and os.path.exists(file)
