"""What to do about a fault, as plain data. The advice is its sentence and a patch is its edits."""

from __future__ import annotations

from dataclasses import dataclass

from graphlab.trace.graph import Module
from graphlab.trace.places import Place

ANY_CHANGE = ("newer-weights", "dropped", "added", "other")


@dataclass(slots=True, eq=False)
class Edit:
    """One change to the program, in terms of what was recorded rather than of its text.

    `how` names a function in `graphlab.patches.edits`, which says what the other fields mean to it.
    """

    how: str  # "out_of_place", "aim", "move"
    at: Place
    names: tuple[str, ...] = ()  # the tensors that it is about
    networks: tuple[str, ...] = ()  # the modules or optimizers that it is about
    others: tuple[Place, ...] = ()  # the other lines that it is about
    action: str | None = None  # the operation at `at`, as in a `Moment`
    module: Module | None = None


@dataclass(slots=True, eq=False)
class Remedy:
    """One way to mend a fault. It has no edits if only the user can tell whether it applies."""

    title: str  # the same for every use of one remedy
    advice: str
    edits: tuple[Edit, ...] = ()
    # How it may change a network's gradient: in the words of `graphlab diff`; "later", for any
    # change after the first step; or "random", for any change where the random stream has shifted.
    allows: tuple[str, ...] = ()
    is_fallback: bool = False  # to be tried only if none of the remedies before it holds
    changes_only: tuple[str, ...] = ()  # the networks that `allows` is for, if not for all
    may_go_on: bool = True  # a fault that it leaves may have been hidden, and is mended next
    trains: tuple[str, ...] = ()  # the networks whose own loss the fault's backward is
