"""Take the shipped assignments through nbgrader and Otter, with the commands of their READMEs."""

from __future__ import annotations

import csv
import json
import subprocess
import zipfile
from pathlib import Path

from assignment_support import EDITS, submission

Environment = dict[str, str]


def release_with_nbgrader(course: Path, environment: Environment) -> Path:
    """Return the handout, as a student fetches it from the exchange."""
    exchange = course.with_name("exchange")
    exchange.mkdir()
    with (course / "nbgrader_config.py").open("a", encoding="utf-8") as config:
        config.write(f"c.Exchange.root = {str(exchange)!r}\n")
        config.write(f"c.Exchange.cache = {str(exchange.with_name('cache'))!r}\n")
    report = run(course, environment, "nbgrader", "validate", "source/peers/peers.ipynb")
    assert "Success!" in report, report  # it exits with 0 either way
    for command in ("generate_assignment", "release_assignment", "fetch_assignment"):
        run(course, environment, "nbgrader", command, "peers")
    return course / "peers" / "peers.ipynb"


def scores_from_nbgrader(course: Path, handout: Path, environment: Environment) -> dict[str, float]:
    for student, notebook in submissions("nbgrader", handout).items():
        handout.write_text(notebook, encoding="utf-8")
        run(course, environment, "nbgrader", "submit", "peers", "--student", student)
    for command in ("collect", "autograde"):
        run(course, environment, "nbgrader", command, "peers")
    run(course, environment, "nbgrader", "export")
    with (course / "grades.csv").open(encoding="utf-8") as file:
        return {row["student_id"]: float(row["score"]) for row in csv.DictReader(file)}


def release_with_otter(course: Path, environment: Environment) -> tuple[Path, Path]:
    """Return the handout, and the environment file that the autograder is built from."""
    run(course, environment, "otter", "assign", "pooling.ipynb", "dist")
    with zipfile.ZipFile(autograder_of(course)) as archive:
        environment_file = archive.extract("environment.yml", course / "unpacked")
    return course / "dist" / "student" / "pooling.ipynb", Path(environment_file)


def scores_from_otter(course: Path, handout: Path, environment: Environment) -> dict[str, float]:
    scores = {}
    for student, notebook in submissions("otter", handout).items():
        # Not under `course`, so that only the autograder's own copy of graphlab can be found.
        path = course.with_name(student) / handout.name
        path.parent.mkdir()
        path.write_text(notebook, encoding="utf-8")
        run(path.parent, environment, "otter", "run", "--autograder", autograder_of(course), path)
        results = json.loads(path.with_name("results.json").read_text("utf-8"))
        scores[student] = sum(test.get("score", 0) for test in results["tests"])
    return scores


def autograder_of(course: Path) -> Path:
    (autograder,) = course.glob("dist/autograder/*.zip")
    return autograder


def submissions(grader: str, handout: Path) -> dict[str, str]:
    notebook = json.loads(handout.read_text("utf-8"))
    return {name: json.dumps(submission(notebook, edits)) for name, edits in EDITS[grader].items()}


def try_handout(handout: Path, environment: Environment) -> None:
    """It holds the broken step alone, runs to its end, and explains the fault."""
    text = handout.read_text("utf-8")
    assert text.count("def step(") == 1, "The handout must hold one step."
    leaks = [each for each in ("NotImplementedError", "reference", "exact_step") if each in text]
    assert not leaks, f"The handout holds {leaks}."
    execute = ("jupyter", "nbconvert", "--to", "notebook", "--execute", "--stdout", handout)
    executed = run(handout.parent, environment, *execute)
    assert "  needed " in executed, "The handout does not name the line that needed the tensor."


def run(folder: Path, environment: Environment, *command: str | Path) -> str:
    print("$", *command)
    options = {"cwd": folder, "env": environment, "stdout": subprocess.PIPE, "text": True}
    return subprocess.run(command, check=True, **options).stdout
