"""A context in which ``torch.compile`` behaves as it would in a new process with no cache."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import torch

# Torch's private names. Each config module keeps one entry per setting in `_config`, and reads
# an entry's `env_value_force` first, then its `user_override`, and its `default` last.
_AUTOGRAD_CONFIG = "torch._functorch.config"
_INDUCTOR_CONFIG = "torch._inductor.config"
_CONFIGS = (_AUTOGRAD_CONFIG, _INDUCTOR_CONFIG, "torch._dynamo.config")
_DONATION = (_AUTOGRAD_CONFIG, "donated_buffer")
_DISK_CACHES = (
    (_AUTOGRAD_CONFIG, "enable_autograd_cache"),
    (_AUTOGRAD_CONFIG, "enable_remote_autograd_cache"),
    (_INDUCTOR_CONFIG, "fx_graph_cache"),
    (_INDUCTOR_CONFIG, "fx_graph_remote_cache"),
)


def _entries(config: str) -> dict[str, Any]:
    return getattr(importlib.import_module(config), "_config", {})


def _no_override() -> object:
    return importlib.import_module("torch.utils._config_module")._UNSET_SENTINEL


def _override(entry: Any) -> object:
    held = entry.user_override
    return held.get() if isinstance(held, ContextVar) else held


def graphs_compiled() -> int:
    """How many graphs ``torch.compile`` has captured so far in this process."""
    return importlib.import_module("torch._dynamo.utils").counters["stats"]["unique_graphs"]


def donation_flag_is_per_thread() -> bool:
    """Whether an assignment to ``donated_buffer`` is invisible to other threads on this torch."""
    config, name = _DONATION
    entry = _entries(config).get(name)
    return entry is not None and isinstance(entry.user_override, ContextVar)


@contextmanager
def clean_slate() -> Iterator[None]:
    """Make compiles inside the block independent of whatever ran before it.

    On entry, compiled code is forgotten, the disk caches are bypassed (never deleted), and
    ``donated_buffer`` is on by default with no override, so that both assigning the flag and
    lowering its default work inside. On exit, what the block compiled is forgotten too, and the
    settings of Dynamo, AOTAutograd and Inductor are as they were. A function that was compiled
    before the block compiles again on its next call.
    """
    with ExitStack() as on_exit:
        for config in _CONFIGS:
            on_exit.callback(_restore, config, _snapshot(config))
        on_exit.callback(torch.compiler.reset)
        torch.compiler.reset()

        config, name = _DONATION
        if name in _entries(config):
            _entries(config)[name].default = True
            _set_override(config, name, _no_override())
        for config, name in _DISK_CACHES:
            if name in _entries(config):
                # A patch would not reach a backward that compiles on another thread.
                _entries(config)[name].env_value_force = False
        yield


def _set_override(config: str, name: str, value: object) -> None:
    # Assignment, unlike a write to the entry, also tells torch that its config hash is stale.
    setattr(importlib.import_module(config), name, value)


def _snapshot(config: str) -> dict[str, tuple[object, object, object]]:
    return {
        name: (entry.default, entry.env_value_force, _override(entry))
        for name, entry in _entries(config).items()
        if entry.alias is None
    }


def _restore(config: str, snapshot: dict[str, tuple[object, object, object]]) -> None:
    for name, (default, forced, override) in snapshot.items():
        entry = _entries(config)[name]
        entry.default, entry.env_value_force = default, forced
        # Torch makes its own copy of a container on first read, and registers things in it.
        is_torchs_copy = override is _no_override() and isinstance(default, (list, set, dict))
        if _override(entry) is not override and not is_torchs_copy:
            _set_override(config, name, override)
