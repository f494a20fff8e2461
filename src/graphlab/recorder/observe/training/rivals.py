"""Telling whether two losses on one forward pull a network's output in opposite directions.

A GAN's two losses do, and a reconstruction loss and its sparsity penalty do not. The graphs are
alike, so only the gradients can tell. They are looked at once, when a loss is first met.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial

from torch import Tensor

from graphlab.recorder.guard import Guard
from graphlab.recorder.observe.training.values import Reading, is_readable
from graphlab.recorder.torch_internals.autograd import AutogradNode
from graphlab.recorder.torch_internals.compiler import never_compile
from graphlab.trace.light_events import Paths

_LARGEST_OUTPUT = 1 << 16
_FEWEST_OPPOSED = 8  # fewer could point opposite ways by chance


class Rivals:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self.running: Paths | None = None
        self.questions: list[tuple[Paths, Paths, Reading]] = []

    def watch(self, output_layers: Iterable[AutogradNode]) -> None:
        """Before a backward that retains these nodes for another."""

        @never_compile
        def hook(pulls: dict[Paths, Tensor], gradients: Sequence[Tensor | None]) -> None:
            self._guard.run(self._pulled, pulls, gradients[0])

        for node in output_layers:
            node.register_prehook(partial(hook, {}))

    def answer(self) -> None:
        """Once the readings have been fetched."""
        while self.questions:
            first, second, reading = self.questions.pop()
            if reading.extremes.high > 0:
                second.rivals.append(first)

    def _pulled(self, pulls: dict[Paths, Tensor], gradient: Tensor | None) -> None:
        if self.running is None or self.running in pulls or not is_readable(gradient):
            return
        if _FEWEST_OPPOSED <= gradient.numel() <= _LARGEST_OUTPUT:
            pull = gradient.detach().clone()
            for paths, earlier in pulls.items():
                self.questions.append((paths, self.running, Reading(_are_rivals(earlier, pull))))
            pulls[self.running] = pull


def _are_rivals(first: Tensor, second: Tensor) -> Tensor:
    agreement = first.sign() * second.sign()
    verdict = (agreement.max() <= 0) & (agreement.sum() <= -_FEWEST_OPPOSED)
    if first.shape[-1] == 1:
        # A loss such as `-scores.mean()` only pushes the scores up, which cannot be meant for the
        # network that gives them.
        verdict |= (first.min() == first.max()) ^ (second.min() == second.max())
    return verdict.to(first.dtype)
