"""What `%graphlab lesson` displays where no widget can work, and on bad input."""

import asyncio
import dataclasses
import threading

import pytest

for package in ("anywidget", "ipywidgets", "matplotlib"):
    pytest.importorskip(package)

from graphlab import GraphlabError, lessons  # noqa: E402
from graphlab.notebook import toggles  # noqa: E402
from graphlab.notebook.toggles.cell_thread import CellThread  # noqa: E402
from graphlab.notebook.toggles.verdicts import measure_all  # noqa: E402


@pytest.mark.parametrize("name", ["", "mogan"])
def test_a_missing_or_unknown_name_lists_the_lessons(name):
    with pytest.raises(GraphlabError, match="bigan, molgan, ganimator, rae, adjoint"):
        toggles.show_lesson(name)


def test_without_a_kernel_the_output_is_every_verdict(capsys):
    toggles.show_lesson("molgan")
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines()[1:]]
    assert rows == [[name, v.expected()] for name, v in lessons.get("molgan").variants.items()]


def test_the_table_is_measured_and_marks_what_was_not_run():
    molgan = lessons.get("molgan")
    variants = {
        "mislabelled": dataclasses.replace(molgan["detach"], name="mislabelled", taught="raises"),
        "slow": dataclasses.replace(molgan["detach"], name="slow", needs_inductor=True),
    }
    table = measure_all(dataclasses.replace(molgan, variants=variants), with_inductor=False)
    _, mislabelled, slow = repr(table).splitlines()
    assert mislabelled.split()[1] == "correct"
    assert slow.split()[1:3] == ["not", "run"]


def test_a_click_from_another_thread_waits_for_the_cell_and_runs_on_its_thread():
    happened = []

    async def cell():
        cell_thread = CellThread()
        click = threading.Thread(
            target=cell_thread.run, args=[lambda: happened.append(threading.current_thread())]
        )
        click.start()
        click.join()
        happened.append("cell ended")
        await asyncio.sleep(0)

    asyncio.run(cell())
    assert happened == ["cell ended", threading.current_thread()]
