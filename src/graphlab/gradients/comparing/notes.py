"""Reasons for a difference between two runs that the numbers alone do not show."""

from __future__ import annotations

from collections.abc import Iterator

from graphlab.gradients.comparing.capture import Consumed

# The candidate's parameter for each of the reference's that has one.
Pairs = dict[Consumed, Consumed]


def on_wrong_gradients(
    actual: list[Consumed], expected: list[Consumed], pairs: Pairs, first_wrong: dict[Consumed, int]
) -> Iterator[str]:
    """``first_wrong`` has the step, from 0, at which each wrong parameter was found so."""
    if not actual:
        yield "No optimizer took a step."
        return
    paired = set(pairs.values())
    if only_theirs := [theirs for theirs in expected if theirs not in pairs]:
        yield f"Nothing that was stepped matches the reference's {listed(only_theirs)}."
    if only_ours := [ours for ours in actual if ours not in paired]:
        yield f"Nothing in the reference matches {listed(only_ours)}."
    if moved := [
        ours
        for theirs, ours in pairs.items()
        if theirs.first_weights not in (None, ours.first_weights)
    ]:
        yield (
            f"At the first step, the weights of {listed(moved)} already differ from the "
            "reference's: they were built in another order, or changed before the step."
        )
    counts = {
        ours.optimizer: (len(ours.steps), len(theirs.steps)) for theirs, ours in pairs.items()
    }
    for optimizer, (taken, wanted) in counts.items():
        if taken != wanted:
            yield f"Steps taken by {optimizer}: {taken} here, {wanted} in the reference."
    yield from _on_random_numbers(pairs, first_wrong)


def on_closure_calls(pairs: Pairs) -> Iterator[str]:
    """For each optimizer, the first step in which it called its closure more or less often."""
    for optimizer, (ours, theirs) in {o.optimizer: (o, t) for t, o in pairs.items()}.items():
        for step, (made, wanted) in enumerate(zip(ours.steps, theirs.steps, strict=False), 1):
            if len(made) != len(wanted):
                yield (
                    f"Calls of the closure in step {step} of {optimizer}: {len(made)} here, "
                    f"{len(wanted)} in the reference."
                )
                break


def _on_random_numbers(pairs: Pairs, first_wrong: dict[Consumed, int]) -> Iterator[str]:
    parted = [
        step
        for theirs, ours in pairs.items()
        for step, states in enumerate(zip(ours.random_states, theirs.random_states, strict=False))
        if states[0] != states[1] and step <= first_wrong.get(ours, -1)
    ]
    if parted:
        yield (
            f"By step {min(parted) + 1} the two had drawn different random numbers, which alone "
            "can change the gradients. Look for an extra or a missing draw, such as one more "
            "forward with dropout."
        )


def listed(parameters: list[Consumed], limit: int = 3) -> str:
    names = [
        f"{'.'.join(dict.fromkeys([consumed.name.network, consumed.name.parameter]))} "
        f"{list(consumed.shape or ())}"
        for consumed in parameters[:limit]
    ]
    more = f" and {len(parameters) - limit} more" if len(parameters) > limit else ""
    return ", ".join(names) + more
