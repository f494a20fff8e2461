"""Reasons for a difference between two runs that the numbers alone do not show."""

from __future__ import annotations

from collections.abc import Iterator

from graphlab.gradients.pairing import Network
from graphlab.gradients.runs import Parameter
from graphlab.wording import listed

# The candidate's parameter for each of the reference's that has one.
Pairs = dict[Parameter, Parameter]


def on_wrong_gradients(
    actual: list[Parameter],
    expected: list[Parameter],
    pairs: Pairs,
    networks: dict[str, Network],
    wrong: list[tuple[Network, int]],
) -> Iterator[str]:
    """``wrong`` has each wrong network with the step, from 0, at which it was found so."""
    if not actual:
        yield "No optimizer took a step."
        return
    paired = set(pairs.values())
    if only_theirs := [theirs for theirs in expected if theirs not in pairs]:
        yield f"Nothing that was stepped matches the reference's {named(only_theirs)}."
    if only_ours := [ours for ours in actual if ours not in paired]:
        yield f"Nothing in the reference matches {named(only_ours)}."
    if moved := [each for network in networks.values() for each in network.started_otherwise()]:
        yield (
            f"At the first step, the weights of {named(moved)} already differ from the "
            "reference's: they were built in another order, or changed before the step."
        )
    counts = {
        ours.optimizer: (len(ours.steps), len(theirs.steps)) for theirs, ours in pairs.items()
    }
    for optimizer, (taken, wanted) in counts.items():
        if taken != wanted:
            yield f"Steps taken by {optimizer}: {taken} here, {wanted} in the reference."
    yield from _on_random_numbers(wrong)


def on_closure_calls(pairs: Pairs) -> Iterator[str]:
    """For each optimizer, the first step in which it called its closure more or less often."""
    for optimizer, (ours, theirs) in {o.optimizer: (o, t) for t, o in pairs.items()}.items():
        for step, (made, wanted) in enumerate(zip(ours.steps, theirs.steps, strict=False), 1):
            if len(made.gradients) != len(wanted.gradients):
                yield (
                    f"Calls of the closure in step {step} of {optimizer}: {len(made.gradients)} "
                    f"here, {len(wanted.gradients)} in the reference."
                )
                break


def _on_random_numbers(wrong: list[tuple[Network, int]]) -> Iterator[str]:
    steps = ((network, step) for network, last in wrong for step in range(last + 1))
    parted = [step for network, step in steps if network.drew_otherwise(step)]
    if parted:
        yield (
            f"By step {min(parted) + 1} the two had drawn different random numbers, which alone "
            "can change the gradients. Look for an extra or a missing draw, such as one more "
            "forward with dropout."
        )


def named(parameters: list[Parameter]) -> str:
    return listed(
        f"{'.'.join(dict.fromkeys([consumed.name.network, consumed.name.parameter]))} "
        f"{list(consumed.shape or ())}"
        for consumed in parameters
    )
