"""The course: how its notebooks are stored, and what they show when they run."""

import json
import re

import pytest
from course_support import COURSE, NOTEBOOKS, code_cells, run_in_one_kernel, run_passes

from graphlab import exercises, lessons
from graphlab.recorder.torch_internals.compiler import donation_flag_is_per_thread

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
WITH_INDUCTOR = COURSE / "08-donated-buffers.ipynb"
EXACT, WRONG = r"(0|\S+e-1\d)\b", r"0\.[1-9]"

# What the prose says that the cells show, as patterns in their output.
CLAIMS = {
    "01-graphs": [
        r"same memory: True",
        r"(?s)modified by an inplace operation.*discriminator\.2\.weight.*changed .* opt_d\.step",
    ],
    "02-versions": [
        r"a.clamp_\(\) +3\na = a \+ 1 +0",
        r"detach\(\) +same memory: True +version of base: 1 +in the graph: False",
        r"clone\(\) +same memory: False +version of base: 0 +in the graph: True",
        r"foreach=True +version (\d) → (?!\1)",
        r"(Tensor|standinFloatType) \[3, 1\]",
    ],
    "03-freed-graphs": [r"same gradient: True", r"\[6, 10, 14, 18\]\n.*\[6, 6, 6, 6\]"],
    "04-bigan": [
        r"discriminator\.4\.weight \[1, 5\] was changed",
        r"epoch  9: fine\nepoch 10: one of the variables.*\nepoch 11: fine",
        r"still holds \d+ bytes\n.*has freed",
        r"both_backwards: score of imputed values 0\.[67]",
        r"second_forward: score of imputed values 0\.[45]",
        r"fused_adam: score of imputed values 0\.[45]",
    ],
    "05-molgan": [
        r"generator +opt_g +20 +-1\.000",
        r"reward of the first molecules: 0\.0",
        r"detach: reward 1,.*both_backwards: reward 0,.*detach_without_zeroing: reward 1,",
    ],
    "06-ganimator": [
        r"the same gradient in the coarse stage: True",
        r"all_backwards: coarse loss \S+ fine loss 0\.0[01]",
        r"arrived at the coarse weight: 2",
    ],
    "07-silent-gradients": [
        r"gradient: 206\.0 +version: 0",
        r"(?m)^one of the variables needed",
        r"gradient: \[70\.0, 80\.0\]",
        r"'fused': True\} +version (\d) → \1",
        r"model +optimizer +3 +\+1\.000",
        r"TF32's digits 0\.000[1-9]\d?, wrong: data_update 0\.000[1-9]",
    ],
    "08-donated-buffers": [
        r"compiled: CompiledFunctionBackward",
        r"norms_at_output: reconstruction error 0\.000",
    ],
    "09-adjoint": [r"5 rows: fine\n(?!6 rows)", r"engine thread: \{'on_my_thread': False"],
    "10-clinic": [r"graphlab: The graph behind total was freed"],
    "11-nan": [
        r"born in the backward of sqrt",
        r"(?m)^correct: every gradient",
        r"small_constant: test loss (\S+); large_constant: test loss \1; skip_batch: test loss \d"
        r".*original: test loss not finite from step 7",
        r"born +\S+ +correction = room\.log\(\) +log gave NaN, from values between -1",
        r"loss: 2\.5, gradient: nan",
        r"came in with the data: rainfall holds NaN",
    ],
}
INDUCTOR_CLAIMS = [
    rf"backward 1: relative error {EXACT}\nbackward 2: relative error {WRONG}",
    rf"old cache: +{WRONG}\d*\n.*empty cache: {EXACT}",
    r"with donation (\S+) MiB, without donation (?!\1)",
]
PER_THREAD_CLAIMS = [
    r"another thread reads: True",
    r"assign_flag_engine_thread +raises",
    r"assign_flag on cpu: correct\nassign_flag_engine_thread on cpu: raises",
    r"on cpu: +\{'on_my_thread': True, 'flag': False",
]
ENGINE_THREAD_CLAIMS = [
    r"assign_flag on (?!cpu)\S+: raises",
    r"backward\(\) on (?!cpu)\S+: \{'on_my_thread': False, 'flag': True",
]
HIDE_THE_ACCELERATOR = "lessons._devices._accelerator = lambda: None"


def stored(path):
    return json.loads(path.read_text(encoding="utf-8"))


def sources(path, kind):
    return ["".join(cell["source"]) for cell in stored(path)["cells"] if cell["cell_type"] == kind]


def text_of(output):
    return output.get("text") or output.get("data", {}).get("text/plain", "")


def shown(cells):
    """All the output as text, after making sure that none of it is an error or a stray warning."""
    texts = []
    for cell in cells:
        for output in cell.get("outputs", []):
            text = text_of(output)
            assert output.output_type != "error", cell.source
            assert "GraphlabWarning" not in text, text
            if output.get("name") == "stderr":
                assert "Warning" not in text or "Donated buffers are now off" in text, text
            texts.append(text)
    return re.sub(r"\x1b\[[\d;]*m", "", "".join(t if t.endswith("\n") else t + "\n" for t in texts))


def verdicts(cells):
    found = (
        re.match(r"(raises|wrong-gradient|correct):|[✕≠✓] [^:]+", text_of(output))
        for cell in cells
        for output in cell.get("outputs", [])
    )
    return [match[0] for match in found if match]


def explanations(cells):
    """Each finding's headline, and its roles with their lines. Nodes differ between devices."""
    rows = r"^graphlab: .*|^  (?:saved|changed|freed|cut|compiled|needed) +\S+ +\S+"
    return [re.sub(r"In\[\d+\]| +", " ", row) for row in re.findall(rows, shown(cells), re.M)]


def assert_claims_hold(path, cells):
    device = lessons.choose_device()
    claims = [rf"torch \S+ on {device}", *CLAIMS[path.stem]]
    if path == WITH_INDUCTOR and not lessons.why_no_inductor():
        claims += INDUCTOR_CLAIMS
    if path.stem == "09-adjoint" and donation_flag_is_per_thread():
        claims += PER_THREAD_CLAIMS + ENGINE_THREAD_CLAIMS * (device.type != "cpu")
    text = shown(cells)
    assert [claim for claim in claims if not re.search(claim, text)] == []


@pytest.fixture
def notebook_packages():
    for package in ("nbclient", "ipykernel", "anywidget", "matplotlib", "pygraphviz", "torchviz"):
        pytest.importorskip(package)


def test_the_index_lists_every_notebook_in_order_with_its_minutes():
    index = (COURSE / "README.md").read_text(encoding="utf-8")
    rows = re.findall(r"\]\((\S+)\) \| (\d+) \|(.*)", index)
    assert [name for name, _, _ in rows] == [path.name for path in NOTEBOOKS]
    assert len(rows) == len(exercises.NOTEBOOKS) >= 10
    for name, minutes, remark in rows:
        opening = sources(COURSE / name, "markdown")[0]
        assert f"*{minutes} minutes." in opening
        assert ("90-minute core" in opening) == ("**core**" in remark)
    assert sum(int(minutes) for _, minutes, remark in rows if "**core**" in remark) == 90


@each_notebook
def test_it_is_stored_without_outputs(path):
    notebook = stored(path)
    assert notebook["metadata"]["kernelspec"]["name"] == "python3"
    assert len({cell["id"] for cell in notebook["cells"]}) == len(notebook["cells"])
    assert "widgets" not in notebook["metadata"]
    for cell in notebook["cells"]:
        assert not cell.get("outputs") and cell.get("execution_count") is None


@each_notebook
def test_it_opens_with_aims_and_closes_with_a_rule_and_the_next_notebook(path):
    prose = sources(path, "markdown")
    assert "you will be able to" in prose[0]
    assert prose[-1].startswith("## The rule")
    for following in NOTEBOOKS[NOTEBOOKS.index(path) + 1 :][:1]:
        assert f"]({following.name})" in prose[-1]
    for target in re.findall(r"\]\((\S+?)\)", "".join(prose)):
        assert (COURSE / target).exists()


@each_notebook
def test_its_exercises_are_the_starting_code(path):
    names = exercises.names(exercises.NOTEBOOKS[NOTEBOOKS.index(path)])
    expected = [f'{exercises.get(n).source}\n\nexercises.check("{n}", step)' for n in names]
    assert [code for code in sources(path, "code") if "exercises.check(" in code] == expected


@pytest.mark.parametrize("name", lessons.NAMES)
def test_a_lessons_failing_step_stands_in_a_cell_above_its_toggles(name):
    (path,) = [path for path in NOTEBOOKS if f"%graphlab lesson {name}" in sources(path, "code")]
    original = lessons.get(name)["original"].source
    assert f"{original}\n\nlesson.measure(step)" in sources(path, "code")


@pytest.mark.kernel
@pytest.mark.parametrize(
    "path",
    [pytest.param(p, marks=[pytest.mark.inductor] * (p == WITH_INDUCTOR)) for p in NOTEBOOKS],
    ids=lambda path: path.stem,
)
def test_it_runs_twice_in_one_kernel_and_shows_what_it_says(path, tmp_path, notebook_packages):
    first, second = run_passes(path, tmp_path, passes=2)
    for cells in (first, second):
        assert_claims_hold(path, cells)
    assert verdicts(first) == verdicts(second) != []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.kernel
@each_notebook
def test_on_an_accelerator_it_shows_what_it_says_and_finds_what_the_cpu_finds(
    path, tmp_path, accelerator, notebook_packages
):
    from nbformat.v4 import new_code_cell

    cells = code_cells(path)
    recorded = [i for i, cell in enumerate(cells) if cell.source.startswith("%%graphlab")]
    opening = cells[: recorded[-1] + 1]
    parts = [cells, [new_code_cell(HIDE_THE_ACCELERATOR)], opening]
    on_accelerator, _, on_cpu = run_in_one_kernel(parts, tmp_path)
    assert_claims_hold(path, on_accelerator)
    assert re.search(r"torch \S+ on cpu", shown(on_cpu))
    assert explanations(on_accelerator[: len(opening)]) == explanations(on_cpu) != []


@pytest.mark.kernel
def test_with_no_compiler_and_no_live_widgets_the_rest_still_shows(tmp_path, notebook_packages):
    (cells,) = run_passes(WITH_INDUCTOR, tmp_path, 1, CXX="no-such-compiler", GRAPHLAB_STATIC="1")
    text = shown(cells)
    assert text.count("Skipped. Inductor needs a C++ compiler") == 3
    assert re.search(r"norms_at_output +wrong-gradient.*\nflag_after_crash +skipped", text)
    assert "widget-view" not in json.dumps(cells)
