"""What to do about a fault, as plain data. The advice is its sentence and a patch is its edits."""

from __future__ import annotations

from dataclasses import dataclass

from graphlab.trace.edits import Edit as AnyEdit
from graphlab.trace.graph import Module
from graphlab.trace.places import Place

ANY_CHANGE = ("newer-weights", "dropped", "added", "other")


@dataclass
class Edit(AnyEdit):
    """An edit of any kind, as earlier releases saved it. It is only read and written back."""

    how: str
    names: tuple[str, ...] = ()
    networks: tuple[str, ...] = ()
    others: tuple[Place, ...] = ()
    action: str | None = None
    module: Module | None = None


@dataclass(slots=True, eq=False)
class Remedy:
    """One way to mend a fault. It has no edits if only the user can tell whether it applies."""

    title: str  # the same for every use of one remedy
    advice: str
    edits: tuple[AnyEdit, ...] = ()
    # How it may change a network's gradient: in the words of `graphlab diff`; "later", for any
    # change after the first step; or "random", for any change where the random stream has shifted.
    allows: tuple[str, ...] = ()
    is_fallback: bool = False  # to be tried only if none of the remedies before it holds
    changes_only: tuple[str, ...] = ()  # the networks that `allows` is for, if not for all
    may_go_on: bool = True  # a fault that it leaves may have been hidden, and is mended next
    trains: tuple[str, ...] = ()  # the networks whose own loss the fault's backward is
