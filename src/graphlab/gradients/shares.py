"""Splitting a gradient into the shares that the backward calls gave to it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from graphlab.gradients.runs import Backward, Share
from graphlab.gradients.sketch import Vector, local, sketch
from graphlab.gradients.terms import terms_of
from graphlab.recorder.intercept.engine import BackwardCall
from graphlab.recorder.state.weak_table import WeakTable
from graphlab.recorder.torch_internals import autograd
from graphlab.recorder.torch_internals.autograd import AutogradNode
from graphlab.trace.places import Place


@dataclass
class _Account:
    steps: int = 0
    offered: list[Share] = field(default_factory=list)
    in_grad: list[Share] = field(default_factory=list)  # what `.grad` holds
    returned: list[Share] = field(default_factory=list)  # by `autograd.grad`, since the last step


class Ledger:
    """Knows which backward calls each leaf's `.grad` is the sum of. It needs retained graphs."""

    def __init__(self, splits_sums: bool) -> None:
        self._splits_sums = splits_sums
        self._accounts: WeakTable[_Account] = WeakTable()
        self._updates: list[int] = []  # the sequence number of the next node, at each update
        self._running: Backward | None = None

    def note_update(self) -> None:
        self._updates.append(autograd.next_sequence())

    def offered(self, parameter: Tensor) -> list[Share]:
        """Every share of this parameter, taken or not. The list goes on growing."""
        return self._account(parameter).offered

    def take(self, parameter: Tensor, has_gradient: bool, is_step: bool = True) -> list[Share]:
        """The shares of the gradient that a step has just used."""
        account = self._account(parameter)
        if not has_gradient:
            account.in_grad = []
        taken = list(account.in_grad or account.returned) if has_gradient else []
        for share in taken:
            share.taken = True
        account.steps += is_step
        account.returned = []
        return taken

    def run(self, call: BackwardCall, place: Place | None) -> Any:
        """Make a call of the engine, and book what it gives, or would give, to each leaf."""
        nodes, inputs, accumulates = call.graph(), call.inputs, call.accumulate_grad
        outer = self._running  # A reentrant checkpoint runs a backward inside the user's.
        if outer is not None and not accumulates:
            return call.run()
        backward = self._running = outer or self._describe(place, nodes)
        leaves = [node for node in nodes if type(node) is autograd.AccumulateGrad]
        terms: dict[int, dict[int, Vector]] = {}
        try:
            if inputs and outer is None:
                wanted = set(map(id, inputs))
                others = [node.variable for node in leaves if id(node.variable) not in wanted]
                for leaf, gradient in _differentiate(call, others):
                    self._book(leaf, backward, gradient)
            if self._splits_sums and accumulates and outer is None and len(call.outputs) == 1:
                terms = self._split(call, leaves)
            with ExitStack() as hooks:
                for node in leaves if accumulates else ():
                    leaf = node.variable
                    book = partial(self._accumulate, leaf, backward, terms.get(id(leaf), {}))
                    hooks.enter_context(node.register_prehook(book))
                results = call.run()
            for leaf, gradient in () if accumulates else zip(inputs, results, strict=True):
                if isinstance(leaf, Tensor) and leaf.is_leaf and gradient is not None:
                    self._account(leaf).returned.append(self._book(leaf, backward, gradient))
            return results
        finally:
            self._running = outer

    def _describe(self, place: Place | None, nodes: list[AutogradNode]) -> Backward:
        times = [
            bisect_right(self._updates, autograd.sequence_of(node))
            for node in nodes
            if type(node) is not autograd.AccumulateGrad
        ] or [len(self._updates)]
        return Backward(place, len(self._updates), min(times), sum(times) / len(times))

    def _split(self, call: BackwardCall, nodes: list[AutogradNode]) -> dict[int, dict[int, Vector]]:
        """What each term of a sum gives, by the leaf's id and the term's number."""
        loss = call.outputs[0]
        terms = terms_of(loss, call.gradients[0]) if isinstance(loss, Tensor) else []
        leaves = [node.variable for node in nodes]
        given: dict[int, dict[int, Vector]] = {}
        for number, (edge, start) in enumerate(terms if len(terms) > 1 else ()):
            term = replace(call, outputs=(edge,), gradients=(start,))
            for leaf, part in _differentiate(term, leaves):
                given.setdefault(id(leaf), {})[number] = sketch(part, self._account(leaf).steps)
        return given

    def _accumulate(
        self,
        leaf: Tensor,
        backward: Backward,
        terms: dict[int, Vector],
        gradients: Sequence[Tensor | None],
    ) -> None:
        account = self._account(leaf)
        if is_cleared(leaf):
            account.in_grad = []
        if gradients[0] is not None:
            account.in_grad.append(self._book(leaf, backward, gradients[0]))
            account.in_grad[-1].terms = terms

    def _book(self, leaf: Tensor, backward: Backward, gradient: Tensor) -> Share:
        account = self._account(leaf)
        with autograd.functions_disabled():
            account.offered.append(Share(backward, sketch(gradient, account.steps)))
        return account.offered[-1]

    def _account(self, leaf: Tensor) -> _Account:
        account = self._accounts.get(leaf)
        if account is None:
            self._accounts.put(leaf, account := _Account())
        return account


def _differentiate(call: BackwardCall, leaves: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Gradients that the program did not ask for, where torch can work them out."""
    with suppress(RuntimeError), torch.random.fork_rng(devices=[]):
        if leaves:
            found = BackwardCall(
                call.engine, call.outputs, call.gradients, True, False, tuple(leaves), True, False
            ).run()
            return [pair for pair in zip(leaves, found, strict=True) if pair[1] is not None]
    return []


def is_cleared(leaf: Tensor) -> bool:
    with autograd.functions_disabled():
        return leaf.grad is None or not local(leaf.grad).to_dense().any()
