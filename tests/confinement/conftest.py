import runpy
import textwrap

import pytest
from confinement_support import choose_way, state_of

from graphlab.gradients.runs import Settings
from graphlab.programs import Function, Script

FILES = {
    "log.txt": "old\n",
    "out/best.pt": "three days of training",
    "out/deep/notes.txt": "notes",
    "data/é.csv": "1,2",
}


@pytest.fixture
def project(tmp_path, tmp_path_factory, monkeypatch):
    """The working directory, with a folder `../outside` beside it."""
    folder = tmp_path / "my project"
    for name, text in {**FILES, "../outside/model.pt": "an earlier model"}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    return folder


@pytest.fixture(
    params=[
        "script-namespaces",
        "script-landlock",
        "script-python",
        "function-landlock",
        "function-python",
    ]
)
def trial(request, project, monkeypatch):
    """Runs a program confined, and checks that no file has changed."""
    kind, way = request.param.split("-")
    choose_way(monkeypatch, way)

    def trial(source, **settings):
        script = project / "train.py"
        script.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
        as_function = Function(lambda: runpy.run_path(str(script), run_name="__main__"))
        before = state_of(project.parent)
        run = (Script(script) if kind == "script" else as_function).run(Settings(**settings))
        assert state_of(project.parent) == before
        return run

    trial.kind, trial.way = kind, way
    return trial
