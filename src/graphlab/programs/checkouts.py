"""Keeping two checkouts of a project apart, when one of them is installed or on PYTHONPATH."""

from __future__ import annotations

import importlib.util
import sys
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from graphlab.recorder.source.sites import is_users_file


@dataclass(frozen=True)
class Checkout:
    """An import hook. What would come from the `other` folder comes from its twin in `own`."""

    own: Path
    other: Path

    @classmethod
    def of(cls, script: str, other_script: str) -> Checkout | None:
        """`old/bin/train.py` and `new/bin/train.py` lie in the checkouts `old` and `new`."""
        own, other = paths = Path(script).resolve(), Path(other_script).resolve()
        while own != other and own.name == other.name:
            own, other = own.parent, other.parent
        return None if own in (other, paths[0]) else cls(own, other)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        finders = (each for each in sys.meta_path if each is not self)
        spec = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
        if spec is None or not spec.has_location or not is_users_file(str(spec.origin)):
            return spec
        file = Path(str(spec.origin)).resolve()
        is_ours = file.is_relative_to(self.own) and self.own.is_relative_to(self.other)
        if file.is_relative_to(self.other) and not is_ours:
            twin = self.own / file.relative_to(self.other)
            if twin.is_file():
                return importlib.util.spec_from_file_location(name, twin)
        return spec
