"""The readable copy, built from a tiny course."""

import subprocess
import sys
from pathlib import Path

import pytest
from browser_support import Tab, chromium  # noqa: F401

nbformat = pytest.importorskip("nbformat")
pytest.importorskip("nbconvert")
pytestmark = pytest.mark.kernel

SCRIPT = Path(__file__).parents[1] / "scripts" / "build_site.py"
FAILURE = """%%graphlab --expect modified-in-place
y = torch.ones(3, requires_grad=True).exp()
y += 1
y.sum().backward()"""


def build(folder, *cells):
    course = folder / "course"
    course.mkdir()
    (course / "README.md").write_text("# Tiny course\n\n[The lesson](lesson.ipynb)")
    prose = nbformat.v4.new_markdown_cell("# One lesson\n\n[Back](README.md#Tiny-course)")
    notebook = nbformat.v4.new_notebook(cells=[prose, *map(nbformat.v4.new_code_cell, cells)])
    nbformat.write(notebook, course / "lesson.ipynb")
    command = [sys.executable, SCRIPT, "--course", course, "--out", folder / "site"]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("readable")
    finished = build(folder, "%load_ext graphlab\nimport torch", FAILURE)
    assert finished.returncode == 0, finished.stderr
    return folder / "site"


def test_links_lead_to_pages_and_the_explanation_is_there_without_scripts(site):
    assert sorted(path.name for path in site.iterdir()) == ["index.html", "lesson.html"]
    assert 'href="lesson.html"' in (site / "index.html").read_text("utf-8")
    lesson = (site / "lesson.html").read_text("utf-8")
    assert 'href="index.html#Tiny-course"' in lesson
    assert "was changed while backward still needed it" in lesson


@pytest.mark.browser
def test_the_explorer_steps_offline(site, chromium):  # noqa: F811
    with Tab(chromium, offline=True) as tab:
        tab.page.goto((site / "index.html").as_uri())
        tab.page.get_by_role("link", name="The lesson").click()
        tab.page.get_by_role("button", name="First step").click()
        tab.page.get_by_role("button", name="Next step").click()
        assert tab.page.get_by_role("slider", name="Step").input_value() == "1"
        assert tab.page.title() == "One lesson"
        assert tab.errors == tab.requests_outside(site.as_uri()) == []


def test_a_failing_notebook_is_named_and_nothing_is_written(tmp_path):
    finished = build(tmp_path, "1 / 0")
    assert finished.returncode == 1
    assert "lesson.ipynb raised ZeroDivisionError" in finished.stderr.splitlines()[-1]
    assert list((tmp_path / "site").iterdir()) == []
