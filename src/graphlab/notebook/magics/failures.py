"""Remembering the last cell that failed, its patches, and the cells whose traces have names."""

from __future__ import annotations

import sys
import traceback
from dataclasses import dataclass
from typing import Any

from graphlab.errors import GraphlabError
from graphlab.recorder.source import cells
from graphlab.trace.messages import kind_of


@dataclass(frozen=True)
class RanCell:
    """It holds no exception, since that would keep the failed step's whole graph alive."""

    number: int
    typed: str
    kinds: tuple[str, ...]  # of its faults; none if its error was not autograd's
    error: str | None  # the name of the exception


class Failures:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._last: RanCell | None = None
        self._kinds: list[str] = []  # those that the running cell has shown
        self._name: str | None = None  # that the running cell has given its trace
        # The shell keeps these, so that they outlast `%reload_ext`.
        self._named: dict[str, RanCell] = shell.meta.setdefault("graphlab_named_cells", {})
        self.patched_cells: list[str] = []

    def add_kinds(self, kinds: list[str]) -> None:
        self._kinds += kinds

    def name_running_cell(self, name: str | None) -> None:
        self._name = name

    def after_cell(self, result: Any) -> None:
        kinds, name, self._kinds, self._name = self._kinds, self._name, [], None
        if not result:
            return
        error = None if isinstance(result.error_in_exec, GraphlabError) else result.error_in_exec
        cell = _ran(result.execution_count or 0, result.info.raw_cell, kinds, error)
        if kinds or error:
            self._last = cell
        if name is not None:
            self._named[name] = cell

    def named(self, name: str) -> RanCell:
        if name not in self._named:
            raise GraphlabError(
                f"No cell has run under the name {name}. Run the cell whose %%graphlab line gives"
                " it that name, and then this one again."
            )
        return self._named[name]

    def last(self) -> RanCell:
        failed = self._last or self._before_loading()
        if failed is None:
            raise GraphlabError(
                "No cell has failed. For a fault that raises no error, run its cell with"
                " %%graphlab on its first line, and then %graphlab fix."
            )
        return failed

    def patched_cell(self, number: int) -> str:
        count = len(self.patched_cells)
        if not 1 <= number <= count:
            found = f"found {count}" if count else "has found none yet"
            raise GraphlabError(f"There is no patch {number}: %graphlab fix {found}.")
        return self.patched_cells[number - 1]

    def _before_loading(self) -> RanCell | None:
        """The cell of the last error that IPython showed."""
        error = getattr(sys, "last_value", None)
        if error is not None and not isinstance(error, GraphlabError):
            for frame, _ in traceback.walk_tb(error.__traceback__):
                if number := cells.number_in(cells.label(frame.f_code.co_filename)):
                    typed = self._shell.history_manager.input_hist_raw[number]
                    return _ran(number, typed, [], error)
        return None


def _ran(number: int, typed: str, kinds: list[str], error: BaseException | None) -> RanCell:
    raised = kind_of(str(error)) if isinstance(error, RuntimeError) else None
    name = None if error is None else type(error).__name__
    return RanCell(number, typed, (raised,) if raised else tuple(kinds), name)
