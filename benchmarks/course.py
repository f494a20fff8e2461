"""Time a pass of each notebook, and each toggle's answer in real JupyterLab.

python benchmarks/course.py [notebooks | toggles]

Inductor starts from an empty cache. It needs the test extra, and Chromium for the toggles.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch

from graphlab import lessons

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from browser_support import PATIENCE_MS, Lab, Tab, launch_chromium, serve_lab
from course_support import NOTEBOOKS, run_passes

# Resolves once the run that a click starts has ended, and its result has been drawn.
_CLICK_AND_WAIT = """async (button) => {
  const bar = button.getRootNode().querySelector("progress"), start = performance.now();
  button.click();
  do await new Promise(requestAnimationFrame); while (!bar.hidden);
  return (performance.now() - start) / 1000;
}"""


def time_notebooks() -> None:
    print("\nnotebook              seconds, kernel start included")
    for path in NOTEBOOKS:
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            run_passes(path, Path(folder), 1, TORCHINDUCTOR_CACHE_DIR=f"{folder}/cache")
            print(f"{path.stem:21} {time.perf_counter() - start:5.1f}", flush=True)


def time_toggles() -> None:
    print("\nlesson       seconds to the answer")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/cache"
        with serve_lab(Path(folder)) as lab, launch_chromium() as browser:
            for name in lessons.NAMES:
                lab.write_notebook(
                    f"{name}.ipynb", ["%load_ext graphlab", f"%graphlab lesson {name}"]
                )
                with Tab(browser) as tab:
                    tab.page.set_default_timeout(PATIENCE_MS)
                    lab.open(tab.page, f"{name}.ipynb")
                    cell = "cell {:.1f}, again {:.1f}".format(*(_run(lab, tab) for _ in range(2)))
                    print(f"{name:12} {cell}; {_click_all(tab, lessons.get(name))}", flush=True)
                lab.stop_kernels()


def _run(lab: Lab, tab: Tab) -> float:
    start = time.perf_counter()
    lab.run_all(tab.page)
    tab.page.get_by_role("button", name="Run again").wait_for()
    return time.perf_counter() - start


def _click_all(tab: Tab, lesson: lessons.Lesson) -> str:
    """The first click shows the result that the cell measured, and the second runs it afresh."""
    original, *others = lesson.variants.values()
    shown, fresh, with_inductor = [], [], ""
    for variant in [*others, original]:
        button = tab.page.get_by_role("button", name=variant.title, exact=True)
        seconds = button.evaluate(_CLICK_AND_WAIT)
        if variant.needs_inductor:
            with_inductor += f"; {variant.name}, with Inductor, {seconds:.1f}"
        else:
            shown.append(seconds)
            fresh.append(button.evaluate(_CLICK_AND_WAIT))
    return (
        f"slowest click {max(shown):.2f}; a fresh run: median {statistics.median(fresh):.2f}, "
        f"slowest {max(fresh):.2f}{with_inductor}"
    )


def main() -> None:
    parts = {"notebooks": time_notebooks, "toggles": time_toggles}
    parser = argparse.ArgumentParser(description="Time the course's notebooks and toggles.")
    parser.add_argument("only", nargs="?", choices=parts)
    only = parser.parse_args().only
    print(f"torch {torch.__version__} on {lessons.choose_device()}, {os.cpu_count()} cores")
    for name, part in parts.items():
        if only in (None, name):
            part()


if __name__ == "__main__":
    main()
