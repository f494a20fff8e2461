"""The cells that have run, as Python that can be edited and run again."""

from __future__ import annotations

import dis
import re
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any

from graphlab.notebook.fixing.before import Before
from graphlab.notebook.fixing.state.words import READS, names_in
from graphlab.recorder.source import cells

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
    defines: str | None = None  # if it is only one definition of its cell, such as `Net.forward`

    @classmethod
    def of(cls, shell: Any, number: int, typed: str) -> Cell:
        return cls.made(shell, number, as_python(shell, typed))

    @classmethod
    def made(cls, shell: Any, number: int, source: str, defines: str | None = None) -> Cell:
        file = shell.compile.cache(source, number, raw_code=f"# replay of {number}\n{source}")
        cells.body_numbers[file] = number
        return cls(number, source, file, defines)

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

    def uses(self, namespace: dict[str, Any]) -> Before:
        imports = set(names_in(self.code, "IMPORT_NAME"))
        return Before(namespace, sorted(self.needs), self.binds - self.needs, imports)

    @cached_property
    def _accesses(self) -> list[tuple[bool, str]]:
        return [
            (each.opname == "STORE_NAME", each.argval)
            for each in dis.get_instructions(self.code)
            if each.opname in ("STORE_NAME", "LOAD_NAME")
        ]


def as_python(shell: Any, typed: str) -> str:
    return shell.transform_cell(_LEFT_OUT.sub(cells.MAGIC_COMMENT, typed))


def untimed(typed: str) -> str:
    """Python sees what follows `%time` only as a string."""
    return re.sub(r"(?m)^([ \t]*(?:[\w, ]+= *)?)%time +", r"\1", typed)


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
    return header + "\n\n\n".join(body.strip("\n") for body in bodies)
