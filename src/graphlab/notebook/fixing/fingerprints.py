"""Noticing which cells change the weights and the data that a named cell used, with no copy."""

from __future__ import annotations

import math
import pickle
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from graphlab.notebook.fixing.slots import MISSING, Slot, is_constant, is_definition, shape_of
from graphlab.notebook.fixing.state.kinds import Sort, kind_of
from graphlab.notebook.fixing.state.memory import storage_of
from graphlab.recorder.source.variables import named_parameters
from graphlab.recorder.torch_internals import autograd, modules

_OBJECTS, _ITEMS, _ELEMENTS = 3000, 50, 2000  # at most, as this runs after every cell
# Merely using a model or a loader changes these.
_PASSING = re.compile(r"training|running_(mean|var)|num_batches_tracked|_iterator|_\w*hook\w*")


class Fingerprint(NamedTuple):
    digest: int
    has_weights: bool


class Fingerprints(dict[str, Fingerprint]):
    """Those of the variables as they are now. Each is taken when it is first asked for."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace

    def __missing__(self, name: str) -> Fingerprint:
        self[name] = Fingerprint(0, False)
        # An odd object must not spoil the watch over the others.
        with suppress(Exception), autograd.functions_disabled():
            objects = list(islice(_within(self._namespace.get(name)), _OBJECTS))
            digest = hash(tuple(map(_described, objects)))
            self[name] = Fingerprint(digest, any(map(_is_weight, objects)))
        return self[name]


class Watch:
    """It begins before the named cell runs. The tables go by variable, and hold cells' numbers."""

    def __init__(self, names: Iterable[str], now: Fingerprints) -> None:
        self.time = time.time()
        self.changed_in: dict[str, set[int]] = defaultdict(set)
        self.back_in: dict[str, set[int]] = defaultdict(set)  # to what the named cell had
        self._start = self._end = self._last = {name: now[name] for name in names}
        self.with_weights = {name for name, each in self._start.items() if each.has_weights}

    @property
    def names(self) -> set[str]:
        return set(self._last)

    def after_own_cell(self, now: Fingerprints) -> None:
        """Data that the cell itself changes, as a replay buffer's, is not watched."""
        self._end = self._last = {
            name: now[name]
            for name, start in self._start.items()
            if start.has_weights or start == now[name]
        }

    def after_cell(self, number: int, now: Fingerprints) -> None:
        for name, last in self._last.items():
            if now[name] != last:
                self.changed_in[name].add(number)
            if now[name] in (self._start[name], self._end[name]):
                self.back_in[name].add(number)
        self._last = {name: now[name] for name in self._last}


def _is_weight(value: Any) -> bool:
    is_trained = issubclass(type(value), Tensor) and value.requires_grad and value.is_leaf
    return is_trained or issubclass(type(value), nn.Parameter)


def _within(value: object) -> Iterator[Any]:
    waiting, seen = [value], {id(value)}
    for each in waiting:
        yield each
        for part in _parts(each):
            if is_constant(part) or id(part) not in seen:
                seen.add(id(part))
                waiting.append(part)


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if is_constant(value) or is_definition(value) or issubclass(kind, (Tensor, Optimizer)):
        return []
    if kind_of(value).sort is not Sort.KEPT and not issubclass(kind, tuple):
        return []
    if "pandas.core.generic.NDFrame" in kind_of(value).lineage:
        return [value.iloc[:: 1 + len(value) // _ITEMS].to_csv()]
    if issubclass(kind, dict):
        return _values(value)
    if issubclass(kind, (list, tuple)):
        return [len(value), *value[:: 1 + len(value) // _ITEMS]]
    own = Slot(value, "__dict__").get()
    weights = named_parameters(value) if issubclass(kind, nn.Module) else []  # however deep
    return [] if own is MISSING else [*(each for _, each in weights), *_values(own)]


def _values(items: dict[Any, Any]) -> list[Any]:
    pairs = islice(dict.items(items), _OBJECTS)
    return [each for key, each in pairs if not (type(key) is str and _PASSING.fullmatch(key))]


def _described(value: Any) -> object:
    kind = type(value)
    if issubclass(kind, np.ndarray) and not value.dtype.hasobject:
        return value.shape, np.asarray(value).flat[:: 1 + value.size // _ELEMENTS].tobytes()
    if issubclass(kind, Tensor) and _is_plain(value):
        steps = [1] * value.dim()
        while math.prod(-(-a // b) for a, b in zip(value.shape, steps, strict=True)) > _ELEMENTS:
            steps[max(range(value.dim()), key=lambda axis: value.shape[axis] / steps[axis])] *= 2
        numbers = value.detach()[tuple(slice(None, None, step) for step in steps)].tolist()
        return value.shape, pickle.dumps(numbers), len(modules.tensor_hooks(value))
    return repr(shape_of(value)) if is_constant(value) else kind.__name__


def _is_plain(tensor: Tensor) -> bool:
    is_odd = nn.parameter.is_lazy(tensor) or tensor.is_nested or tensor.is_quantized
    return not is_odd and storage_of(tensor) is not None
