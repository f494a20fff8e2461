"""Real failures of training, each with fixes that work and fixes that only seem to.

>>> from graphlab import lessons
>>> lessons.get("molgan").measure("both_backwards").verdict
'wrong-gradient'

Each lesson's module holds its models and one plain function for each variant.
"""

from graphlab.lessons._devices import choose_device, why_no_inductor
from graphlab.lessons._lesson import Lesson, Measurement, Variant
from graphlab.lessons._loading import NAMES, get, load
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
    "load",
    "why_no_inductor",
]
