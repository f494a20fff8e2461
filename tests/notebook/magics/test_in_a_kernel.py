import re
import textwrap

import pytest

manager = pytest.importorskip("jupyter_client.manager")
pytestmark = pytest.mark.kernel

FORWARD = """
critic = nn.Sequential(nn.Linear(3, 5), nn.Linear(5, 1))
opt = torch.optim.SGD(critic.parameters(), 0.1)
loss = critic(torch.ones(2, 3)).sum()
loss.backward(retain_graph=True)"""
FAILING = FORWARD + "\nopt.step()\nloss.backward()"


class Cell:
    """What running a cell gave: its status, and each output as (type, text)."""

    def __init__(self, client, source):
        self.outputs, self.html = [], ""
        reply = client.execute_interactive(
            textwrap.dedent(source), output_hook=self.add, timeout=300
        )
        self.ok = reply["content"]["status"] == "ok"
        self.number = reply["content"]["execution_count"]
        self.types = [kind for kind, _ in self.outputs]
        self.text = "\n".join(text for _, text in self.outputs)

    def add(self, message):
        kind, content = message["msg_type"], message["content"]
        data = content.get("data", {})
        if kind in ("stream", "error", "display_data", "execute_result"):
            text = (
                content.get("text") or "\n".join(content.get("traceback", [])) or data["text/plain"]
            )
            self.outputs.append((kind, re.sub(r"\x1b\[[0-9;]*m", "", text)))
            self.html += data.get("text/html", "") + data.get("image/svg+xml", "")


@pytest.fixture(scope="module")
def client():
    kernel, client = manager.start_new_kernel(startup_timeout=120)
    assert Cell(client, "%load_ext graphlab\nimport torch, graphlab\nfrom torch import nn").ok
    yield client
    client.stop_channels()
    kernel.shutdown_kernel(now=True)


@pytest.fixture
def cell(client):
    yield lambda source: Cell(client, source)
    assert Cell(client, "torch._C._len_torch_function_stack()").text == "0"


def test_an_unrecorded_error_is_explained_under_its_traceback(cell):
    failed = cell("runs = []\nruns.append(1)" + FAILING)
    assert (failed.ok, failed.types) == (False, ["error", "display_data"])
    assert "critic.1.weight [1, 5] was changed" in failed.outputs[1][1]
    assert cell("runs").text == "[1]"


@pytest.mark.parametrize("magic", ["", "%%graphlab\n", "%%graphlab --expect graph-freed\n"])
def test_other_errors_pass_through(cell, magic):
    failed = cell(magic + "torch.ones(2) + torch.ones(3)")
    assert (failed.ok, failed.types) == (False, ["error"])
    assert "size of tensor a" in failed.text and "run_cell_magic" not in failed.text


def test_a_recorded_error_stays_the_cells_error(cell):
    failed = cell("%%graphlab trace" + FAILING)
    assert (failed.ok, failed.types) == (False, ["error", "display_data"])
    traceback, explanation = (text for _, text in failed.outputs)
    assert "modified by an inplace operation" in traceback and "graphlab/" not in traceback
    assert re.search(rf"changed +In\[{failed.number}\]:6 +opt.step\(\)", explanation)
    assert "mountExplorer" in failed.html
    assert cell("trace.findings[0].saved.line").text == "4"


def test_a_healthy_cell_runs_as_usual(cell):
    done = cell(
        "%%graphlab\n\nx = torch.ones(1, requires_grad=True)\n%who_ls\nprint('{x}')\nbool(x.exp())"
    )
    assert (done.ok, done.types) == (True, ["stream", "execute_result", "display_data"])
    assert (done.outputs[0][1], cell("_").text) == ("{x}\n", "True")
    assert cell("%%graphlab\nx.exp();").types == ["display_data"]


def test_expect_shows_the_traceback_and_goes_on(cell):
    done = cell("%%graphlab --expect modified-in-place" + FAILING)
    assert (done.ok, done.types) == (True, ["display_data", "display_data"])
    assert "RuntimeError: one of the variables needed" in done.outputs[0][1]


def test_expect_fails_without_that_finding(cell):
    healthy = cell("%%graphlab --expect graph-freed" + FORWARD)
    assert not healthy.ok and "should show graph-freed, but showed no fault" in healthy.text
    other = cell("%%graphlab --expect graph-freed" + FAILING)
    assert not other.ok and "inplace operation" in other.outputs[0][1]


@pytest.mark.parametrize("magic", ["", "%%graphlab\n"])
def test_forward_step_and_backward_in_three_cells(cell, magic):
    assert cell("%graphlab on run").ok
    forward, step, backward = cell(FORWARD), cell(magic + "opt.step()"), cell("loss.backward()")
    assert forward.types == [] and step.ok
    assert backward.types == ["error", "display_data"]
    for role, source in (("saved", forward), ("changed", step), ("needed", backward)):
        assert re.search(rf"{role} +In\[{source.number}\]", backward.text)
    assert cell("1;").types == []
    assert cell("%graphlab off").types == ["display_data"]
    assert cell("run.findings[0].culprit.text").text == "'opt.step()'"


def test_a_silent_finding_is_shown_as_it_happens(cell):
    cell("%graphlab on")
    done = cell("w = torch.ones(1, requires_grad=True); y = w * w; w.data.add_(1); y.backward()")
    assert done.ok and "was overwritten" in done.text
    cell("%graphlab off")


def test_reload_and_unload(cell):
    cell("%graphlab on")
    assert cell("%reload_ext graphlab").ok
    assert cell(FAILING).types == ["error", "display_data"]
    cell("%unload_ext graphlab")
    assert cell(FAILING).types == ["error"]
    assert "not found" in cell("%graphlab on").text
    cell("%load_ext graphlab")


def test_an_interrupt_stops_the_recording(cell):
    assert not cell("%%graphlab\nraise KeyboardInterrupt").ok


def test_show(cell):
    cell(FORWARD + "\nopt.step()")
    assert "will raise: critic.1.weight was changed" in cell("%graphlab show loss * 2").text
    assert "critic.1.weight" in cell("%graphlab show --torchviz loss").html


def test_users_text_stays_text(cell):
    failed = cell("w = torch.ones(1, requires_grad=True)\nw += 1  # <img src=x onerror=alert(1)>")
    assert "&lt;img" in failed.html and "<img" not in failed.html


@pytest.mark.parametrize(
    ("source", "sentence"),
    [
        ("%%graphlab --expct graph-freed\nprint(1)", "no option --expct"),
        ("%%graphlab --expect freed\nprint(1)", "takes one of modified-in-place"),
        ("%%graphlab my trace\nprint(1)", "cannot be a variable's name"),
        ("%%graphlab\nawait None", "cannot await"),
        ("%graphlab", "takes on, off, show or lesson"),
        ("%graphlab of", "not 'of'"),
        ("%graphlab off", "is not on"),
        ("%graphlab show", "Name a tensor"),
        ("%graphlab show --torchvis loss", "no option --torchvis"),
        ("%graphlab show nothing", "'nothing' is not defined"),
        ("%graphlab show 3", "not a value of type int"),
    ],
)
def test_a_mistake_gets_one_sentence(cell, source, sentence):
    failed = cell(source)
    assert not failed.ok and len(failed.text.splitlines()) == 1
    assert sentence in failed.text


def test_a_syntax_error_is_shown_as_one(cell):
    failed = cell("%%graphlab\nx = (")
    assert not failed.ok and "SyntaxError" in failed.text and "], line 2" in failed.text
