"""Find the chapters, and in each its `lesson`, `exercises` and `questions`.

A part is imported only when it is asked for, since questions can do without torch.
"""

from __future__ import annotations

import importlib
import pkgutil
from pathlib import Path
from types import ModuleType

_PACKAGE = "graphlab.chapters"


def chapters_with(part: str) -> list[str]:
    """Their names, in the order of their notebooks."""
    found = pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__)
    folders = {
        each.name: importlib.import_module(f"{_PACKAGE}.{each.name}")
        for each in found
        if each.ispkg
    }
    names = [name for name in folders if Path(*folders[name].__path__, f"{part}.py").is_file()]
    return sorted(names, key=lambda name: folders[name].NUMBER)


def module_name(chapter: str, part: str) -> str:
    return f"{_PACKAGE}.{chapter}.{part}"


def part_of(chapter: str, part: str) -> ModuleType:
    return importlib.import_module(module_name(chapter, part))
