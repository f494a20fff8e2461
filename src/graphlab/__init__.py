"""See why PyTorch autograd failed, which line did it, and whether a fix is right."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from graphlab.errors import GraphlabError, GraphlabWarning

if TYPE_CHECKING:
    from graphlab.compare import compare
    from graphlab.record.clean_slate import clean_slate
    from graphlab.recording import record
    from graphlab.trace.findings import Finding
    from graphlab.traces import Trace, load, show

__all__ = [
    "Finding",
    "GraphlabError",
    "GraphlabWarning",
    "Trace",
    "clean_slate",
    "compare",
    "load",
    "record",
    "show",
]

# Imported on first use, so that reading a trace or printing --help needs no torch.
_HOMES = {
    "Finding": "trace.findings",
    "Trace": "traces",
    "clean_slate": "record.clean_slate",
    "compare": "compare",
    "load": "traces",
    "record": "recording",
    "show": "traces",
}


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'graphlab' has no attribute {name!r}")
        return getattr(importlib.import_module(f"graphlab.{_HOMES[name]}"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # `record` and `compare` are functions, which their namesake subpackages must not hide.
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_HOMES]


sys.modules[__name__].__class__ = _Package


def load_ipython_extension(shell: Any) -> None:
    from graphlab import magics

    magics.load(shell)


def unload_ipython_extension(shell: Any) -> None:
    from graphlab import magics

    magics.unload(shell)
