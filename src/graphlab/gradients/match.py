"""Pair the reference's parameters with the candidate's, whatever their order and names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from graphlab.gradients.runs import Parameter

Rule = Callable[[Parameter, Parameter], bool]


def match(actual: list[Parameter], expected: list[Parameter]) -> dict[Parameter, Parameter]:
    """Map each expected parameter to the candidate's, leaving out those that have no partner.

    Both runs start from one seed, so equal weights are the best evidence. Names and the networks
    paired so far settle the rest, such as biases that all start at zero.
    """
    pairs: dict[Parameter, Parameter] = {}
    networks: set[tuple[str, str]] = set()
    actual_layouts, expected_layouts = _layouts(actual), _layouts(expected)

    def same_network(ours: Parameter, theirs: Parameter) -> bool:
        return (ours.name.network, theirs.name.network) in networks

    def same_layout(ours: Parameter, theirs: Parameter) -> bool:
        return actual_layouts[ours.name.network] == expected_layouts[theirs.name.network]

    def pair(*rules: Rule, in_order: bool = False) -> None:
        """Pair what fits all the rules: only one to one, unless order may break ties."""
        taken = set(pairs.values())
        fits = [
            (ours, theirs)
            for theirs in expected
            if theirs not in pairs
            for ours in actual
            if ours not in taken
            and theirs.shape in (None, ours.shape)
            and all(rule(ours, theirs) for rule in rules)
        ]
        counts = Counter(side for fit in fits for side in fit)
        for ours, theirs in fits:
            is_free = ours not in taken and theirs not in pairs
            if is_free and (in_order or counts[ours] == counts[theirs] == 1):
                pairs[theirs] = ours
                taken.add(ours)
                networks.add((ours.name.network, theirs.name.network))

    for evidence in ([_same_weights], [_same_weights, _same_name], [_same_name]):
        pair(*evidence)
        pair(same_network, _same_path)
        pair(same_network, _same_weights, in_order=True)
    pair(same_layout, _same_path)
    pair(_same_weights, in_order=True)
    pair(_returned, _path_ends_a_name)
    return pairs


def _layouts(parameters: list[Parameter]) -> dict[str, set[object]]:
    layouts: dict[str, set[object]] = {}
    for consumed in parameters:
        entry = (consumed.name.parameter, consumed.shape)
        layouts.setdefault(consumed.name.network, set()).add(entry)
    return layouts


def _same_weights(ours: Parameter, theirs: Parameter) -> bool:
    return ours.first_weights == theirs.first_weights


def _same_path(ours: Parameter, theirs: Parameter) -> bool:
    return ours.name.parameter == theirs.name.parameter


def _same_name(ours: Parameter, theirs: Parameter) -> bool:
    """`critic.0.weight` also names `trainer.critic.0.weight` and `nets['critic'].0.weight`."""
    return any(
        _ends_with(a, b) or _ends_with(b, a) for a in ours.name.aliases for b in theirs.name.aliases
    )


def _returned(ours: Parameter, theirs: Parameter) -> bool:
    return theirs.first_weights is None


def _path_ends_a_name(ours: Parameter, theirs: Parameter) -> bool:
    return any(_ends_with(alias, theirs.name.parameter) for alias in ours.name.aliases)


def _ends_with(name: str, ending: str) -> bool:
    return _dotted(name).endswith(_dotted(ending))


def _dotted(name: str) -> str:
    return "." + name.replace("[", ".").replace("]", "").replace("'", "")
