"""Build a step's arguments, run it against references, and show its source.

A step is a plain function whose parameters name what it needs: networks, optimizers and data.
"""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from graphlab.errors import GraphlabError
from graphlab.gradients.capture import Run, capture, capture_reference
from graphlab.gradients.random_state import seeded
from graphlab.recorder.compiled.clean_slate import clean_slate

Step = Callable[..., object]
Arguments = dict[str, Any]


def exact_step(losses: Mapping[Optimizer, Tensor]) -> None:
    """Step each optimizer on the gradient of its own loss alone, all taken before any step.

    References are written with this: it uses ``autograd.grad``, so nothing accumulates or leaks.
    """
    for optimizer, loss in losses.items():
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        gradients = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
    for optimizer in losses:
        optimizer.step()


def build_on(device: torch.device, build: Callable[[], Arguments]) -> Arguments:
    """Build in float64 on the CPU and then move, so that every device gets the same numbers."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("cpu"):
            built = build()
    finally:
        torch.set_default_dtype(dtype)
    if not isinstance(built, dict):
        raise GraphlabError("build must return a dictionary of the step's arguments, by name.")
    return {
        name: value.to(device) if isinstance(value, (nn.Module, Tensor)) else value
        for name, value in built.items()
    }


def bind(step: Step, arguments: Arguments) -> Callable[[], object]:
    """The step with the arguments that it names filled in."""
    if not callable(step):
        raise GraphlabError(
            f"The step must be a function, not {type(step).__name__}: pass it without calling it."
        )
    given = {}
    for name, parameter in inspect.signature(step).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            given.update(arguments)
        elif name in arguments:
            given[name] = arguments[name]
        elif parameter.default is parameter.empty:
            raise GraphlabError(
                f"The step asks for {name!r}, but its arguments are {', '.join(arguments)}."
            )
    return partial(step, **given)


@contextmanager
def isolated(compiles: bool, seed: int = 0) -> Iterator[None]:
    """Run a block unaffected by earlier cells, and leave nothing behind for later ones."""
    with seeded(seed), torch.enable_grad(), clean_slate() if compiles else nullcontext():
        yield


def run_step(
    step: Step,
    setup: Callable[[], Arguments],
    compiles: bool,
    within: AbstractContextManager[Any] | None,
) -> Run:
    """Run a step on new arguments, with ``within`` around the step alone."""
    with isolated(compiles):
        arguments = setup()
        return capture(bind(step, arguments), arguments, within)


def run_reference(reference: Step, setup: Callable[[], Arguments]) -> Run:
    """Run a reference on new arguments, from the same random state as ``run_step``."""
    with isolated(compiles=False):
        arguments = setup()
        return capture_reference(bind(reference, arguments), arguments)


def step_source(step: Step) -> str:
    """The function's source without decorators, under the name ``step``."""
    source = textwrap.dedent(inspect.getsource(step))
    definition = ast.parse(source).body[0]
    if not isinstance(definition, ast.FunctionDef):
        return source
    lines = source.splitlines(keepends=True)[definition.lineno - 1 :]
    return "".join(lines).replace(f"def {definition.name}(", "def step(", 1)
