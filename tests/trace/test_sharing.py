"""What leaves in a file: the lines that a reader needs, and no credential."""

import json
import subprocess
from pathlib import Path

import pytest
import torch
from made_up_keys import made_up, shows

import graphlab
from graphlab.api.traces import timeline_of
from graphlab.cli.reports import Outputs
from graphlab.patches.text import unified_diff
from graphlab.trace.excerpts import excerpt
from graphlab.view.scene import build_scene
from graphlab.view.step_listing import listing

KEY = made_up("Hugging Face")
FAR = "\n" * 12
LONG = f"""\
OWNER = "far from the graph"{FAR}
class Net(nn.Module):{FAR}
    def unused(self):
        return "never run"{FAR}
    def forward(self, x):{FAR}
        return torch.cat(
            [
                x,
                x,
                x,
                x,
            ]
        ){FAR}
y = Net()(torch.ones(2, requires_grad=True)).sigmoid()
y *= 2
y.sum().backward(){FAR}
print("the end")
"""


def shared(trace, folder):
    """All that can be made of a trace, as one text."""
    paths = {kind: folder / f"shared.{kind}" for kind in ("json", "html", "trace")}
    Outputs(**paths).write(trace)
    trace.to_dot(folder / "shared.dot")
    files = [path.read_text("utf-8") for path in (*paths.values(), folder / "shared.dot")]
    return "\n".join((*files, *trace._repr_mimebundle_().values()))


@pytest.mark.cpu_only
def test_only_the_lines_that_a_reader_needs_are_shared(run, tmp_path):
    trace = run(f"\n{LONG}").trace
    text = shared(trace, tmp_path)
    assert not any(words in text for words in ("far from", "never run", "the end"))
    loaded = graphlab.load(tmp_path / "shared.trace")
    (whole,), (kept,) = ([each.sources[str(tmp_path / "train.py")]] for each in (trace, loaded))
    assert all(line in ("", original) for line, original in zip(kept, whole, strict=False))
    assert {"class Net(nn.Module):", "    def forward(self, x):", "        )"} <= set(kept)
    assert build_scene(timeline_of(loaded)) == build_scene(timeline_of(trace))


def test_a_line_that_the_file_no_longer_has_is_no_error():
    assert excerpt(["x = 1"], [0, 7]) == {}


@pytest.mark.cpu_only
def test_a_key_on_or_beside_a_line_of_the_story_is_masked(run, tmp_path):
    outcome = run(f"""
        password = "hunter2"
        y = dict(token="{KEY}", x=torch.ones(2, requires_grad=True))["x"].exp()  # saved
        y.mul_(len("{KEY}"))  # culprit
        y.sum().backward()  # failed
    """)
    assert outcome.finding("modified-in-place").culprit.text.startswith('y.mul_(len("<redacted>"))')
    text = shared(outcome.trace, tmp_path)
    assert not shows(KEY, text) and "hunter2" not in text


def test_a_command_in_an_error_is_masked_only_in_the_trace(tmp_path):
    def upload(_):
        raise subprocess.CalledProcessError(1, ["upload", "--token", KEY])

    x = torch.ones(2, requires_grad=True)
    x.register_hook(upload)
    with pytest.raises(subprocess.CalledProcessError, match=KEY), graphlab.record() as trace:
        x.sum().backward()
    assert "'--token', '<redacted>'" in trace.events[-1].error
    assert not shows(KEY, shared(trace, tmp_path))


@pytest.mark.cpu_only
def test_a_tensor_is_not_named_after_a_key(run, tmp_path):
    outcome = run(f"""
        weights = {{"{KEY}": torch.ones(2, requires_grad=True)}}
        loss = weights["{KEY}"].square().sum()  # saved
        with torch.no_grad():
            weights["{KEY}"].add_(1)  # culprit
        loss.backward()  # failed
    """)
    assert outcome.finding("modified-in-place").tensor.name == "list(weights.values())[0]"
    assert not shows(KEY, shared(outcome.trace, tmp_path))


def test_a_class_with_an_odd_name_keeps_it_in_a_saved_trace(tmp_path):
    kind = "Mixed5bBranch3x3DblConv2dBn1"
    with graphlab.record() as trace:
        type(kind, (torch.nn.Linear,), {})(2, 2)(torch.ones(2))
    trace.save(tmp_path / "trace.json")
    assert graphlab.load(tmp_path / "trace.json").events[-1].module.kind == kind


def test_the_name_given_to_show_is_masked(tmp_path):
    trace = graphlab.show(torch.ones(2, requires_grad=True).exp(), f"load('{KEY}')")
    text = shared(trace, tmp_path)
    assert "redacted" in text and not shows(KEY, text)


@pytest.mark.parametrize("number", [1, 2])
def test_an_old_trace_is_masked_and_trimmed_when_it_is_shared_again(number, tmp_path):
    old = json.loads(Path(__file__).with_name(f"format-{number}.json").read_text())
    old["sources"]["train.py"][6] += f"  # {KEY}"
    old["sources"]["train.py"] += [*FAR.splitlines(), "far from the graph"]
    for place in old["tables"]["Place"]:
        place["text"] += f"  # {KEY}"
    old["tables"]["Finding"][0]["advice"].append(f"Move `send('{KEY}')`.")
    old["tables"]["Failure"][0]["message"] += f" {KEY}"
    old["notices"].append(f"It said {KEY}.")
    (tmp_path / "old.json").write_text(json.dumps(old))
    trace = graphlab.load(tmp_path / "old.json")
    assert trace.sources["train.py"][-1] == "far from the graph"
    text = shared(trace, tmp_path)
    assert not shows(KEY, text) and "far from" not in text


def test_a_diff_and_a_lessons_listing_are_masked():
    old = 'password = (\n    "hunter2"\n)\ny *= 2\n'
    diff = unified_diff("train.py", old, old.replace("*=", "= y *"))
    assert diff.endswith('     "<redacted>"\n )\n-y *= 2\n+y = y * 2\n')
    assert listing([("+", f"send('{KEY}')")])["lines"] == {"1": "send('<redacted>')"}
