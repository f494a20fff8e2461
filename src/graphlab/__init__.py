"""See why PyTorch autograd failed, which line did it, and whether a fix is right.

PYTEST_DONT_REWRITE: without these words, pytest warns if a plugin's package is imported before it.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from graphlab.errors import GraphlabError, GraphlabWarning

if TYPE_CHECKING:
    from graphlab.api.diffing import diff
    from graphlab.api.recording import record
    from graphlab.api.traces import Trace, load, show
    from graphlab.gradients.comparing import compare
    from graphlab.recorder.compiled.clean_slate import clean_slate
    from graphlab.trace.findings import Finding

__all__ = [
    "Finding",
    "GraphlabError",
    "GraphlabWarning",
    "Trace",
    "clean_slate",
    "compare",
    "diff",
    "load",
    "record",
    "show",
]

# Imported on first use, so that reading a trace or printing --help needs no torch.
_HOMES = {
    "Finding": "trace.findings",
    "Trace": "api.traces",
    "clean_slate": "recorder.compiled.clean_slate",
    "compare": "gradients.comparing",
    "diff": "api.diffing",
    "load": "api.traces",
    "record": "api.recording",
    "show": "api.traces",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'graphlab' has no attribute {name!r}")
    return getattr(importlib.import_module(f"graphlab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]


def load_ipython_extension(shell: Any) -> None:
    from graphlab.notebook import magics

    magics.load(shell)


def unload_ipython_extension(shell: Any) -> None:
    from graphlab.notebook import magics

    magics.unload(shell)
