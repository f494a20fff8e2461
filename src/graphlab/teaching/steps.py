"""Write a step's reference, keep a step apart from what runs around it, and show its source.

A step is a plain function whose parameters name what it needs: networks, optimizers and data.
"""

from __future__ import annotations

import ast
import difflib
import inspect
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor
from torch.optim import Optimizer

from graphlab.gradients.random_state import seeded
from graphlab.gradients.switches import switches_restored
from graphlab.recorder.compiled.clean_slate import clean_slate
from graphlab.teaching.arguments import Step


def exact_step(losses: Mapping[Optimizer, Tensor]) -> None:
    """Step each optimizer on the gradient of its own loss alone, all taken before any step.

    References are written with this: it uses ``autograd.grad``, so nothing accumulates or leaks.
    """
    for optimizer, loss in losses.items():
        groups = optimizer.param_groups
        weights = [weight for group in groups for weight in group["params"] if weight.requires_grad]
        gradients = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
    for optimizer in losses:
        optimizer.step()


@contextmanager
def isolated(compiles: bool, seed: int = 0) -> Iterator[None]:
    """Run a block unaffected by earlier cells, and leave nothing behind for later ones."""
    slate = clean_slate() if compiles else nullcontext()
    with seeded(seed), switches_restored(), torch.enable_grad(), slate:
        yield


def step_source(step: Step, name: str = "step") -> str:
    """The function's source without decorators, under another name."""
    source = textwrap.dedent(inspect.getsource(step))
    definition = ast.parse(source).body[0]
    if not isinstance(definition, ast.FunctionDef):
        return source
    lines = source.splitlines(keepends=True)[definition.lineno - 1 :]
    return "".join(lines).replace(f"def {definition.name}(", f"def {name}(", 1)


def step_diff(before: Step, after: Step) -> list[tuple[str, str]]:
    """The whole source of ``after`` as (mark, line), where a mark is " ", "-" or "+"."""
    lines = difflib.ndiff(step_source(before).splitlines(), step_source(after).splitlines())
    return [(line[0], line[2:]) for line in lines if line[0] != "?"]
