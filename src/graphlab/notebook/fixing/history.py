"""The cells that have run, as Python that can be edited and run again."""

from __future__ import annotations

import dis
import re
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any

from graphlab.notebook.fixing.state.words import READS, names_in
from graphlab.recorder.source import cells
from graphlab.trace.findings import Finding

# Settings and shell commands, which a replay leaves out. `%time` runs Python, so it stays.
_LEFT_OUT = re.compile(r"^(?=%%|%(?!time )\w|!(?!=))", re.MULTILINE)
# What a cell's magics say about its fault, which a patched copy no longer has.
_ABOUT_THE_FAULT = re.compile(r" --expect[ =]\S+|%%graphlab_predict .*\n")


@dataclass(frozen=True)
class Cell:
    """`source` has the lines that were typed, with those that a replay leaves out as comments."""

    number: int
    source: str
    file: str

    @classmethod
    def of(cls, shell: Any, number: int, typed: str) -> Cell:
        source = shell.transform_cell(_LEFT_OUT.sub(cells.MAGIC_COMMENT, typed))
        file = shell.compile.cache(source, number, raw_code=f"# replay of {number}\n{typed}")
        cells.body_numbers[file] = number
        return cls(number, source, file)

    @property
    def label(self) -> str:
        return f"In[{self.number}]"

    @cached_property
    def code(self) -> CodeType:
        return compile(self.source, self.file, "exec", dont_inherit=True)

    @property
    def binds(self) -> set[str]:
        return {name for is_store, name in self._accesses if is_store}

    @property
    def needs(self) -> set[str]:
        """The names that it may use before it has bound them."""
        is_bound_first = {name: is_store for is_store, name in reversed(self._accesses)}
        return {name for name in names_in(self.code, *READS) if not is_bound_first.get(name)}

    @cached_property
    def _accesses(self) -> list[tuple[bool, str]]:
        return [
            (each.opname == "STORE_NAME", each.argval)
            for each in dis.get_instructions(self.code)
            if each.opname in ("STORE_NAME", "LOAD_NAME")
        ]


def cells_behind(shell: Any, failed: Cell, fault: Finding) -> list[Cell]:
    """The earlier cells in which the fault has lines, and those that build on them.

    An edit to a class has no effect on a model until the cell that makes the model runs again.
    """
    places = filter(None, (fault.saved, fault.culprit, fault.failed))
    labels = (line.label for place in places for line in place.chain)
    numbers = set(filter(None, map(cells.number_in, labels)))
    typed = shell.history_manager.input_hist_raw
    chosen: list[Cell] = []
    renewed: set[str] = set()
    # A class may have been defined anew since the cell failed.
    end = len(typed) if max(numbers, default=0) > failed.number else failed.number
    for number in range(min(numbers, default=end), end):
        if number == failed.number:
            continue
        cell = Cell.of(shell, number, typed[number])
        try:
            if number in numbers or cell.needs & renewed:
                chosen.append(cell)
                renewed |= cell.binds
        except SyntaxError:
            continue  # It is no plain Python, so it bound nothing that a replay could.
    # Of those, keep what the failed cell rests on. That drops earlier tries, and evaluations.
    kept: list[Cell] = []
    wanted = failed.needs
    for cell in reversed(chosen):
        if cell.number in numbers or cell.binds & wanted:
            kept.insert(0, cell)
            wanted = (wanted - cell.binds) | cell.needs
    return kept


def as_one_cell(sources: list[str]) -> str:
    """What to type to run these cells in a row. The last one's cell magic goes on top."""
    is_magic = f"{cells.MAGIC_COMMENT}%%".__eq__
    width = len(cells.MAGIC_COMMENT) + 2
    top = [cells.as_typed(line) for line in sources[-1].split("\n") if is_magic(line[:width])]
    bodies = (
        "\n".join(cells.as_typed(line) for line in source.split("\n") if not is_magic(line[:width]))
        for source in sources
    )
    header = _ABOUT_THE_FAULT.sub("", "".join(f"{line}\n" for line in top))
    return header + "\n\n".join(body.strip("\n") for body in bodies)
