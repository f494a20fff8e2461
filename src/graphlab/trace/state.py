"""The state of a saved tensor at any moment of a trace."""

from __future__ import annotations

from graphlab.trace.graph import Node, Saved


def history(node: Node, saved: Saved) -> list[tuple[int, str]]:
    """Each state that `saved` enters, with the time from which it holds.

    The states are live, stale, overwritten (silently), donated, freed and consumed.
    """
    states = [(node.time, "live")]
    region = node.region
    donated = False
    if saved.donatable and region and region.donates and region.compiled:
        donated = True
        states.append((max(node.time, region.compiled.time), "donated"))
    if saved.change:
        states.append((saved.change.time, "overwritten" if saved.change.silent else "stale"))
    states.sort(key=lambda state: state[0])
    if node.freed:
        end = (node.freed.time, "consumed" if donated else "freed")
    elif node.dropped is not None:
        end = (node.dropped, "freed")
    else:
        return states
    return [*(state for state in states if state[0] <= end[0]), end]
