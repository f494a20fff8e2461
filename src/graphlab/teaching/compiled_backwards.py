"""Watch the compiled backwards that a step runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from graphlab.recorder.intercept import engine
from graphlab.recorder.torch_internals import autograd, compiler
from graphlab.teaching.arguments import Arguments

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

    def run_backward(call: engine.BackwardCall) -> Any:
        ran: list[Any] = []
        with ExitStack() as on_exit:
            for node in filter(autograd.is_custom, call.graph()):
                if compiler.is_compiled_graph(compiler.function_of(node)):
                    on_exit.callback(node.register_prehook(lambda _, n=node: ran.append(n)).remove)
            results = call.run()
        for node in ran:
            check(node)
        return results

    undo = engine.watch(run_backward)
    try:
        yield
    finally:
        undo()
