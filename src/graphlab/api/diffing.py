"""The public `diff`."""

from __future__ import annotations

from collections.abc import Callable

from graphlab.errors import GraphlabError
from graphlab.gradients.edits import Baseline, Diff
from graphlab.programs import Function


def diff(
    before: Callable[[], object], after: Callable[[], object], *, steps: int | None = None
) -> Diff:
    """Say what an edit did to each network's gradient. ``before`` may raise an autograd error.

    Each function takes no arguments and builds its own models. Both are called several times,
    from the same random state, and stopped after ``steps`` steps, or a few steps past the fault.
    """
    for role, function in (("before", before), ("after", after)):
        if not callable(function):
            raise GraphlabError(
                f"{role} must be a function, not {type(function).__name__}: "
                "pass it without calling it."
            )
    return Baseline(Function(before), steps, patience=300).diff(Function(after))
