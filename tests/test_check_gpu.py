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


def test_the_table_counts_each_outcome_and_a_failure_fails_the_run(accelerator, tmp_path):
    if accelerator != stand_in.NAME:
        pytest.skip("This rehearses the command on the stand-in.")
    tests = tmp_path / "test_planted.py"
    tests.write_text(
        "import pytest\n"
        "pytestmark = pytest.mark.accelerator\n"
        "def test_tf32_holds(): pass\n"
        "def test_tf32_breaks(): assert False\n"
        "def test_inductor(): pytest.skip('no Triton')\n"
    )
    done = python(
        SCRIPT,
        "--stand-in",
        "-c",
        "pyproject.toml",
        "tests/test_check_gpu.py",
        tests,
        "-k",
        "test_planted",
    )
    assert done.returncode == 1, done.stdout + done.stderr
    assert "| On the stand-in, which is no GPU, with torch" in done.stdout
    assert "| TF32 changes no verdict | 1 | 1 | 0 |" in done.stdout
    assert "and graphlab sees it | 0 | 0 | 1 |" in done.stdout
    assert "| Donation saves memory | 0 | 0 | 0 |" in done.stdout
