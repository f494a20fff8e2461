"""Scripts and functions that can be run again and again from the same start."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphlab.programs.function import Function
    from graphlab.programs.script import Script

__all__ = ["Function", "Script"]


def __getattr__(name: str) -> Any:
    """These two need torch, which must not be imported before a program has been set up."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{__name__}.{name.lower()}"), name)
