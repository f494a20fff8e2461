"""What an edit did to a program's gradients, with the program as its own baseline.

The program is run "forgiven" if it is broken, and set beside the edit. Where they differ, both run
again with nudged weights, so that no network inherits another's difference. What is left is told
apart by the shares of each backward call, and by a last pair of runs with frozen weights.
"""

from graphlab.gradients.diffing.baseline import Baseline
from graphlab.gradients.diffing.report import Diff, NetworkChange

__all__ = ["Baseline", "Diff", "NetworkChange"]
