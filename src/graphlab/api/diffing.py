"""The public `diff`."""

from __future__ import annotations

from collections.abc import Callable

from graphlab.errors import GraphlabError
from graphlab.gradients.diffing import Baseline, Diff
from graphlab.gradients.runs import Settings
from graphlab.programs import Function


def diff(
    before: Callable[[], object],
    after: Callable[[], object],
    *,
    steps: int | None = None,
    unconfined: bool = False,
) -> Diff:
    """Say what an edit did to each network's gradient. ``before`` may raise an autograd error.

    Each function takes no arguments and builds its own models. Both are called several times,
    from the same random state, and stopped after ``steps`` steps, or a few steps past the fault.
    They change no file and reach no server, unless they are ``unconfined``.
    """
    for role, function in (("before", before), ("after", after)):
        if not callable(function):
            raise GraphlabError(
                f"{role} must be a function, not {type(function).__name__}: "
                "pass it without calling it."
            )
    settings = Settings(steps, confined=not unconfined)
    return Baseline(Function(before), settings, patience=300).diff(Function(after))
