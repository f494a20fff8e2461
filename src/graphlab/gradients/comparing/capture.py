"""Run a function exactly, as a candidate that may raise or as a reference that must work."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch import Tensor

from graphlab.errors import GraphlabError
from graphlab.gradients.names import Name
from graphlab.gradients.runs import Parameter, Run, Settings, Step
from graphlab.gradients.sketch import cpu_copy
from graphlab.gradients.watching import watch

EXACT = Settings(is_exact=True)


def capture(
    function: Callable[[], object],
    names: Mapping[str, object] | None = None,
    within: AbstractContextManager[Any] | None = None,
    settings: Settings = EXACT,
) -> Run:
    """Call ``function`` inside ``within``, which sees its exception before it becomes a result."""
    run, failure = Run(), None
    try:
        with nullcontext() if within is None else within:
            try:
                watch(function, settings, run, names=names)
            except (Exception, SystemExit) as error:
                failure = id(error) if run.error else None  # The error itself holds a whole graph.
                raise
    except (Exception, SystemExit) as error:
        if id(error) != failure:
            raise
    return run


def capture_reference(
    function: Callable[[], object],
    names: Mapping[str, object] | None = None,
    settings: Settings = EXACT,
) -> Run:
    """As ``capture``, for a function that must work and may return its gradients."""
    run = Run()
    try:
        watch(function, settings, run, names=names)
    except (Exception, SystemExit) as error:
        summary = str(error).partition("\n")[0]
        raise GraphlabError(f"The reference raised {type(error).__name__}: {summary}") from error

    returned = _returned_gradients(run.returned, run.last_random_state or 0)
    # A step that returns its losses in a nested dictionary is not returning gradients.
    stepped = {(consumed.name.parameter, consumed.shape) for consumed in run.parameters}
    if not stepped or any((given.name.parameter, given.shape) in stepped for given in returned):
        run.parameters = returned
    if not run.parameters:
        raise GraphlabError(
            "The reference neither stepped an optimizer, nor updated weights in place from their "
            "gradients, nor returned {network: {parameter: gradient}}."
        )
    return run


def _returned_gradients(returned: object, state: int) -> list[Parameter]:
    if not isinstance(returned, Mapping):
        return []
    gradients = []
    for network, parameters in returned.items():
        if not isinstance(parameters, Mapping):
            return []
        for path, gradient in parameters.items():
            if gradient is not None and not isinstance(gradient, Tensor):
                return []
            name = Name(str(network), str(path), frozenset({f"{network}.{path}"}))
            shape, dtype = (None, None) if gradient is None else (gradient.shape, gradient.dtype)
            steps = [Step([cpu_copy(gradient)], 0, state)]
            gradients.append(Parameter(name, None, shape, dtype, steps=steps))
    return gradients
