"""Telling from the cells that have run whether weights or data are now made in another way.

Training is no other way, and nor is running the same statements again. A variable's recipe is the
statement that bound it, with all that went into that, and the statements that wrote to it since.
"""

from __future__ import annotations

import ast
import re
import sys
from contextlib import suppress
from typing import Any, NamedTuple

from torch.optim import Optimizer

from graphlab.notebook.fixing import statements
from graphlab.notebook.fixing.before import time_of
from graphlab.notebook.fixing.fingerprints import Watch
from graphlab.notebook.fixing.history import as_python, untimed
from graphlab.notebook.fixing.slots import is_constant, is_definition, is_users
from graphlab.notebook.fixing.statements import calls, names_read

_TRAINS = re.compile(r"backward|grad|step|fit|train")
_READS_FILES = re.compile(r"open|from_pretrained|(load|read)(?!_state_dict)(txt|_\w+)?")
_SEEDS = re.compile(r"(\w+_)?seed(_\w+)?")


class _Recipe(NamedTuple):
    made: int = 0
    writes: frozenset[int] = frozenset()


def made_otherwise(
    shell: Any, number: int, watch: Watch, with_data: set[str], state: set[str]
) -> list[str]:
    """The variables that the cells since this one may have given values of another kind."""
    cells = []
    for typed in shell.history_manager.input_hist_raw[:-1]:
        cells.append(ast.parse(""))
        with suppress(SyntaxError):
            cells[-1] = statements.parsed(as_python(shell, untimed(typed)))
    found = set()
    watched = watch.with_weights | (with_data & watch.names)
    for names, seen in ((with_data | state) - watch.with_weights, None), (watched, watch):
        history = _History(shell.user_ns, number, seen)
        known = [history.after(index, cell) for index, cell in enumerate(cells)]
        for name in names:
            made_in = history.bound_in.get(name, set()) | watch.changed_in[name]
            fair = {number - 1, number, *(made_in & watch.back_in[name] if seen else ())}
            recipes = [each.get(name) for index, each in enumerate(known) if index in fair]
            if known[-1].get(name) not in recipes:
                found.add(name)
    return sorted(found)


class _History:
    """With no `watch` it goes by the text alone.

    With one it counts what can give other values from the same text: a seed, a file, or a write
    that was seen. Of a class it then counts only what builds it, as BEFORE has the old methods.
    """

    def __init__(self, namespace: dict[str, Any], number: int, watch: Watch | None) -> None:
        self._namespace, self._number, self._watch = namespace, number, watch
        self._recipes: dict[str, _Recipe] = {}
        self._definitions = statements.Definitions(only_builders=watch is not None)
        self._seed = 0
        self.bound_in: dict[str, set[int]] = {}

    def after(self, index: int, cell: ast.Module) -> dict[str, _Recipe]:
        """The recipes once that cell has run."""
        seen = [
            (each, self._definitions.behind(each), self._trains(each))
            for each in statements.flattened(cell)
            if not self._definitions.take(each)
        ]
        trains, seed = any(is_training for *_, is_training in seen), self._seed
        bound: set[str] = set()
        written: set[str] = set()
        for statement, nodes, is_training in seen:
            if is_training and isinstance(statement, ast.For | ast.While | ast.Expr):
                continue
            read = self._read(statement, nodes)
            binds = statements.bound_by(statement) - (read.keys() if is_training else set())
            text = statements.text_of(nodes)
            # A cell that trains may begin from a checkpoint, which it loads anew each time.
            if self._watch and (binds or not trains):
                is_new = self._reads_outside(nodes, index, self._watch.time)
                text = hash((text, index)) if is_new else text
            if self._watch and calls(nodes, _SEEDS):
                seed = hash((text, *read.values()))
            targets = statements.written_by(statement)
            if self._watch and not is_training and statements.may_write(statement):
                targets |= read.keys() if calls(nodes, statements.WRITES) else read.keys() & bound
            for name in filter(self._can_be_written, targets - binds):
                if not self._was_left_alone(name, index):
                    self._write(name, hash((text, *(each.made for each in read.values()))))
                    written.add(name)
            self._recipes |= dict.fromkeys(binds, _Recipe(hash((text, seed, *read.values()))))
            bound |= binds
        for name in bound:
            self.bound_in.setdefault(name, set()).add(index)
        if self._watch and not trains:
            self._seed = seed
            for name, cells in self._watch.changed_in.items():
                if index in cells and name not in bound | written:
                    self._write(name, index)
        return dict(self._recipes)

    def _read(self, statement: ast.stmt, nodes: list[ast.AST]) -> dict[str, _Recipe]:
        names = names_read(nodes) & self._recipes.keys()
        if isinstance(statement, ast.For | ast.While):  # It reads what its last round has left.
            names -= statements.bound_by(statement)
        return {name: self._recipes[name] for name in sorted(names)}

    def _write(self, name: str, write: int) -> None:
        made, writes = self._recipes.get(name, _Recipe())
        self._recipes[name] = _Recipe(made, writes | {write})

    def _can_be_written(self, name: str) -> bool:
        value = self._namespace.get(name)
        is_mutable = issubclass(type(value), (dict, list)) or not is_constant(value)
        return is_mutable and name in self._recipes

    def _was_left_alone(self, name: str, index: int) -> bool:
        watch = self._watch
        is_watched = watch and index > self._number and name in watch.names
        return bool(watch and is_watched and index not in watch.changed_in[name])

    def _trains(self, statement: ast.stmt) -> bool:
        """A function that is handed an optimizer trains too, unless it makes a schedule."""
        nodes = self._definitions.behind(statement, in_any_class=True)
        handed = (
            argument.id
            for each in ast.walk(statement)
            if isinstance(each, ast.Call) and not re.search("^[A-Z]|sched", statements.called(each))
            for argument in (*each.args, *(keyword.value for keyword in each.keywords))
            if isinstance(argument, ast.Name)
        )
        kinds = (type(self._namespace.get(name)) for name in handed)
        return calls(nodes, _TRAINS) or any(issubclass(kind, Optimizer) for kind in kinds)

    def _reads_outside(self, nodes: list[ast.AST], index: int, since: float) -> bool:
        """Whether it reads a file, or uses a module of the user's that has been edited since."""
        if calls(nodes, _READS_FILES):
            return True
        values = map(self._namespace.get, names_read(nodes) if index > self._number else ())
        for value in filter(is_definition, values):
            module = sys.modules.get(
                getattr(value, "__module__", None) or getattr(value, "__name__", "")
            )
            if module and is_users(module) and time_of(vars(module).get("__file__") or "") > since:
                return True
        return False
