"""What students might hand in for the shipped assignments, as edits to the broken step."""

import copy
from pathlib import Path

ASSIGNMENTS = Path(__file__).parents[1] / "assignments"
MASTERS = {
    "nbgrader": ASSIGNMENTS / "nbgrader" / "source" / "peers" / "peers.ipynb",
    "otter": ASSIGNMENTS / "otter" / "pooling.ipynb",
}
EDITS = {
    "nbgrader": {
        "right": {
            "logits_second)\n    loss_second": "logits_second.detach())\n    loss_second",
            "logits_second, logits_first)": "logits_second, logits_first.detach())",
            # Writing to stderr, as a warning does, must not cost the points.
            "    opt_first.step()": "    print('harmless', file=sys.stderr)\n    opt_first.step()",
            "def step(": "import sys\ndef step(",
        },
        "silenced": {"loss_first.backward()": "loss_first.backward(retain_graph=True)"},
        "untouched": {},
    },
    "otter": {
        "right": {"weights /= weights.sum": "weights = weights / weights.sum"},
        "silenced": {"weights /= weights.sum": "weights.data /= weights.sum"},
        "untouched": {},
    },
}


def edited(source, edits):
    for old, new in edits.items():
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return source


def cell_with(notebook, text):
    (cell,) = (cell for cell in notebook["cells"] if text in "".join(cell["source"]))
    return cell


def submission(handout, edits):
    notebook = copy.deepcopy(handout)
    answer = cell_with(notebook, "def step(")
    answer["source"] = edited("".join(answer["source"]), edits)
    return notebook
