"""Numbering the calls of a loop. In each program `spoil` overwrites what call 17 saved."""

import pytest

import graphlab
from graphlab.api.traces import timeline_of
from graphlab.trace.loops import calls_by_time

SETUP = """
w, h, kept = torch.ones(2, requires_grad=True), torch.ones(2), []
linear = nn.Linear(2, 2)
def keep(x):
    kept.append(x)
    return x
class Cell(nn.Module):
    def forward(self, x):
        x = x + w
        return keep(x.tanh())
cell, other = Cell(), Cell()
"""
SPOIL = "\nkept[{}].detach().mul_(2)\n(h + kept[-1]).sum().backward()"
LOOPS = {
    "one line": "for t in range(40): h = keep((h + w).tanh())",
    "one operation twice in a line": "for t in range(40): h = keep((h + w).tanh()) + w + w",
    "a module": "for t in range(40): h = cell(h)",
    "a comprehension": "h = sum([keep((w + t).tanh()) + 1 for t in range(40)])",
    "no node from the first line of the first call": """
for t in range(40):
    g = keep(h.tanh())
    h = g + w""",
    "a statement of several lines": """
for t in range(40):
    h = torch.add(
        keep((h + w).tanh()),
        1,
    )""",
    "lines that only some calls run": """
for t in range(40):
    if t % 2:
        h = h + w
    h = cell(h)
    if t % 3 == 1:
        h = h + 1""",
    "an inner loop": """
for t in range(40):
    h = keep((h + w).tanh())
    for _ in range(3):
        h = h + 1""",
}


def numbers(trace):
    return {str(call) for call in calls_by_time(timeline_of(trace).numbered_events()).values()}


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_the_finding_names_the_call(run, loop):
    finding = run(SETUP + loop + SPOIL.format(16)).trace.findings[0]
    assert finding.notes[0] == "The fault is in call 17 of 40 of a loop."
    assert finding.story[0].note.endswith(", in call 17 of 40")


def test_stacked_cells_count_as_one_call(run):
    loop = "for t in range(40):\n    for each in (cell, other):\n        h = each(h)"
    assert "call 17 of 40" in run(SETUP + loop + SPOIL.format(33)).trace.findings[0].message


def test_a_write_that_only_one_call_makes_is_in_that_call(run):
    loop = "for t in range(40):\n    h = cell(h)\n    if t == 16:\n        h.mul_(2)"
    saved, changed, needed = run(SETUP + loop + "\nh.sum().backward()").trace.findings[0].story
    assert "call 17 of 40" in saved.note and "call 17 of 40" in changed.note
    assert "call" not in needed.note


def test_a_weight_that_every_call_saved_is_not_blamed_on_one(run):
    loop = (
        "for t in range(5): h = linear(h + w)\nlinear.weight.detach().mul_(2)\nh.sum().backward()"
    )
    message = run(SETUP + loop).trace.findings[0].message
    assert "call 5 of 5 of a loop, and in 4 more of its calls" in message


def test_each_step_of_training_counts_afresh_also_on_the_fast_path(run):
    program = """
for step in range(30):
    h, kept = torch.ones(2), []
    for t in range(20 + step % 3):
        h = cell(h)
    if step == 29:
        kept[16].detach().mul_(2)
    h.sum().backward()
"""
    assert "call 17 of 22" in run(SETUP + program).trace.findings[0].message


@pytest.mark.parametrize(
    "forward",
    [
        "nn.TransformerEncoder(nn.TransformerEncoderLayer(2, 2, 2, batch_first=True), 3)(h[None])",
        "nn.Sequential(Cell(), Cell(), Cell(), Cell())(h)",
        "h\nfor layer in [nn.Linear(2, 2) for _ in range(4)]:\n    y = layer(y)\n    y = y.relu()",
        "w.tanh().tanh().tanh()",
        "cell(h) + cell(h) + cell(h)",
    ],
)
def test_layers_and_repeats_within_a_line_are_no_loop(run, forward):
    assert numbers(run(f"{SETUP}y = {forward}\ny.sum().backward()").trace) == set()


def test_a_loop_whose_start_was_dropped_is_not_numbered(run, monkeypatch):
    monkeypatch.setattr("graphlab.trace.timeline.RECENT_SIZE", 200)
    finding = run(SETUP + LOOPS["a module"] + SPOIL.format(36)).trace.findings[0]
    assert "call " not in finding.notes[0] + finding.story[0].note


def test_a_saved_trace_has_the_same_numbers(run, tmp_path):
    trace = run(SETUP + LOOPS["a module"] + SPOIL.format(16)).trace
    trace.save(tmp_path / "trace.json")
    assert len(numbers(trace)) == 40
    assert numbers(graphlab.load(tmp_path / "trace.json")) == numbers(trace)
