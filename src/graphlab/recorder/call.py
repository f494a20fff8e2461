"""One call of a torch function: what the interceptors hand to the observers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from types import FrameType
from typing import Any

from torch import Tensor

from graphlab.recorder.source.sites import Site
from graphlab.recorder.torch_internals import autograd, compiler
from graphlab.trace.graph import Module

Target = tuple[Tensor, int | None]  # a tensor that is written to, and its version before that


class Kind(Enum):
    QUIET = auto()  # makes no node, writes nothing, and passes no values on
    PLAIN = auto()
    IN_PLACE = auto()  # writes to its first argument
    COMPOSITE = auto()  # runs unseen code, so only its arguments' versions tell what it wrote
    NORM = auto()  # may update running statistics
    COLLECTIVE = auto()  # fills its first argument from other processes, and moves no counter
    CUSTOM = auto()  # a custom Function's `apply`
    BACKWARD = auto()
    ATTRIBUTE = auto()  # changes `data`, `grad`, `requires_grad` or hooks, or gives NumPy memory
    GRAD_READ = auto()  # asks for `.grad`
    GRAD_MODE = auto()  # turns gradients on or off


class Call:
    """It holds the program's tensors and frame, so nothing may keep it once the call is over."""

    # Filled in on the call's way through the recorder.
    targets: Sequence[Target] = ()
    via: str | None = None  # the route by which it writes to them; None if it only may
    result: Any = None
    outputs: Sequence[Tensor] = ()  # the tensors in the result
    high = 0  # its nodes have the sequence numbers from `low` up to this one
    site: Site
    module: Module | None = None

    @compiler.never_compile
    def __init__(
        self,
        function: Callable[..., Any],
        action: str,
        kind: Kind,
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None,
        frame: FrameType,
    ) -> None:
        self.function = function
        self.action = action  # its name in a trace
        self.kind = kind
        self.args = args
        self.kwargs = kwargs or {}
        self.values = (*args, *kwargs.values()) if kwargs else args
        self.frame = frame  # that made the call
        self.low = autograd.next_sequence()
