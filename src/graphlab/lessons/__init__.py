"""Five real autograd failures, each with fixes that work and fixes that only seem to.

>>> from graphlab import lessons
>>> lessons.get("molgan").measure("both_backwards").verdict
'wrong-gradient'

Each lesson's module holds its models and one plain function for each variant.
"""

from __future__ import annotations

import importlib

from graphlab.errors import GraphlabError
from graphlab.lessons._devices import choose_device, why_no_inductor
from graphlab.lessons._lesson import Lesson, Measurement, Variant
from graphlab.lessons._memory import PeakMemory
from graphlab.lessons._threads import backward_on_engine_thread
from graphlab.lessons._training import Training

__all__ = [
    "NAMES",
    "Lesson",
    "Measurement",
    "PeakMemory",
    "Training",
    "Variant",
    "backward_on_engine_thread",
    "choose_device",
    "get",
    "why_no_inductor",
]

NAMES = ("bigan", "molgan", "ganimator", "rae", "adjoint")


def get(name: str) -> Lesson:
    """The lesson with this name, one of ``NAMES``."""
    if name not in NAMES:
        raise GraphlabError(f"There is no lesson {name!r}; choose from {', '.join(NAMES)}.")
    return importlib.import_module(f"{__name__}.{name}").lesson
