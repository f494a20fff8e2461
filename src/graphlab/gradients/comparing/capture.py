"""Run a function and keep a copy of every gradient that an update consumed in it."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from graphlab.errors import GraphlabError
from graphlab.gradients import random_state
from graphlab.gradients.names import Name, Namer
from graphlab.gradients.updates import Update, cpu_copy, watch_updates
from graphlab.trace.credentials import masked

BY_HAND = "hand-written update"  # in place of an optimizer's name
_SAMPLED_WEIGHTS = 32


@dataclass(eq=False)
class Consumed:
    """One parameter's gradients: a list for each step, with an entry for each closure call."""

    name: Name
    optimizer: str | None
    shape: tuple[int, ...] | None
    steps: list[list[Tensor | None]] = field(default_factory=list)
    random_states: list[int] = field(default_factory=list)  # a digest for each step
    # These are None for a gradient that a reference returned.
    parameter: Tensor | None = None
    first_weights: bytes | None = None  # a sample of `start`
    start: Tensor | None = None  # the weights before the first step
    last_weights: Tensor | None = None  # as the last step left them

    @property
    def by_hand(self) -> bool:
        return self.optimizer == BY_HAND

    @property
    def movement(self) -> Tensor | None:
        """How the weights changed from the first step to the last."""
        if self.start is None or self.last_weights is None:
            return None
        return self.last_weights - self.start

    def calls(self, step: int) -> list[Tensor | None]:
        """The gradients of one step, counted from 0. A step that was not taken has none."""
        return (self.steps[step] if step < len(self.steps) else []) or [None]


@dataclass
class Run:
    """What one function consumed, and what it returned or raised."""

    parameters: list[Consumed] = field(default_factory=list)
    returned: object = None
    error: str | None = None
    error_line: str | None = None


def capture(
    function: Callable[[], object],
    names: Mapping[str, object] | None = None,
    within: AbstractContextManager[Any] | None = None,
) -> Run:
    """Call ``function`` inside ``within``, which sees its exception before it becomes a result.

    ``names`` gives modules and optimizers names that win over the function's own variables.
    """
    run = Run()
    failure: BaseException | None = None
    try:
        with nullcontext() if within is None else within:
            try:
                _watch(function, run, names or {})
            except (Exception, SystemExit) as error:
                failure = error
                run.error = masked(f"{type(error).__name__}: {error}")
                run.error_line = _own_line(error)
                raise
    except (Exception, SystemExit) as error:
        if error is not failure:
            raise
    finally:
        failure = None  # Its traceback holds this frame, and the failed step's whole graph.
    return run


def capture_reference(
    function: Callable[[], object], names: Mapping[str, object] | None = None
) -> Run:
    """As ``capture``, for a function that must work and may return its gradients."""
    run = Run()
    try:
        _watch(function, run, names or {})
    except (Exception, SystemExit) as error:
        summary = str(error).partition("\n")[0]
        raise GraphlabError(f"The reference raised {type(error).__name__}: {summary}") from error

    returned = _returned_gradients(run.returned)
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


def _watch(function: Callable[[], object], run: Run, names: Mapping[str, object]) -> None:
    namer = Namer(names)
    known: dict[Tensor, Consumed] = {}
    latest: dict[Tensor, Update] = {}

    def before(update: Update) -> None:
        by_hand = update.optimizer is None
        # What was written before an optimizer's first step, as by SAM, was no update after all.
        new = [p for p in update.parameters if p not in known or known[p].by_hand > by_hand]
        if not new:
            return
        label, found = namer.name(update.optimizer, update.parameters, _callers())
        for parameter in new:
            name = found[id(parameter)]
            if by_hand and name.network == label:
                name = replace(name, network=name.parameter)
            consumed = Consumed(name, BY_HAND if by_hand else label, tuple(parameter.shape))
            consumed.parameter, consumed.first_weights = parameter, _sample(parameter)
            consumed.start = cpu_copy(parameter)
            known[parameter] = consumed

    def after(update: Update) -> None:
        state = random_state.digest()
        for parameter, gradients in update.gradients.items():
            consumed = known[parameter]
            consumed.last_weights = cpu_copy(parameter)
            if latest.get(parameter) is not update:
                latest[parameter] = update
                consumed.steps.append(gradients)
                consumed.random_states.append(state)

    try:
        with watch_updates(before, after):
            run.returned = function()
    finally:
        run.parameters = [consumed for consumed in known.values() if consumed.steps]


def _callers() -> list[FrameType]:
    """The frames from the watched function down to here, outermost first."""
    frames = []
    frame = inspect.currentframe()
    while (frame := frame and frame.f_back) and frame.f_code is not _watch.__code__:
        frames.append(frame)
    # The hook's own frame would keep this list, and so itself, alive.
    return frames[:0:-1]


def _sample(parameter: Tensor) -> bytes:
    """A few weights in float32, by which a model and its ``.double()`` twin know each other."""
    values = parameter.detach().to_dense().flatten()
    values = values[:: max(1, len(values) // _SAMPLED_WEIGHTS)].cpu()
    return bytes(values.real.float().contiguous().view(torch.uint8).tolist())


def _returned_gradients(returned: object) -> list[Consumed]:
    if not isinstance(returned, Mapping):
        return []
    gradients, state = [], random_state.digest()
    for network, parameters in returned.items():
        if not isinstance(parameters, Mapping):
            return []
        for path, gradient in parameters.items():
            if gradient is not None and not isinstance(gradient, Tensor):
                return []
            name = Name(str(network), str(path), frozenset({f"{network}.{path}"}))
            shape = None if gradient is None else tuple(gradient.shape)
            gradients.append(Consumed(name, None, shape, [[cpu_copy(gradient)]], [state]))
    return gradients


def _own_line(error: BaseException) -> str | None:
    """The innermost line of the watched function's own file that the error passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    watched = [frame for frame in frames if frame.filename != __file__]
    own = [frame for frame in watched if frame.filename == watched[0].filename]
    return masked(own[-1].line) if own and own[-1].line else None
