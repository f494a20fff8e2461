"""Watching the weights that no step updates, such as an averaged copy's or a target network's."""

from __future__ import annotations

from collections.abc import Container, Iterable

import torch
from torch import Tensor, nn

from graphlab.gradients.runs import Follower
from graphlab.gradients.sketch import can_be_trained, sample
from graphlab.recorder.source.variables import named_parameters

_SAMPLED = 4


class Followers:
    def __init__(self, stepped: Container[Tensor]) -> None:
        self._stepped = stepped
        self._watched: dict[Tensor, Follower] = {}

    def add(self, modules: Iterable[tuple[str, nn.Module]]) -> None:
        for network, module in modules:
            for path, tensor in named_parameters(module):
                if tensor not in self._watched and can_be_trained(tensor):
                    epsilon = torch.finfo(tensor.dtype).eps
                    self._watched[tensor] = Follower(network, path, tensor.shape, epsilon)

    def note(self, steps: int) -> None:
        for tensor, follower in self._watched.items():
            if tensor in self._stepped or tensor.shape != follower.shape or tensor.is_meta:
                continue
            values = sample(tensor, _SAMPLED).tolist()
            if values and [values] != follower.samples[-1:]:
                follower.steps.append(steps)
                follower.samples.append(values)

    def found(self) -> list[Follower]:
        return [
            follower
            for tensor, follower in self._watched.items()
            if follower.samples and tensor not in self._stepped
        ]
