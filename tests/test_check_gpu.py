import os
from pathlib import Path

import pytest
import stand_in
from programs import python

SCRIPT = Path(__file__).parents[1] / "scripts" / "check_gpu.py"


def test_without_a_gpu_it_says_so_and_prints_no_table():
    done = python(SCRIPT, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, done.stdout) == (2, "")
    assert "finds no CUDA device" in done.stderr


def test_an_unknown_part_is_named():
    done = python(SCRIPT, "--only", "diff,fox")
    assert done.returncode == 2 and "there is no part 'fox'" in done.stderr


def test_the_table_counts_each_outcome_and_a_failure_fails_the_run(accelerator, tmp_path):
    if accelerator != stand_in.NAME:
        pytest.skip("This rehearses the command on the stand-in.")
    (tmp_path / "test_planted.py").write_text(
        "import pytest\n"
        "pytestmark = pytest.mark.accelerator\n"
        "def test_tf32_holds(): pass\n"
        "def test_tf32_breaks(): assert False\n"
        "def test_inductor(): pytest.skip('no Triton')\n"
        "def test_of_a_part_that_was_not_chosen(): assert False\n"
    )
    (tmp_path / "test_transparency.py").write_text("import no_such_package\n")
    (tmp_path / "test_memory.py").write_text("import graphlab.no_such_module\n")
    done = python(
        *(SCRIPT, "--stand-in", "--only", "tf32,inductor,values,memory,diff"),
        *("-c", "pyproject.toml", "--continue-on-collection-errors"),
        *("tests/test_check_gpu.py", tmp_path, "-k", "test_planted"),
    )
    assert done.returncode == 1, done.stdout + done.stderr
    assert "| On the stand-in, which is no GPU, with torch" in done.stdout
    assert done.stdout.partition("| --- |\n")[2].splitlines() == [
        "| TF32 changes no verdict | 1 | 1 | 0 | 0 |",
        "| Inductor overwrites a donated buffer, and graphlab sees it | 0 | 0 | 1 | 0 |",
        "| Watching changes no value | 0 | 0 | 1 | 0 |",
        "| Donation saves memory | 0 | 1 | 0 | 0 |",
        "| `graphlab diff` measures an edit | 0 | 0 | 0 | 0 |",
        "",
        "Tests were skipped for want of no_such_package.",
    ]
