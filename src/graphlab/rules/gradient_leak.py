"""One network's loss was applied by another network's step.

A trunk that two losses share on purpose looks much the same. So a step is suspect only if it
applied a loss of its own together with one that another optimizer applies, and it is called a leak
only on one of the signs in `_sign`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

from graphlab.remedies.phrases import quoted
from graphlab.rules.shared.phrases import beat
from graphlab.rules.shared.rule import Rule
from graphlab.rules.shared.training import (
    group_among,
    loss_name,
    network_of,
    optimizer_name,
    remember,
    warning,
)
from graphlab.trace.edits import SplitOff
from graphlab.trace.findings import Finding
from graphlab.trace.light_events import (
    BackwardRan,
    Optimizer,
    Parameters,
    Paths,
    RunEnded,
    StepTaken,
    Term,
)
from graphlab.trace.remedies import Remedy
from graphlab.wording import counted

_WAYS_TO_SPLIT = 6  # all that a sum of three terms has
_AIMED = (
    "The loss of {into} is kept out of {meant_for}, so the two losses are meant apart. But this"
    " one is not kept out of {into}."
)
_THROWN_AWAY = (
    "What the loss of {into} leaves in {meant_for} is thrown away, so the two losses are meant"
    " apart. But this one is not kept out of {into}."
)
_TURN_OVER = (
    "{into} gets a loss of its own once {meant_for} has had its step, and this one's gradient is"
    " still in it then."
)
_SUREST_FIRST = {_AIMED: 0, _THROWN_AWAY: 1, _TURN_OVER: 2}


@dataclass(slots=True)
class _Mix:
    """The steps of one optimizer that applied the same losses, with the first as their example."""

    step: StepTaken
    count: int = 0


@dataclass
class _Leak:
    backward: BackwardRan
    into: Parameters
    meant_for: Parameters
    reason: str


class GradientLeak(Rule):
    kind = "gradient-leak"
    is_warning = True
    sign = "One network's loss was applied by another network's step"
    blames = "The backward that leaked"
    rules_out = "leaked losses"
    needs_steps = 1
    needs_optimizers = 2

    def __init__(self) -> None:
        self._mixes: dict[tuple[Optimizer, frozenset[Paths | None]], _Mix] = {}

    def on_step(self, event: StepTaken) -> None:
        # A step that was never cleared holds every loss, and that is its fault.
        if event.optimizer is None or event.again or event.is_in_a_hook:
            return
        # What the program puts in place of a gradient may have none of the other loss in it.
        if not any(share.backward.was_replaced for share in event.shares):
            key = event.optimizer, frozenset([share.backward.paths for share in event.shares])
            if (mix := self._mixes.get(key)) is None:
                remember(self._mixes, key, mix := _Mix(event))
            mix.count += event.times

    def on_end(self, event: RunEnded) -> None:
        takers: dict[Paths | None, dict[Optimizer, Parameters]] = {}
        for (optimizer, _), mix in self._mixes.items():
            for backward, parameters, _ in mix.step.shares:
                takers.setdefault(backward.paths, {})[optimizer] = parameters
        leaks: dict[frozenset[Optimizer], list[tuple[_Leak, _Mix, Optimizer]]] = {}
        for (optimizer, mixed), mix in self._mixes.items():
            for other in dict.fromkeys(each for paths in mixed for each in takers[paths]):
                if other is not optimizer and (leak := _leak(mix.step, other, takers)):
                    leaks.setdefault(frozenset((optimizer, other)), []).append((leak, mix, other))
        for found in leaks.values():
            found += [each for one in found for each in self._turned_over(*one)]
            # A loss may only look like a leak one way because it does leak the other way.
            leak, mix, other = min(found, key=lambda each: _SUREST_FIRST.get(each[0].reason, 3))
            count = sum({id(e): e.count for _, e, theirs in found if theirs is other}.values())
            self.report(self._warning(leak, mix.step, other, count))

    def _turned_over(
        self, leak: _Leak, mix: _Mix, other: Optimizer
    ) -> Iterator[tuple[_Leak, _Mix, Optimizer]]:
        """A loss belongs to the turn in which it is run, if the other's turn comes later."""
        first, backward = mix.step, leak.backward
        for (optimizer, _), later in self._mixes.items():
            calls = [share.backward for share in later.step.shares]
            if optimizer is other and backward in calls and first.optimizer:
                own = (each for each in calls if each.fed.isdisjoint(leak.into))
                if any(each.time > first.time for each in own):
                    turned = _Leak(backward, leak.meant_for, leak.into, _TURN_OVER)
                    yield turned, later, first.optimizer

    def _warning(self, leak: _Leak, step: StepTaken, other: Optimizer, count: int) -> Finding:
        assert step.optimizer is not None
        backward, name = leak.backward, optimizer_name(step.optimizer)
        steps = counted(self.counts.steps_of.get(step.optimizer, count), "step")
        into, meant_for = network_of(leak.into), network_of(leak.meant_for)
        others = [each.backward for each in step.shares if each.backward.loss is not backward.loss]
        story = [beat("computed", each, f"a gradient for {into}") for each in others[:1]]
        story.append(beat("leaked", backward, f"reaches {meant_for}, and {into} too"))
        story.sort(key=lambda each: each.time or 0)
        story.append(beat("applied", step, "applied the sum"))
        detaching = None
        if others:
            subject = loss_name(backward.loss)
            advice = (
                f"Aim each backward at its own network with inputs=: give"
                f" {quoted(backward.place, 'this one')} only the parameters of {meant_for}."
                f" Keep {loss_name(others[0].loss)} to those of {into} in the same way."
            )
            terms = backward.paths.terms if backward.paths else ()
            if any(_passes(term, leak.meant_for, leak.into) for term in terms):
                detaching = (
                    f"For {subject}, call .detach() on the output of {into} where it goes into"
                    f" {meant_for}. Leave it attached for the loss that trains {into}."
                )
        else:
            subject = "a part of the summed loss"
            advice = (
                "Give each loss a backward of its own, and aim it at its own network with inputs=."
            )
        return warning(
            self.kind,
            backward.place,
            f"In {count:,} of {steps}, {name} trained {into} on"
            f" {subject}, which {optimizer_name(other)} applies to {meant_for}.",
            [leak.reason.format(into=into, meant_for=meant_for)],
            story,
            [detaching, f"Or a{advice[1:]}"] if detaching else [advice],
            leak.into,
            count,
            _remedies(backward, step, other, advice),
        )


def _remedies(leaking: BackwardRan, step: StepTaken, other: Optimizer, advice: str) -> list[Remedy]:
    assert step.optimizer is not None
    known = step.optimizer.parameters | other.parameters
    ours, theirs = (group_among(each.parameters, known) for each in (step.optimizer, other))
    own = {each.backward.loss: each.backward for each in step.shares}
    own.pop(leaking.loss, None)
    if leaking.place is None:
        return []
    if own:
        strays = [each for each in own.values() if each.fed & other.parameters - step.applied]
        edits = (theirs.aim(leaking.place), *(ours.aim(e.place) for e in strays if e.place))
        return [Remedy("Aim each backward at its own network", advice, edits, ("dropped",))]
    # Nothing recorded says which term is whose. Only the right split leaves `theirs` as it was.
    return [
        Remedy(
            "Give each loss a backward of its own",
            "" if way else advice,
            (
                SplitOff(leaking.place, theirs.tensors, theirs.networks, way),
                ours.aim(leaking.place),
            ),
            ("dropped", "other"),
            is_fallback=way > 0,
            changes_only=(*ours.networks, *ours.tensors, step.optimizer.name or ""),
        )
        for way in range(_WAYS_TO_SPLIT)
    ]


def _leak(
    step: StepTaken, other: Optimizer, takers: dict[Paths | None, dict[Optimizer, Parameters]]
) -> _Leak | None:
    assert step.optimizer is not None
    ours = step.optimizer.parameters - other.parameters
    theirs = other.parameters - step.optimizer.parameters
    applied = {b.paths: b for b, parameters, _ in step.shares if b.paths and parameters & ours}
    shared = {p: b for p, b in applied.items() if takers[p].get(other, frozenset()) & theirs}
    # Their own loss is the likelier to have strayed if it has nothing in it for us alone.
    for paths in sorted(shared, key=lambda each: any(not t.reaches & theirs for t in each.terms)):
        if reason := _sign(paths, applied, shared, ours, theirs):
            backward = shared[paths]
            return _Leak(backward, backward.fed & ours, backward.fed & theirs, reason)
    for first, second in permutations(shared, 2):
        if first in second.rivals and any(_passes(term, ours, theirs) for term in second.terms):
            backward = _the_upstream_loss(shared[first], shared[second], other)
            reason = (
                "Two losses pull the output of {into} in different directions, and each backward"
                " adds to the gradients of both networks."
            )
            return _Leak(backward, backward.fed & ours, backward.fed & theirs, reason)
    return None


def _sign(
    paths: Paths,
    applied: dict[Paths, BackwardRan],
    shared: dict[Paths, BackwardRan],
    ours: Parameters,
    theirs: Parameters,
) -> str | None:
    """Why a loss that both optimizers apply cannot be meant for `ours`."""
    if any(each not in shared and backward.fed & theirs for each, backward in applied.items()):
        return _THROWN_AWAY
    aimed = [term for each in applied if each not in shared for term in each.terms]
    has_a_term_of_theirs = any(t.runs_a_layer and not t.reaches & ours for t in paths.terms)
    if has_a_term_of_theirs and any(term.reaches & theirs for term in aimed):
        return _AIMED
    terms = [(term, each) for each in applied for term in each.terms]
    if any(_passes(term, theirs, ours) for term, _ in terms):
        return None  # they are the two halves of one model
    # A penalty on the weights is no loss of one's own, unless it has a backward to itself.
    own = [
        t for t, each in terms if not t.reaches & theirs and (t.runs_a_layer or each not in shared)
    ]
    trained = ours & frozenset().union(*(term.reaches for term in own))
    if any(_passes(term, trained, theirs) for term in paths.terms):
        return "That loss only passes through {into} on its way, and {into} has a loss of its own."
    for term in paths.terms:
        if any(by & trained and of & theirs and not by & theirs for by, of in term.weighs):
            return (
                "The output of {into} only weighs that loss, as a baseline does, and was not"
                " detached for it."
            )
    has_own_backward = any(each not in shared for each in applied)
    for term in paths.terms if has_own_backward else ():
        layers = [layer for layer, _ in term.passes]
        if any(layer & trained for layer in layers) and any(layer & theirs for layer in layers):
            return (
                "{into} has a loss and a backward of its own. Its output serves this loss as a"
                " target, and was not detached for it."
            )
    return None


def _passes(term: Term, through: Parameters, to: Parameters) -> bool:
    return any(layer & through and behind & to for layer, behind in term.passes)


def _the_upstream_loss(first: BackwardRan, second: BackwardRan, other: Optimizer) -> BackwardRan:
    """Of two rivals, each leaks. Name the one that the program's names give to `other`, if any."""
    ending = (other.name or "").rpartition("_")[2]
    return first if loss_name(first.loss).endswith(f"_{ending}") else second
