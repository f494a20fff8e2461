"""Run a function and keep a copy of every gradient that an optimizer consumed in it."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from graphlab.errors import GraphlabError
from graphlab.gradients.names import Name, Namer

_SAMPLED_WEIGHTS = 32


@dataclass(eq=False)
class Consumed:
    """One parameter's gradients: a list for each step, with an entry for each closure call."""

    name: Name
    optimizer: str | None
    shape: tuple[int, ...] | None
    steps: list[list[Tensor | None]] = field(default_factory=list)
    # Both are None for a gradient that a reference returned.
    parameter: Tensor | None = None
    first_weights: bytes | None = None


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
    failure: Exception | None = None
    try:
        with nullcontext() if within is None else within:
            try:
                _watch(function, run, names or {})
            except Exception as error:
                failure = error
                run.error, run.error_line = f"{type(error).__name__}: {error}", _own_line(error)
                raise
    except Exception as error:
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
    except Exception as error:
        summary = str(error).partition("\n")[0]
        raise GraphlabError(f"The reference raised {type(error).__name__}: {summary}") from error

    returned = _returned_gradients(run.returned)
    # A step that returns its losses in a nested dictionary is not returning gradients.
    stepped = {(consumed.name.parameter, consumed.shape) for consumed in run.parameters}
    if not stepped or any((given.name.parameter, given.shape) in stepped for given in returned):
        run.parameters = returned
    if not run.parameters:
        raise GraphlabError(
            "The reference neither stepped an optimizer nor returned "
            "{network: {parameter: gradient}}."
        )
    return run


def _watch(function: Callable[[], object], run: Run, names: Mapping[str, object]) -> None:
    watcher = _StepWatcher(run, Namer(names))
    # A compiled training step must call the hook, not trace it.
    with register_optimizer_step_pre_hook(torch.compiler.disable(watcher.before_step)):
        run.returned = function()


class _StepWatcher:
    def __init__(self, run: Run, namer: Namer) -> None:
        self._run = run
        self._namer = namer
        self._by_id: dict[int, Consumed] = {}

    def before_step(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        frames = _callers()
        # A subclass or wrapper that calls another step() consumes each gradient only once.
        outer = {id(p) for other in _stepping(frames)[:-1] for p in _parameters(other)}
        parameters = [p for p in _parameters(optimizer) if id(p) not in outer]
        # GradScaler leaves both unscaling and skipping to a fused optimizer.
        scale = getattr(optimizer, "grad_scale", None)
        if not parameters or getattr(optimizer, "found_inf", False):
            return None
        self._track(optimizer, parameters, frames)
        steps: list[list[Tensor | None]] = [[] for _ in parameters]
        for parameter, step in zip(parameters, steps, strict=True):
            self._by_id[id(parameter)].steps.append(step)

        @torch.compiler.disable
        def keep_gradients() -> None:
            for parameter, step in zip(parameters, steps, strict=True):
                step.append(_copy(parameter.grad, scale))

        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            keep_gradients()
            return None

        def watched_closure(*closure_args: Any, **closure_kwargs: Any) -> Any:
            loss = closure(*closure_args, **closure_kwargs)
            keep_gradients()
            return loss

        if len(args) > 1:
            return (args[0], watched_closure, *args[2:]), kwargs
        return args, {**kwargs, "closure": watched_closure}

    def _track(
        self, optimizer: Optimizer, parameters: list[Tensor], frames: list[FrameType]
    ) -> None:
        new = [parameter for parameter in parameters if id(parameter) not in self._by_id]
        if not new:
            return
        label, names = self._namer.name(optimizer, parameters, frames)
        for parameter in new:
            consumed = Consumed(names[id(parameter)], label, tuple(parameter.shape))
            consumed.parameter, consumed.first_weights = parameter, _sample(parameter)
            self._by_id[id(parameter)] = consumed
            self._run.parameters.append(consumed)


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _callers() -> list[FrameType]:
    """The frames from the watched function down to here, outermost first."""
    frames = []
    frame = inspect.currentframe()
    while (frame := frame and frame.f_back) and frame.f_code is not _watch.__code__:
        frames.append(frame)
    # The hook's own frame would keep this list, and so itself, alive.
    return frames[:0:-1]


def _stepping(frames: list[FrameType]) -> list[Optimizer]:
    """The optimizers whose step() is running, read from torch's wrapper that calls the hooks."""
    return [
        frame.f_locals["self"]
        for frame in frames
        if frame.f_code.co_name == "wrapper"
        and frame.f_globals.get("__name__") == Optimizer.__module__
        and isinstance(frame.f_locals.get("self"), Optimizer)
    ]


def _copy(gradient: Tensor | None, scale: Tensor | None = None) -> Tensor | None:
    if gradient is None:
        return None
    copy = gradient.detach().to_dense().to("cpu", copy=True)
    return copy if scale is None else copy / scale.item()


def _sample(parameter: Tensor) -> bytes:
    """A few weights in float32, by which a model and its ``.double()`` twin know each other."""
    values = parameter.detach().to_dense().flatten()
    values = values[:: max(1, len(values) // _SAMPLED_WEIGHTS)].cpu()
    return bytes(values.real.float().contiguous().view(torch.uint8).tolist())


def _returned_gradients(returned: object) -> list[Consumed]:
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
            shape = None if gradient is None else tuple(gradient.shape)
            gradients.append(Consumed(name, None, shape, [[_copy(gradient)]]))
    return gradients


def _own_line(error: Exception) -> str | None:
    """The innermost line of the watched function's own file that the error passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    watched = [frame for frame in frames if frame.filename != __file__]
    own = [frame for frame in watched if frame.filename == watched[0].filename]
    return (own[-1].line or None) if own else None
