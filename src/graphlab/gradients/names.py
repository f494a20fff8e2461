"""Find what the user calls an optimizer and its parameters, from the variables that hold them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from graphlab.recorder.source.frames import variables_of_each
from graphlab.recorder.source.sites import Sites
from graphlab.recorder.source.variables import Found, named_modules, named_parameters, reachable

_MAX_ITEMS = 200  # of one list or dictionary
# A notebook binds these before any of the user's variables, and they lead to all of those.
_THE_SHELLS = re.compile(r"In|Out|exit|quit|_+|_\d+|_oh|__builtins__")
_NOT_THE_USERS = ("torch.", "graphlab.gradients", "graphlab.recorder", "graphlab.programs")
_UNNAMED = "(no variable)"


@dataclass(frozen=True)
class Name:
    """A parameter's network, its path within it, and every full name that reaches it."""

    network: str
    parameter: str
    aliases: frozenset[str]


class Namer:
    """Names the optimizers of one run, and never gives two networks the same name."""

    def __init__(self, known: Mapping[str, object]) -> None:
        self._known, self._sites = known, Sites()
        self.owners: dict[str, object] = {}

    def name(
        self, optimizer: Optimizer | None, parameters: list[Tensor], frames: list[FrameType]
    ) -> tuple[str, dict[int, Name]]:
        """The optimizer's name, and a name for each parameter by id. Outer frames come first."""
        # A library's variables count only where the user's do not reach every parameter.
        for looked_at in (filter(self._sites.is_users, frames), frames):
            held = _holdings([*self._known.items(), *_variables(looked_at)])
            aliases = _aliases(held, parameters)
            if all(aliases.values()):
                break
        label = next((name for name, value in held if value is optimizer), type(optimizer).__name__)
        label = self._claim(label, optimizer)

        names: dict[int, Name] = {}
        given = {id(value) for _, value in _holdings(list(self._known.items()))}
        for name, module in _networks(held, given, set(aliases), by_hand=optimizer is None):
            for path, parameter in named_parameters(module):
                key = id(parameter)
                if key in aliases and key not in names:
                    network = self._claim(name, module)
                    names[key] = Name(network, path, frozenset(aliases[key]))
        # Tensors outside any module are listed under their optimizer if it has several.
        is_alone = optimizer is None or len(aliases) - len(names) == 1
        for position, (key, found) in enumerate(aliases.items()):
            own_name = found[0] if found else f"parameter {position}"
            network = label if not is_alone else own_name if found else _UNNAMED
            names.setdefault(key, Name(network, own_name, frozenset(found)))
        return label, names

    def modules(self, frames: list[FrameType]) -> list[tuple[str, nn.Module]]:
        """Those that the program's variables hold."""
        held = _holdings(list(_variables(frames)))
        return [(name, value) for name, value in held if issubclass(type(value), nn.Module)]

    def _claim(self, name: str, owner: object) -> str:
        unique, count = name, 1
        while self.owners.setdefault(unique, owner) is not owner:
            count += 1
            unique = f"{name} ({count})"
        return unique


def _aliases(held: list[tuple[str, Any]], parameters: list[Tensor]) -> dict[int, list[str]]:
    aliases: dict[int, list[str]] = {id(parameter): [] for parameter in parameters}
    for name, value in held:
        if issubclass(type(value), nn.Module):
            for path, parameter in named_parameters(value, name):
                aliases.get(id(parameter), []).append(path)
        else:
            aliases.get(id(value), []).append(name)
    return aliases


def _variables(frames: Iterable[FrameType]) -> Iterator[tuple[str, object]]:
    """Variables in the order they were bound, so that `nets[0]` wins over a loop's `net`."""
    own = [f for f in frames if not str(f.f_globals.get("__name__")).startswith(_NOT_THE_USERS)]
    for frame, local in zip(own, reversed(list(variables_of_each(own[::-1]))), strict=True):
        yield from local.items()
        used = frame.f_code.co_names
        yield from ((name, frame.f_globals[name]) for name in used if name in frame.f_globals)


def _holdings(variables: list[tuple[str, object]]) -> list[tuple[str, Any]]:
    """The modules, optimizers and tensors that the variables hold, each with its expression."""
    roots = (
        Found("" if name == "self" else name, value, position)
        for position, (name, value) in enumerate(variables)
        if not _THE_SHELLS.fullmatch(name)
    )
    found = sorted(reachable(roots, _MAX_ITEMS), key=lambda item: item.scope)
    return [(f.name or type(f.value).__name__, f.value) for f in found if not f.is_child]


def _networks(
    held: list[tuple[str, Any]], given: set[int], stepped: set[int], by_hand: bool
) -> list[tuple[str, nn.Module]]:
    """Modules that could stand for this optimizer's networks, best first.

    The best is the largest module that the optimizer trains whole. So a GAN kept in one module
    splits into `gan.generator` and `gan.critic`, and a model with one optimizer stays one network.
    A hand-written update comes one parameter at a time, so there it is simply the largest.
    """
    ranked = []
    for name, value in held:
        if not issubclass(type(value), nn.Module):
            continue
        for path, module in named_modules(value, name):
            trainable = {id(p) for _, p in named_parameters(module) if p.requires_grad}
            if trainable & stepped:
                # `stages.0`, from a name that was given, is better than a loop's `stage`.
                is_inner = module is not value and id(value) not in given
                rank = (not (by_hand or trainable <= stepped), -len(trainable), is_inner)
                ranked.append((rank, path, module))
    ranked.sort(key=lambda entry: entry[0])
    return [(name, module) for _, name, module in ranked]
