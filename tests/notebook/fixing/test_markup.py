"""The panel of patches says of each only what was measured."""

import pytest

from graphlab.gradients.diffing import Diff, NetworkChange
from graphlab.gradients.runs import Run
from graphlab.notebook.fixing.history import Cell
from graphlab.notebook.fixing.markup import fixes_html
from graphlab.notebook.fixing.search import Fixes
from graphlab.patches.search import Outcome, Patch
from graphlab.trace.findings import Finding
from graphlab.trace.remedies import Remedy


def panel(diff):
    fault = Finding("graph-freed", None, None, None, None, "Freed.", (), ())
    patch = Patch((Remedy("Mend it", ""),), {"cell": "a\n"}, {"cell": "b\n"}, diff)
    fixes = Fixes([Cell(1, "a\n", "cell")], Outcome(Run(), fault, [patch]))
    return fixes_html(fixes).partition("<script")[0]


def test_a_patch_with_no_baseline_is_headed_not_measured():
    shown = panel(Diff("no-baseline", Run(), reason="BEFORE does not repeat."))
    assert "1. Not measured: Mend it" in shown and "as written does not repeat." in shown
    assert "and measured" not in shown


@pytest.mark.parametrize(
    ("effect", "words"), [(None, "a gradient"), ("update", "an update"), ("buffers", "buffers")]
)
def test_the_heading_says_what_changes(effect, words):
    networks = NetworkChange("actor", "same"), NetworkChange("critic", "other", effect=effect)
    assert f"Runs, and changes {words}</b>" in panel(Diff("changed", Run(), networks, 3))
