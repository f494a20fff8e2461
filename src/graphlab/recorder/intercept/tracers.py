"""Standing aside while a tracer turns the program into a graph.

A tracer takes any call on a tensor for the program's, even one that only asks for a size, and
TorchScript's can crash on it. `torch.export` and both ONNX exporters are built on these tracers.
`torch.fx.symbolic_trace` needs nothing, since its proxies are no tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from graphlab.recorder.guard import Guard
from graphlab.recorder.intercept.mode import Mode
from graphlab.recorder.intercept.patching import Undo, replace
from graphlab.recorder.torch_internals import tracing
from graphlab.recorder.torch_internals.compiler import never_compile

__tracebackhide__ = True  # IPython and pytest leave these frames out


def install(guard: Guard, mode: Mode) -> Iterator[Undo]:
    @never_compile
    def pause() -> None:
        guard.thread.pauses += (mode.take_off(),)

    @never_compile
    def resume() -> None:
        if pauses := guard.thread.pauses:  # or else the tracer began before the recording
            guard.thread.pauses = pauses[:-1]
            if mode.thread.following:
                mode.put_on(pauses[-1])

    for owner, name in tracing.torchscript_entries():
        yield replace(owner, name, _between(pause, getattr(owner, name), resume))
    for kind in tracing.dispatch_modes():
        enter, leave = _entering(pause, kind.__enter__, resume), _leaving(kind.__exit__, resume)
        yield replace(kind, "__exit__", leave)
        yield replace(kind, "__enter__", enter)


def _between(pause: Callable[[], None], original: Any, resume: Callable[[], None]) -> Any:
    @never_compile
    def trace(*args: Any, **kwargs: Any) -> Any:
        pause()
        try:
            return original(*args, **kwargs)
        finally:
            resume()

    return trace


def _entering(pause: Callable[[], None], original: Any, resume: Callable[[], None]) -> Any:
    @wraps(original)
    @never_compile
    def enter(self: object) -> Any:
        pause()
        try:
            return original(self)
        except BaseException:
            resume()
            raise

    return enter


def _leaving(original: Any, resume: Callable[[], None]) -> Any:
    @wraps(original)
    @never_compile
    def leave(self: object, *error: Any) -> Any:
        try:
            return original(self, *error)
        finally:
            resume()

    return leave
