import pytest

manager = pytest.importorskip("jupyter_client.manager")
pytestmark = pytest.mark.kernel

SETUP = """
import pathlib, time, torch

def held_up(graph, inputs):
    "A backend that ends only once the test has seen its progress."
    while not pathlib.Path("seen").exists():
        time.sleep(0.01)
    pathlib.Path("seen").unlink()
    return graph

torch.compile(lambda x: x + 1, backend="eager")(torch.ones(()))
%load_ext graphlab
"""
COMPILE = "print('result', torch.compile(lambda x: x * 3, backend=held_up)(torch.ones(())).item())"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Run a cell, and return its outputs as (type, text). `on_progress` ends the compile."""
    folder = tmp_path_factory.mktemp("kernel")
    kernel, client = manager.start_new_kernel(startup_timeout=120, cwd=folder)

    def run(source, interrupt=False, **options):
        outputs = []

        def add(message):
            kind, content = message["msg_type"], message["content"]
            if kind == "display_data":
                kernel.interrupt_kernel() if interrupt else (folder / "seen").touch()
            if kind in ("stream", "error") or "data" in content:
                text = content.get("text") or content.get("ename") or content["data"]["text/plain"]
                outputs.append((kind, text))

        client.execute_interactive(
            source, output_hook=add, timeout=300, stop_on_error=False, **options
        )
        return outputs

    assert run(SETUP) == []
    yield run
    client.stop_channels()
    kernel.shutdown_kernel(now=True)


@pytest.mark.parametrize("opening", ["", "%reload_ext graphlab\n", "%%capture captured\n"])
def test_progress_shows_before_the_result_and_is_then_emptied(run, opening):
    first, *rest = run(opening + COMPILE)
    assert first[0] == "display_data" and first[1].startswith("Compiling: reading the Python code")
    assert [text for kind, text in rest if kind == "update_display_data"][-1] == ""
    assert "display_data" not in dict(rest)
    if "capture" in opening:
        rest = run("captured.show()")
    assert "".join(text for kind, text in rest if kind == "stream") == "result 3.0\n"


def test_an_interrupt_empties_the_line(run):
    outputs = run(COMPILE, interrupt=True)
    assert ("error", "KeyboardInterrupt") in outputs
    assert dict(outputs)["update_display_data"] == ""


def test_no_line_is_shown_for_other_work_or_when_nobody_waits(run):
    assert run("time.sleep(1.7)") == []
    slow = "torch.compile(lambda x: -x, backend=lambda g, _: time.sleep(1.7) or g)(torch.ones(1));"
    assert run(slow, allow_stdin=False) == []
