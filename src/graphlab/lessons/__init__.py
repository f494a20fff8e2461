"""Real failures of training, each with fixes that work and fixes that only seem to.

>>> from graphlab import lessons
>>> lessons.get("molgan").measure("both_backwards").verdict
'wrong-gradient'
"""

from graphlab.teaching.devices import choose_device, why_no_inductor
from graphlab.teaching.lesson import Lesson, Variant
from graphlab.teaching.loading import NAMES, get, load
from graphlab.teaching.memory import PeakMemory
from graphlab.teaching.result import Result
from graphlab.teaching.threads import backward_on_engine_thread
from graphlab.teaching.training import Training

__all__ = [
    "NAMES",
    "Lesson",
    "PeakMemory",
    "Result",
    "Training",
    "Variant",
    "backward_on_engine_thread",
    "choose_device",
    "get",
    "load",
    "why_no_inductor",
]
