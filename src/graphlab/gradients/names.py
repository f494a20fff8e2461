"""Find what the user calls an optimizer and its parameters, from the variables that hold them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from types import FrameType, ModuleType
from weakref import ProxyTypes

from torch import Tensor, nn
from torch.optim import Optimizer

# How far to look into the user's objects: `self.nets["critic"]` is two levels deep.
_MAX_DEPTH = 3
_MAX_ITEMS = 200
_NOT_THE_USERS = ("torch.", "graphlab.gradients", "graphlab.recorder", "graphlab.api.recording")


@dataclass(frozen=True)
class Name:
    """A parameter's network, its path within it, and every full name that reaches it."""

    network: str
    parameter: str
    aliases: frozenset[str]


class Namer:
    """Names the optimizers of one run, and never gives two networks the same name."""

    def __init__(self, known: Mapping[str, object]) -> None:
        self._known = known
        self._owners: dict[str, object] = {}

    def name(
        self, optimizer: Optimizer, parameters: list[Tensor], frames: Iterable[FrameType]
    ) -> tuple[str, dict[int, Name]]:
        """The optimizer's name, and a name for each parameter by id. Outer frames come first."""
        variables = [*self._known.items(), *_variables(frames)]
        seen: set[int] = set()
        held = [found for name, value in variables for found in _holdings(name, value, 0, seen)]
        label = next((name for name, value in held if value is optimizer), type(optimizer).__name__)
        label = self._claim(label, optimizer)

        aliases: dict[int, list[str]] = {id(parameter): [] for parameter in parameters}
        for name, value in held:
            if isinstance(value, nn.Module):
                for path, parameter in value.named_parameters():
                    aliases.get(id(parameter), []).append(_join(name, path))
            else:
                aliases.get(id(value), []).append(name)

        names: dict[int, Name] = {}
        for name, module in _networks(held, set(aliases)):
            for path, parameter in module.named_parameters():
                key = id(parameter)
                if key in aliases and key not in names:
                    network = self._claim(name, module)
                    names[key] = Name(network, _join(path), frozenset(aliases[key]))
        for position, (key, found) in enumerate(aliases.items()):
            # A tensor outside any module is listed under its optimizer.
            own_name = found[0] if found else f"parameter {position}"
            names.setdefault(key, Name(label, own_name, frozenset(found)))
        return label, names

    def _claim(self, name: str, owner: object) -> str:
        unique, count = name, 1
        while self._owners.setdefault(unique, owner) is not owner:
            count += 1
            unique = f"{name} ({count})"
        return unique


def _variables(frames: Iterable[FrameType]) -> Iterator[tuple[str, object]]:
    """Variables in the order they were bound, so that `nets[0]` wins over a loop's `net`."""
    for frame in frames:
        if not str(frame.f_globals.get("__name__")).startswith(_NOT_THE_USERS):
            yield from list(frame.f_locals.items())
            used = frame.f_code.co_names
            yield from ((name, frame.f_globals[name]) for name in used if name in frame.f_globals)


def _holdings(name: str, value: object, depth: int, seen: set[int]) -> Iterator[tuple[str, object]]:
    """The modules, optimizers and tensors that a variable holds, each with its expression."""
    if type(value) in ProxyTypes:  # Even isinstance raises on a dead one.
        return
    if isinstance(value, (nn.Module, Optimizer, Tensor)):
        yield (type(value).__name__ if name == "self" else name.removeprefix("self.")), value
        if isinstance(value, nn.Module):
            for key, item in vars(value).items():
                if issubclass(type(item), Optimizer):
                    yield f"{name}.{key}".removeprefix("self."), item
        return
    if depth == _MAX_DEPTH or id(value) in seen or isinstance(value, (type, ModuleType)):
        return
    seen.add(id(value))
    members: Iterable[tuple[str, object]]
    if isinstance(value, dict):
        members = ((f"{name}[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, (list, tuple)):
        members = ((f"{name}[{index}]", item) for index, item in enumerate(value))
    else:
        members = ((f"{name}.{key}", item) for key, item in getattr(value, "__dict__", {}).items())
    for member, item in list(islice(members, _MAX_ITEMS)):
        yield from _holdings(member, item, depth + 1, seen)


def _networks(held: list[tuple[str, object]], stepped: set[int]) -> list[tuple[str, nn.Module]]:
    """Modules that could stand for this optimizer's networks, best first.

    The best is the largest module that the optimizer trains whole. So a GAN kept in one module
    splits into `gan.generator` and `gan.critic`, and a model with one optimizer stays one network.
    """
    ranked = []
    for name, value in held:
        if not isinstance(value, nn.Module):
            continue
        for path, module in value.named_modules():
            trainable = {id(p) for p in module.parameters() if p.requires_grad}
            if trainable & stepped:
                rank = (not trainable <= stepped, -len(trainable), bool(path))
                ranked.append((rank, _join(name, path), module))
    ranked.sort(key=lambda entry: entry[0])
    return [(name, module) for _, name, module in ranked]


def _join(*paths: str) -> str:
    """Join module paths, without the level that ``torch.compile`` adds."""
    parts = ".".join(paths).split(".")
    return ".".join(part for part in parts if part not in ("", "_orig_mod"))
