"""A context in which ``torch.compile`` behaves as it would in a new process with no cache."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

import torch

from graphlab.recorder.torch_internals.compiler import (
    CONFIGS,
    DISK_CACHES,
    DONATION,
    config_entries,
    donation_flag_is_per_thread,
    forget_builds,
    no_override,
    override_of,
)


@contextmanager
def clean_slate() -> Iterator[None]:
    """Make compiles inside the block independent of whatever ran before it.

    On entry, compiled code is forgotten, the disk caches are bypassed (never deleted), and
    ``donated_buffer`` is on by default with no override in any thread, so that both assigning the
    flag and lowering its default work inside. On exit, what the block compiled is forgotten too,
    and the settings of Dynamo, AOTAutograd and Inductor are as they were. A function that was
    compiled before the block compiles again on its next call.
    """
    with uncached_compiles(), ExitStack() as on_exit:
        on_exit.callback(torch.compiler.reset)
        torch.compiler.reset()
        forget_builds()
        yield


@contextmanager
def uncached_compiles() -> Iterator[None]:
    """The settings of a clean slate. Unlike the reset of the compiler, they leave CUDA alone."""
    with settings_restored(), ExitStack() as on_exit:
        config, name = DONATION
        if name in config_entries(config):
            entry = config_entries(config)[name]
            entry.default = True
            if donation_flag_is_per_thread():
                # A GPU's engine thread lives on, and would keep an override from an earlier cell.
                on_exit.callback(setattr, entry, "user_override", entry.user_override)
                entry.user_override = ContextVar(name, default=no_override())  # noqa: B039
            _set_override(config, name, no_override())
        for config, name in DISK_CACHES:
            if name in config_entries(config):
                # A patch would not reach a backward that compiles on another thread.
                config_entries(config)[name].env_value_force = False
        yield


@contextmanager
def settings_restored() -> Iterator[None]:
    """Undo what the block does to the settings of Dynamo, AOTAutograd and Inductor."""
    with ExitStack() as on_exit:
        for config in CONFIGS:
            on_exit.callback(_restore, config, _snapshot(config))
        yield


def _set_override(config: str, name: str, value: object) -> None:
    # Assignment, unlike a write to the entry, also tells torch that its config hash is stale.
    setattr(importlib.import_module(config), name, value)


def _snapshot(config: str) -> dict[str, tuple[object, object, object]]:
    return {
        name: (entry.default, entry.env_value_force, override_of(entry))
        for name, entry in config_entries(config).items()
        if entry.alias is None
    }


def _restore(config: str, snapshot: dict[str, tuple[object, object, object]]) -> None:
    entries, unset = config_entries(config), no_override()
    for name, (default, forced, override) in snapshot.items():
        entry = entries[name]
        entry.default, entry.env_value_force = default, forced
        # Torch makes its own copy of a container on first read, and registers things in it.
        is_torchs_copy = override is unset and isinstance(default, (list, set, dict))
        if override_of(entry) is not override and not is_torchs_copy:
            _set_override(config, name, override)
