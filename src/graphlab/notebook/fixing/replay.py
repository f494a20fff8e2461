"""Running cells again on the user's own objects, and leaving those as they were."""

from __future__ import annotations

import contextvars
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from graphlab.errors import GraphlabError
from graphlab.gradients.runs import Run, Settings
from graphlab.notebook.fixing.before import Change
from graphlab.notebook.fixing.history import Cell
from graphlab.notebook.fixing.state.snapshot import CannotPutBack, Snapshot
from graphlab.notebook.fixing.unseen import unseen
from graphlab.programs import Function
from graphlab.programs.edited_sources import show_as
from graphlab.recorder.intercept import engine


class CannotReplay(GraphlabError):
    def __init__(self, cell: Cell, reason: str) -> None:
        super().__init__(f"{cell.label} cannot be replayed faithfully. {reason}")


class _OldGraph(BaseException):
    """Passes every handler of the cell, and of the watcher around it."""


@dataclass(frozen=True)
class Replay:
    """Cells as a program. Every run starts from the state that the notebook is in now."""

    namespace: dict[str, Any]
    cells: list[Cell]
    snapshot: Snapshot
    confined: bool
    undone: Sequence[
        Change
    ] = ()  # later edits of the notebook, which these cells are to run without
    sources: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    @contextmanager
    def of(
        cls,
        namespace: dict[str, Any],
        cells: list[Cell],
        confined: bool,
        undone: Sequence[Change] = (),
    ) -> Iterator[Replay]:
        try:
            needed = {
                name
                for index, cell in enumerate(cells)
                for name in cell.needs.difference(*(each.binds for each in cells[:index]))
            }
        except SyntaxError as error:
            raise CannotReplay(cells[-1], f"It is not plain Python: {error.msg}.") from None
        try:
            with unseen():
                snapshot = Snapshot(
                    namespace,
                    [cell.code for cell in cells],
                    needed,
                    [(each.name, each.value) for each in undone],
                )
        except CannotPutBack as reason:
            raise CannotReplay(cells[-1], str(reason)) from None
        with closing(snapshot):
            yield cls(namespace, cells, snapshot, confined, undone)

    def read(self, file: str) -> str:
        for cell in self.cells:
            if cell.file == file:
                return cell.source
        raise OSError(f"{file} is not one of the cells.")

    def edited(self, sources: Mapping[str, str]) -> Replay:
        return replace(self, sources={**self.sources, **sources})

    def texts(self) -> list[str]:
        return [self.sources.get(cell.file, cell.source) for cell in self.cells]

    def run(self, settings: Settings, around: Callable[..., None] | None = None) -> Run:
        """`around` is handed a function that runs the cells, and sees what they leave."""
        execute = partial(around, self._execute) if around else self._execute
        try:
            with self.snapshot.replaying(), ExitStack() as on_exit:
                for cell, text in zip(self.cells, self.texts(), strict=True):
                    on_exit.callback(show_as, cell.file, cell.source)
                    show_as(cell.file, text)
                for change in self.undone:
                    on_exit.enter_context(change.undone())
                on_exit.enter_context(unseen())
                settings = replace(settings, confined=self.confined)
                return contextvars.copy_context().run(Function(execute).run, settings)
        except CannotPutBack as found:
            reason = str(found)
        except _OldGraph as found:
            reason = (
                f"Its backward runs into the graph behind {found}, which an earlier cell or"
                " the failed run made, and a replay would use that graph up. Create"
                f" {found} in the same cell, and run the cell again."
            )
        if self.sources:
            return Run(error=reason)
        raise CannotReplay(self.cells[-1], reason)

    def _execute(self) -> None:
        warnings.simplefilter("ignore")
        with ExitStack() as on_exit:
            on_exit.callback(engine.watch(self._guard_old_graphs))
            for cell, text in zip(self.cells, self.texts(), strict=True):
                exec(compile(text, cell.file, "exec", dont_inherit=True), self.namespace)

    def _guard_old_graphs(self, call: engine.BackwardCall) -> Any:
        old = self.snapshot.graphs
        for node in call.graph() if old else ():
            if node in old:
                raise _OldGraph(old[node])
        return call.run()
