"""Launch the course in each way that the docs offer, from a fresh clone of the last commit.

python scripts/check_launch.py [CHECK ...]

It needs Linux, git, micromamba, Chromium and the test extra. It does not need Docker.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import traceback
import zipfile
from pathlib import Path
from typing import Any

from peak_memory import PeakMemory

CHECKOUT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(CHECKOUT / "tests"))

import graders  # noqa: E402
from browser_support import PATIENCE_MS, Tab, launch_chromium  # noqa: E402
from server_support import Server, jupyter_home, serve  # noqa: E402

MEMORY_LIMIT = 1.5e9
TORCH = "torch==2.13.0"
FIRST = "01-graphs.ipynb"
PLACES_IN_WHEEL = {
    "src/graphlab": "graphlab",
    "notebooks": "graphlab/course",
    "assignments": "graphlab/assignments",
}
# The tests that use Jupyter, the plots or LibCST, and the tools that those tests need.
TESTS_OF_DEPENDENCIES = (
    "tests/notebook",
    "tests/patches",
    "tests/teaching/home",
    "tests/test_notebooks.py",
    "tests/view/test_export.py",
)
TEST_TOOLS = ("nbclient", "playwright", "psutil", "pytest")
_NOTEBOOK = "window.jupyterapp?.shell.currentWidget"


def check_repo2docker(clone: Path, work: Path) -> None:
    python = new_venv(work, "jupyter-repo2docker")
    dockerfile = output_of(python, "-m", "repo2docker", "--no-build", clone)
    for use in ('--file "binder/environment.yml"', "RUN ./binder/postBuild"):
        require(use in dockerfile, f"The Dockerfile lacks {use}.")


def check_binder(clone: Path, work: Path) -> None:
    environment = new_conda_environment(clone / "binder" / "environment.yml", work)
    subprocess.run(["./binder/postBuild"], cwd=clone, env=environment, check=True)
    peaks = []
    command = ["jupyter-lab", "--allow-root"]
    with serve(command, clone, environment) as server, launch_chromium() as browser:
        with Tab(browser) as tab:
            start_from_home_page(server, tab.page)
        for path in sorted((clone / "notebooks").glob("*.ipynb")):
            with Tab(browser) as tab, PeakMemory(server.process.pid) as peak:
                server.lab.open(tab.page, f"notebooks/{path.name}")
                run_all(server, tab.page)
                close_notebook(server, tab.page)
            parts = ", ".join(f"{name} {size / 1e6:.0f}" for name, size in peak.at_peak)
            print(
                f"{path.stem:20} PSS {peak.pss / 1e6:4.0f} MB ({parts}); RSS {peak.rss / 1e6:.0f}"
            )
            peaks.append(peak.pss)
    require(0 < min(peaks) <= max(peaks) < MEMORY_LIMIT, f"The peak is {max(peaks) / 1e6:.0f} MB.")


def check_conda(clone: Path, work: Path) -> None:
    environment = new_conda_environment(clone / "environment.yml", work)
    subprocess.run(["graphlab", "check"], cwd=work, env=environment, check=True)
    check_graphlab_lab("graphlab", work, environment)


def check_wheel(clone: Path, work: Path) -> None:
    check_pip_install(build_wheel(clone, work), work)


def check_git(clone: Path, work: Path) -> None:
    check_pip_install(f"git+{clone.as_uri()}", work)


def check_colab(clone: Path, work: Path) -> None:
    python = new_venv(work, TORCH)
    pip_install(python, "--requirement", clone / "scripts" / "colab-packages.txt", *TEST_TOOLS)
    before = installed(python)
    pip_install(python, f"git+{clone.as_uri()}")
    replaced = before - installed(python)
    require(not replaced, f"Installing graphlab replaced {', '.join(sorted(replaced))}.")
    # Colab draws widgets by itself, and JupyterLab cannot draw them from Colab's packages.
    run_tests(python, clone, work, "-m", "not (browser or accelerator or sweep)")


def check_lowest(clone: Path, work: Path) -> None:
    """Every floor but torch's, which `make torch-releases` tries."""
    project = (clone / "pyproject.toml").read_text(encoding="utf-8")
    declared = project.partition("\ndependencies = [")[2].partition("\n]")[0]
    floors = dict(re.findall(r'"([\w-]+)>=([\d.]+)"', declared))
    del floors["torch"]
    pins = [f"{name}=={floor}" for name, floor in floors.items()]
    print(*pins)
    python = new_venv(work, TORCH)
    # ipywidgets 7 needs its own half in the browser, and 7.7.1 does not say so.
    pip_install(python, *pins, "jupyterlab-widgets<3", clone, *TEST_TOOLS)
    run_tests(python, clone, work, "-m", "not (accelerator or sweep)")


def check_nbgrader(clone: Path, work: Path) -> None:
    course, environment = copy_assignment("nbgrader", "nbgrader", clone, work)
    handout = graders.release_with_nbgrader(course, environment)
    graders.try_handout(handout, environment)
    require_fair(graders.scores_from_nbgrader(course, handout, environment))


def check_otter(clone: Path, work: Path) -> None:
    """The submissions are graded in the autograder's own environment, but not in its container."""
    course, environment = copy_assignment("otter", "otter-grader", clone, work)
    handout, environment_file = graders.release_with_otter(course, environment)
    graders.try_handout(handout, environment)
    grading = new_conda_environment(environment_file, work)
    torch = graders.run(work, grading, "python", "-c", "import torch; print(torch.version.cuda)")
    require(torch.strip() == "None", "The grading environment has a CUDA build of torch.")
    require_fair(graders.scores_from_otter(course, handout, grading))


def copy_assignment(
    grader: str, requirement: str, clone: Path, work: Path
) -> tuple[Path, dict[str, str]]:
    """As an instructor does who has installed the wheel. Returns the copy, and their variables."""
    environment = activated(new_venv(work, TORCH, build_wheel(clone, work), requirement), work)
    graders.run(work, environment, "graphlab", "assignment", grader, "my assignment")
    return work / "my assignment", environment


def require_fair(scores: dict[str, float]) -> None:
    print("scores:", scores)
    require(scores == {"right": 10, "silenced": 0, "untouched": 0}, "The scores are wrong.")


def build_wheel(clone: Path, work: Path) -> str:
    subprocess.run([sys.executable, "-m", "build", "--outdir", work / "dist", clone], check=True)
    (wheel,) = (work / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        for folder, place in PLACES_IN_WHEEL.items():
            files = output_of("git", "-C", clone / folder, "ls-files").splitlines()
            missing = {f"{place}/{file}" for file in files} - set(archive.namelist())
            require(files and not missing, f"The wheel lacks {sorted(missing) or folder}.")
    return str(wheel)


def run_tests(python: Path, clone: Path, work: Path, *arguments: str) -> None:
    # Old releases call what newer ones beneath them have deprecated.
    pytest = [python, "-m", "pytest", "-q", "-ra", "-W", "ignore::DeprecationWarning"]
    pytest += ["-W", "ignore:unclosed:ResourceWarning"]  # jupyter_client 7 leaves its loop open
    command = [*pytest, *TESTS_OF_DEPENDENCIES, *arguments]
    subprocess.run(command, cwd=clone, env=activated(python, work), check=True)


def check_pip_install(requirement: str, work: Path) -> None:
    python = new_venv(work, TORCH, requirement)
    check_graphlab_lab(python.with_name("graphlab"), work, own_state(work))


def check_graphlab_lab(graphlab: str | Path, work: Path, environment: dict[str, str]) -> None:
    with (
        serve([graphlab, "lab"], work, environment) as server,
        launch_chromium() as browser,
        Tab(browser) as tab,
    ):
        start_from_home_page(server, tab.page)
        run_all(server, tab.page)
        explorer = tab.page.locator(".explorer:visible").last
        explorer.get_by_role("button", name="First step").click()
        explorer.get_by_role("button", name="Next step").click()
        explorer.get_by_text("step 2 of").wait_for()


def start_from_home_page(server: Server, page: Any) -> None:
    """A link with no path opens the home page, whose button starts the course."""
    page.goto(server.link)
    page.get_by_role("link", name="Start →").click(timeout=PATIENCE_MS)
    page.wait_for_function(
        f"""{_NOTEBOOK}?.context?.path.endsWith("{FIRST}")
        && {_NOTEBOOK}.sessionContext.session?.kernel?.status === "idle"
        && !document.getElementById("jupyterlab-splash")""",
        timeout=PATIENCE_MS,
    )


def run_all(server: Server, page: Any) -> None:
    server.lab.run_all(page)
    for cell in page.evaluate(f"{_NOTEBOOK}.model.toJSON().cells"):
        if cell["cell_type"] == "code":
            errors = [o["evalue"] for o in cell["outputs"] if o["output_type"] == "error"]
            require(cell["execution_count"] and not errors, f"{errors} in:\n{cell['source']}")
            skipped = "Skipped. Inductor" in json.dumps(cell["outputs"])
            require(not skipped, f"Inductor could not compile in:\n{cell['source']}")


def close_notebook(server: Server, page: Any) -> None:
    """Its kernel must go with it, or a student's memory would grow with each notebook."""
    server.lab.command(page, "docmanager:save")
    server.lab.command(page, "application:close")
    page.wait_for_function("[...jupyterapp.serviceManager.sessions.running()].length === 0")


def new_venv(work: Path, *requirements: str) -> Path:
    subprocess.run([sys.executable, "-m", "venv", work / "venv"], check=True)
    python = work / "venv" / "bin" / "python"
    for requirement in requirements:
        pip_install(python, requirement)
    return python


def activated(python: Path, work: Path) -> dict[str, str]:
    path = os.pathsep.join([str(python.parent), *os.get_exec_path()])
    return os.environ | own_state(work) | {"PATH": path}


def pip_install(python: Path, *arguments: str | Path) -> None:
    subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments], check=True)


def installed(python: Path) -> set[str]:
    return set(output_of(python, "-m", "pip", "list", "--format=freeze").split())


def new_conda_environment(file: Path, work: Path) -> dict[str, str]:
    """Build it, and return the variables of a shell in which it is activated."""
    prefix = ("--prefix", work / "conda")
    subprocess.run(["micromamba", "create", "-y", "--quiet", *prefix, "--file", file], check=True)
    report = "import json, os; print(json.dumps(dict(os.environ)))"
    variables = json.loads(output_of("micromamba", "run", *prefix, "python", "-c", report))
    return variables | own_state(work)


def own_state(work: Path) -> dict[str, str]:
    # With an empty cache, Inductor really runs the compiler.
    return jupyter_home(work / "jupyter") | {"TORCHINDUCTOR_CACHE_DIR": str(work / "inductor")}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise RuntimeError(complaint)


CHECKS = {
    "repo2docker": check_repo2docker,
    "binder": check_binder,
    "conda": check_conda,
    "wheel": check_wheel,
    "git": check_git,
    "colab": check_colab,
    "lowest": check_lowest,
    "nbgrader": check_nbgrader,
    "otter": check_otter,
}


def passes(name: str) -> bool:
    print(f"\n== {name}")
    with tempfile.TemporaryDirectory(prefix="graphlab-") as directory:
        clone, work = Path(directory, "clone"), Path(directory, "work")
        work.mkdir()
        try:
            subprocess.run(["git", "clone", "--quiet", CHECKOUT, clone], check=True)
            CHECKS[name](clone, work)
        except Exception:
            traceback.print_exc()
            return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"of {', '.join(CHECKS)}")
    names = parser.parse_args().checks or list(CHECKS)
    if unknown := [name for name in names if name not in CHECKS]:
        parser.error(f"there is no check {unknown[0]}; choose from {', '.join(CHECKS)}")
    sys.stdout.reconfigure(line_buffering=True)
    os.environ.pop("PYTHONPATH", None)  # it could hide a file that an installation lacks
    results = {name: passes(name) for name in names}
    print()
    for name, passed in results.items():
        print(f"{name:12} {'passed' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
