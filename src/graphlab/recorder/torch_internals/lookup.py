"""Looking up torch's private names, any of which a later release may drop.

Importing graphlab must survive that. A name that is missing here stands as None, and the recorder
then says so once and does not start. Names that are only read later are read under its guard.
"""

from __future__ import annotations

from types import CodeType
from typing import Any

import torch

from graphlab.trace.timeline import CANNOT_WATCH

found: dict[str, bool] = {}  # whether this torch has each name that was asked for


def private(path: str) -> Any:
    """The object at a dotted path that starts with `torch`, or None."""
    value: Any = torch
    for name in path.split(".")[1:]:
        value = getattr(value, name, None)
    found[path] = value is not None
    return value


def private_code(path: str, nested: str | None = None) -> Any:
    """The code of the function at `path`, or of the function `nested` that it defines."""
    code = getattr(private(path), "__code__", None)
    if code is not None and nested is not None:
        inner = (each for each in code.co_consts if isinstance(each, CodeType))
        code = next((each for each in inner if each.co_name == nested), None)
    found[path] = code is not None
    return code


def notice() -> str | None:
    """Why nothing can be recorded on this torch, if that is so."""
    missing = ", ".join(path for path, is_there in found.items() if not is_there)
    if not missing:
        return None
    return (
        f"{CANNOT_WATCH} torch {torch.__version__}, which lacks {missing}. Your program runs"
        " unchanged, and nothing is checked. Try a newer graphlab or an older torch."
    )
