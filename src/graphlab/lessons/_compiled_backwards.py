"""Watch the compiled backwards that a step runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from graphlab.lessons._arguments import Arguments
from graphlab.recorder.intercept.patching import replace
from graphlab.recorder.torch_internals import autograd, compiler

__tracebackhide__ = True  # IPython and pytest leave these frames out


@contextmanager
def no_late_flag(arguments: Arguments, report: Callable[[str], None]) -> Iterator[None]:
    """A rule for every step that compiles: ``aot_eager`` would hide what breaking it does."""

    def check(node: Any) -> None:
        if not compiler.donation_flag() and compiler.donated_positions(compiler.function_of(node)):
            report(
                "donated_buffer is switched off after the model was compiled with donation. That "
                "removes torch's check and not the overwriting, so under Inductor the gradients "
                "can be silently wrong."
            )

    with after_compiled_backwards(check):
        yield


@contextmanager
def after_compiled_backwards(check: Callable[[Any], None]) -> Iterator[None]:
    """Pass on each compiled node that a backward has run, on the thread that called it."""
    engine = getattr(torch.autograd, autograd.ENGINE_ENTRY)

    @compiler.never_compile
    def run_backward(outputs: Any, *args: Any, **kwargs: Any) -> Any:
        ran: list[Any] = []
        with ExitStack() as on_exit:
            for node in _compiled_nodes(outputs):
                on_exit.callback(node.register_prehook(lambda _, n=node: ran.append(n)).remove)
            results = engine(outputs, *args, **kwargs)
        for node in ran:
            check(node)
        return results

    undo = replace(torch.autograd, autograd.ENGINE_ENTRY, run_backward)
    try:
        yield
    finally:
        undo()


def _compiled_nodes(outputs: Iterable[Any]) -> list[Any]:
    waiting = [each.grad_fn if isinstance(each, Tensor) else each.node for each in outputs]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [parent for parent, _ in node.next_functions]
    custom = filter(autograd.is_custom, seen)
    return [node for node in custom if compiler.is_compiled_graph(compiler.function_of(node))]
