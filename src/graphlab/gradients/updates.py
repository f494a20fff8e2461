"""Hear of every update of the weights, with a copy of the gradients that it consumed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakKeyDictionary

from torch import Tensor
from torch.optim import Optimizer

from graphlab.gradients.sketch import cpu_copy
from graphlab.recorder import lifecycle
from graphlab.recorder.intercept import step_reading, steps
from graphlab.recorder.intercept.hand_updates import AfterWrite, HandUpdates, OnWrite
from graphlab.recorder.torch_internals.autograd import functions_disabled


@dataclass(eq=False)
class Update:
    """An optimizer's step, or a hand-written update of one parameter, which has no ``optimizer``.

    Once the weights have changed, ``gradients`` holds what each parameter consumed: one gradient,
    or one for each call of the step's closure.
    """

    optimizer: Optimizer | None
    parameters: list[Tensor]
    gradients: dict[Tensor, list[Tensor | None]] = field(default_factory=dict)


Listener = Callable[[Update], object]


@contextmanager
def watch_updates(
    before: Listener, after: Listener, written: OnWrite | None = None
) -> Iterator[None]:
    """Tell ``before`` of each update before it changes a weight, and ``after`` when it has.

    ``after`` does not hear of a step that raised, or that ``GradScaler`` had skipped. If one
    optimizer wraps another, the inner one's step counts. ``after`` hears of a hand-written update
    after each of its writes, and ``written`` of any write at all. A recording sees no listener.
    """
    delegated: WeakKeyDictionary[steps.OptimizerCall, set[Tensor]] = WeakKeyDictionary()

    def on_hand_update(parameter: Tensor, gradient: Tensor) -> AfterWrite:
        update = Update(None, [parameter], {parameter: [cpu_copy(gradient)]})
        before(update)
        return partial(after, update)

    by_hand = HandUpdates(on_hand_update, written)

    def on_step(step: steps.OptimizerCall) -> None:
        groups = step.optimizer.param_groups
        update = Update(step.optimizer, [weight for group in groups for weight in group["params"]])
        by_hand.stepped.update(update.parameters)
        outer, taken_over = step.outer, delegated.setdefault(step, set())
        while outer is not None:
            delegated.get(outer, set()).update(update.parameters)
            outer = outer.outer
        # GradScaler leaves both unscaling and skipping to a fused optimizer.
        scale = getattr(step.optimizer, "grad_scale", None)
        with functions_disabled():
            if getattr(step.optimizer, "found_inf", False):
                return
            before(update)

        def take() -> list[Tensor | None]:
            with functions_disabled():
                return [cpu_copy(parameter.grad, scale) for parameter in update.parameters]

        def end() -> None:
            if step.failed:
                return
            for index, parameter in enumerate(update.parameters):
                if parameter not in taken_over:
                    update.gradients[parameter] = [reading[index] for reading in readings]
            update.parameters = list(update.gradients)
            if update.parameters:
                with functions_disabled():
                    after(update)

        readings = step_reading.read(step, take)
        step.on_end.append(end)

    with ExitStack() as on_exit:
        on_exit.enter_context(lifecycle.following(by_hand))
        on_exit.callback(step_reading.keep_out_of_graphs())
        on_exit.callback(steps.watch(on_step))
        yield
