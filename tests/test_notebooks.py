"""What the course's notebooks show in a real kernel: from the top, out of order, and edited."""

import json
import random
import re
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from cell_names import names_in
from course_support import (
    COURSE,
    NOTEBOOKS,
    code_cells,
    is_setup,
    kernel,
    prose,
    renamed,
    run_passes,
    text_of,
    with_source,
)
from prediction_support import assert_predictions_hold, question_asked

from graphlab import exercises, lessons, predictions
from graphlab.notebook.magics.mending import has_verdict_on_mend
from graphlab.recorder.torch_internals.compiler import donation_flag_is_per_thread

pytestmark = [pytest.mark.kernel, pytest.mark.usefixtures("notebook_packages")]

WITH_INDUCTOR = COURSE / "08-donated-buffers.ipynb"
COMPILING = (WITH_INDUCTOR, COURSE / "09-adjoint.ipynb")
CHAPTERS = [
    pytest.param(path, marks=[pytest.mark.inductor] * (path == WITH_INDUCTOR), id=path.stem)
    for path in NOTEBOOKS
]
EXACT, WRONG = r"(0|\S+e-1\d)\b", r"0\.[1-9]"


class Edit(NamedTuple):
    """A change that the prose tells the student to make in one cell, and what then shows."""

    old: str
    new: str
    shows: str = "Mended: "  # a pattern, in the output of that cell or of one that uses its names
    said: str | None = None  # the prose's words, where they do not quote `new`
    cell: str = ""  # some text of the cell, where several hold `old`


def explore_instead(shown_one, other, shows):
    old, new = (f'exercises.explore("{name}", {name})' for name in (shown_one, other))
    return Edit(old, new, shows)


def mend_reported(lesson, fix):
    old, new = (renamed(lessons.get(lesson)[each].source, "reported") for each in ("original", fix))
    return Edit(
        old, new, r"(?s)^correct.*\nMended", said="mend `reported` and run both cells again"
    )


DETACH_THE_STATE = Edit("state = rnn(piece, state)", "state = rnn(piece, state.detach())")
BUILD_OPTIMIZER = "optimizer = torch.optim.SGD(model.parameters(), lr=0.1)"
REPLACE_HEAD = "model[2] = nn.Linear(8, 1).to(device)"
ACCUMULATE = """    loss = slope * w / 4
    loss.backward()
print(f"the step applies {w.grad}")
optimizer.step()"""
EDITS = {
    "01-graphs": [
        Edit(
            "loss = logged.sum()",
            "loss = logged.sum().requires_grad_()",
            r"after the step: tensor\(\[1\., 2\.\].*\nNot mended yet",
        ),
        Edit("loss = logged.sum()", "loss = grown.sum()", r"step: tensor\(\[0\.7282.*\nMended"),
        explore_instead("frozen_judge", "summed_losses", r"squared\.item\(\)"),
    ],
    "02-versions": [
        Edit("grown += 1", "grown = grown + 1", r"w\.grad: tensor\(\[ 2\.718.*\nMended"),
        Edit(
            "percent = probabilities.detach()\npercent *= 100",
            "percent = probabilities.detach() * 100",
        ),
        Edit("w -= 0.1 * w.grad", "with torch.no_grad():\n    w -= 0.1 * w.grad"),
        Edit("first += 1", "first = first + 1"),
        Edit(
            "optimizer.step()\n    optimizer.zero_grad()\n    loss.backward()",
            "optimizer.zero_grad()\n    loss.backward()\n    optimizer.step()",
            said="move `optimizer.step()` to the end of the loop",
        ),
        explore_instead("detached_preview", "residual_add", r"prediction \+= x"),
    ],
    "03-freed-graphs": [
        Edit("loss_a.backward()", "loss_a.backward(retain_graph=True)", cell="--mend"),
        DETACH_THE_STATE._replace(cell="--mend graph-freed"),
        DETACH_THE_STATE._replace(cell="--mend modified-in-place"),
        explore_instead("carried_state", "shared_trunk", r"loss_b\.backward"),
    ],
    "04-bigan": [
        mend_reported("bigan", "second_forward"),
        explore_instead("simultaneous_rivals", "alternating_gan", r"opt_c\.step"),
    ],
    "05-molgan": [
        mend_reported("molgan", "detach"),
        Edit(
            "loss_g.backward(retain_graph=True)\n    loss_v.backward()",
            "loss_g.backward(retain_graph=True, inputs=list(generator.parameters()))\n"
            "    loss_v.backward(inputs=list(value.parameters()))",
            r"(?s)Mended.*whom:\n  loss_g [^\n]*\n  loss_v [^\n]*\nwrong-gradient",
            said="copy these two `backward` lines over its own",
        ),
        explore_instead("leaky_critic", "designer_and_appraiser", r"opt_d\.step"),
    ],
    "06-ganimator": [
        mend_reported("ganimator", "detach_both"),
        Edit(
            "fine(stretched.detach()) + stretched", "fine(stretched.detach()) + stretched.detach()"
        ),
        explore_instead("hidden_route", "three_stages", r"stage\(estimate\)"),
    ],
    "07-silent-gradients": [
        Edit("torch.from_numpy(array)", "torch.tensor(array)", r"\[1\.0, 2\.0\]\nMended"),
        Edit(
            "F.mse_loss(model(piece), target).backward()",
            "(F.mse_loss(model(piece), target) / 4).backward()",
            "^correct: ",
        ),
    ],
    "08-donated-buffers": [
        Edit(
            "early_images).backward()",
            "early_images).backward(retain_graph=True)",
            "(?s)^correct: .*Mended: ",
            said="pass `retain_graph=True` to the first `backward()` in `reported`",
            cell="def reported",
        ),
    ],
    "09-adjoint": [
        Edit(
            'torch.compile(model, backend="aot_eager")',
            'torch.compile(model, backend="aot_eager", dynamic=False)',
            "(?s)^correct: .*Mended: ",
            said="pass `dynamic=False` to `torch.compile` in `reported`",
            cell="def reported",
        ),
    ],
    "10-clinic": [
        Edit("total = total + model(batch).square().mean()", "total = model(batch).square().mean()")
    ],
    "11-nan": [
        Edit("(squared + 1e-12).sqrt()", "(squared + 0.1).sqrt()", r"relative error 0\.00"),
        Edit("(squared + 1e-12).sqrt()", "squared.sqrt() + 1e-12", "gradient that is not finite"),
        Edit("squared.sqrt()", "(squared + 1e-12).sqrt()", cell="def reported"),
        Edit("room = 1 - action**2", "room = 1 - squashed**2"),
        Edit(
            "misses = rate * hours - rainfall",
            "misses = rate * hours[known] - rainfall[known]",
            r"gradient: -7\.0\nMended: ",
        ),
    ],
    "12-not-learning": [
        Edit(
            "layer.weight = nn.Parameter(weight)\nloss = F.mse_loss(layer(x), y)",
            "loss = F.mse_loss(F.linear(x, weight, layer.bias), y)",
            said="`nn.Parameter`, and replace `layer(x)` with `F.linear(x, weight, layer.bias)`",
        ),
        Edit(
            f"{BUILD_OPTIMIZER}\n{REPLACE_HEAD}",
            f"{REPLACE_HEAD}\n{BUILD_OPTIMIZER}",
            r"4 of 4\nMended",
            said="swap the line that starts with `optimizer =` and the line that starts with",
        ),
        Edit(
            "2 * w\n",
            "2 * w\n    optimizer.zero_grad()\n",
            r"step 3: \.grad 2\.0, w -0\.6\nMended",
            said="add the line `optimizer.zero_grad()` just above `loss.backward()`",
        ),
        Edit(
            f"    optimizer.zero_grad()\n{ACCUMULATE}",
            f"{ACCUMULATE}\noptimizer.zero_grad()",
            r"applies 2\.5\nMended",
            said="move `optimizer.zero_grad()` out of the loop, to the very end of the cell",
        ),
        Edit("history.append(error)", "history.append(error.item())"),
        explore_instead("epoch_loss", "idle_student", r"opt_s never stepped"),
    ],
}

# What the prose says that the cells show, as patterns in their output.
CLAIMS = {
    "01-graphs": [
        r"same memory: True",
        r"w\.grad: tensor\(\[ 0\.8244, ",
        r"(?s)modified by an inplace operation.*discriminator\.2\.weight.*changed .* opt_d\.step",
    ],
    "02-versions": [
        r"a.clamp_\(\) +3\na = a \+ 1 +0",
        r"detach\(\) +same memory: True +version of base: 1 +in the graph: False",
        r"clone\(\) +same memory: False +version of base: 0 +in the graph: True",
        r"from \[2\.718, .* to \[3\.718, ",
        r"from \[0\.090\d*, .* to \[9\.0",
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
        r"Warning \(gradient-leak\): .* opt_v trained value on loss_g",
        r"Who trains whom:\n(.*generator +applied by opt_g.*\n.*value +applied by opt_v.*\n){2}",
        r"generator +opt_g +20 +-1\.000",
        r"reward of the first molecules: 0\.0",
        r"detach: reward 1,.*both_backwards: reward 0,.*detach_without_zeroing: reward 1,",
    ],
    "06-ganimator": [
        r"(?s)the same gradient in the coarse stage: True.*in the fine stage: True",
        r"all_backwards: coarse loss \S+ fine loss 0\.0[01]",
        r"arrived at the coarse weight: 2",
    ],
    "07-silent-gradients": [
        r"gradient: 206\.0 +version: 0",
        r"(?m)^one of the variables needed",
        r"gradient: \[70\.0, 80\.0\]",
        r"'fused': True\} +weight 3\.0 → 2\.5 +version 0 → 0",
        r"model +optimizer +3 +\+1\.000",
        r"TF32's digits 0\.000[1-9]\d?, wrong: data_update 0\.000[1-9]",
    ],
    "08-donated-buffers": [
        r"compiled: CompiledFunctionBackward",
        r"norms_at_output: reconstruction error 0\.000",
    ],
    "09-adjoint": [r"5 rows: fine\n(?!6 rows)", r"engine thread: \{'on_my_thread': False"],
    "10-clinic": [
        r"The graph behind total was freed",
        r"(?s)\(simultaneous updates\).*\(alternating updates\).*\ncritic: added",
    ],
    "11-nan": [
        r"born in the backward of sqrt",
        r"(?m)^correct: every gradient",
        r"small_constant: test loss (\S+); large_constant: test loss \1; skip_batch: test loss \d"
        r".*original: test loss not finite from step 7",
        r"born +\S+ +term = room\.log.* +log gave NaN, from values between -1",
        r"error: 2\.5, gradient: nan",
        r"came in with the data: rainfall holds NaN",
    ],
    "12-not-learning": [
        r"The loss goes from 5\.0\d to 1\.[56]",
        r"weight_net +optimizer +1 +wrong",
        r"(?m)^correct: every gradient",
        r"original: loss 1\.\d+; pass_weight: loss 0\.01",
        r"model\.0 +applied by optimizer \(3\)\n.*model\.2 +thrown away",
        r"\.grad 2\.0.*\n.*\.grad 4\.0.*\n.*\.grad 6\.0",
        r"400\.0 kB of\s+saved",
    ],
}
INDUCTOR_CLAIMS = [
    rf"backward 1: .*relative error {EXACT}\nbackward 2: .*relative error {WRONG}",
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
HIDE_THE_ACCELERATOR = (
    "import graphlab.lessons\ngraphlab.lessons._devices._accelerator = lambda: None"
)
SLOW = r"\.train\(|%graphlab (lesson|fix)|exercises\.|--diff"
# A cell's number, and an object's address.
DIFFERS_EACH_RUN = r"In ?\[\d+\] *|<ipython-input-[^>]*>|0x[0-9a-f]+"


def shown(cells):
    """All the output as text, after making sure that none of it is an error or a stray warning."""
    texts = []
    for cell in cells:
        for output in cell.outputs:
            text = text_of(output)
            assert output.output_type != "error", cell.source
            assert "GraphlabWarning" not in text, text
            if output.get("name") == "stderr":
                assert "Warning" not in text or "Donated buffers are now off" in text, text
            texts.append(text)
    return "".join(text if text.endswith("\n") else text + "\n" for text in texts)


def explanations(cells):
    """Each finding's headline, and its roles with their lines. Nodes differ between devices."""
    rows = r"^graphlab: .*|^  (?:saved|changed|freed|cut|compiled|needed) +\S+ +\S+"
    return [re.sub(r"In\[\d+\]| +", " ", row) for row in re.findall(rows, shown(cells), re.M)]


def assert_each_shows_the_same(first, again):
    def words(cell):
        return " ".join(re.sub(DIFFERS_EACH_RUN, "", shown([cell])).split())

    expected = {cell.id: words(cell) for cell in first}
    for cell in again:
        assert words(cell) == expected[cell.id], cell.source


def edited_and_affected(cells, edit):
    """The edited cell, the next one, and the later cells that use a name which it binds."""
    (at,) = [i for i, c in enumerate(cells) if edit.old in c.source and edit.cell in c.source]
    edited = with_source(cells[at], cells[at].source.replace(edit.old, edit.new, 1))
    bound = names_in(edited.source).bound
    users = [cell for cell in cells[at + 2 :] if names_in(cell.source).needed & bound]
    return [edited, *cells[at + 1 : at + 2], *users]


def exercise_in(cell):
    return re.search(r'exercises\.\w+\("(\w+)"', cell.source)[1]


def solved(cell):
    """An exercise's cell with its solution pasted in, and any other cell as it is."""
    check = re.search(r'exercises\.check\("(\w+)".*', cell.source)
    if check is None:
        return cell
    solution = renamed(exercises.get(check[1]).solution_source, check[1])
    return with_source(cell, f"{solution}\n\n{check[0]}")


def assert_solutions_pass(run, cells):
    answers = [solved(cell) for cell in cells if "exercises.check(" in cell.source]
    assert shown(run(answers)).count("✓ Right") == len(answers) > 0


def assert_claims_hold(path, cells, device=None):
    device = lessons.choose_device(device)
    claims = [rf"torch \S+ on {device}", *CLAIMS[path.stem]]
    if path == WITH_INDUCTOR and not lessons.why_no_inductor():
        claims += INDUCTOR_CLAIMS
    if path.stem == "09-adjoint" and donation_flag_is_per_thread():
        claims += PER_THREAD_CLAIMS + ENGINE_THREAD_CLAIMS * (device.type != "cpu")
    assert_predictions_hold(cells)
    text = shown(cells)
    assert [claim for claim in claims if not re.search(claim, text)] == []


@pytest.fixture(scope="module")
def notebook_packages():
    for package in ("nbclient", "ipykernel", "anywidget", "matplotlib", "pygraphviz", "torchviz"):
        pytest.importorskip(package)


@pytest.fixture(scope="module", params=CHAPTERS)
def chapter(request, tmp_path_factory, notebook_packages):
    """A notebook after Run All in a new kernel, which stays up for the tests that use it."""
    path, folder = request.param, tmp_path_factory.mktemp("course")
    cells = code_cells(path)
    with kernel(folder) as run:
        yield SimpleNamespace(path=path, folder=folder, cells=cells, run=run, first=run(cells))


def test_it_shows_what_it_says(chapter):
    assert_claims_hold(chapter.path, chapter.first)
    assert list(chapter.folder.iterdir()) == []


def test_a_cell_that_shows_nothing_is_tagged_as_set_up(chapter):
    assert [cell.source for cell in chapter.first if not cell.outputs and not is_setup(cell)] == []


def test_a_cell_that_is_meant_to_fail_shows_its_kind(chapter):
    """Any other outcome gets a verdict on the mend."""
    for cell in chapter.first:
        if re.search(r"(?m)^%%graphlab .*--mend ", cell.source):
            assert not has_verdict_on_mend(shown([cell])), cell.source


def test_no_cell_depends_on_which_ran_last(chapter):
    """From the bottom up, so each follows every later cell; the quick ones twice in a row."""
    order = []
    for cell in reversed(chapter.cells):
        is_slow = chapter.path in COMPILING or re.search(SLOW, cell.source)
        order += [cell] if is_slow else [cell, cell]
    assert_each_shows_the_same(chapter.first, chapter.run(order))


def test_an_edit_made_as_the_text_says_works_and_run_all_goes_on(chapter):
    asked = filter(None, (question_asked(cell.source) for cell in chapter.cells))
    text = "\n".join([*prose(chapter.path), *(predictions.get(name).then for name in asked)])
    for edit in EDITS.get(chapter.path.stem, []):
        assert (edit.said or edit.new) in text
        cells = edited_and_affected(chapter.cells, edit)
        unedited = [cell for cell in chapter.first if cell.id in {each.id for each in cells}]
        assert not re.search(edit.shows, shown(unedited)), edit
        assert re.search(edit.shows, shown(chapter.run(cells))), edit
        if any(
            names_in(cell.source).needed & names_in(cells[0].source).bound for cell in cells[1:]
        ):
            chapter.run(unedited[:1])


def test_each_exercise_passes_with_its_solution_pasted_in(chapter):
    if chapter.path in COMPILING:
        pytest.skip("These compile, so the sweep runs them.")
    assert_solutions_pass(chapter.run, chapter.cells)
    # The other tests expect the starting code, but need not wait for its check.
    starts = [cell for cell in chapter.cells if "exercises.check(" in cell.source]
    chapter.run(with_source(cell, cell.source.rpartition("\n")[0]) for cell in starts)


def test_after_run_all_an_explore_cell_still_shows_its_own_unsolved_exercise(chapter):
    checks = [cell for cell in chapter.cells if "exercises.check(" in cell.source]
    first = next((cell for cell in chapter.cells if "exercises.explore(" in cell.source), None)
    if first is None or exercise_in(first) == exercise_in(checks[-1]):
        pytest.skip("No exercise follows an explore cell.")
    chapter.run([solved(checks[-1])])
    (explored,) = chapter.run([first])
    chapter.run(checks[-1:])
    assert shown([explored]).startswith("The check refuses this step")
    assert f"def {exercise_in(first)}(" in explored.outputs[-1].data["text/html"]


@pytest.mark.sweep
@pytest.mark.parametrize("path", CHAPTERS)
def test_on_each_device_it_runs_twice_and_in_any_order(path, tmp_path, device):
    cells = code_cells(path)
    with kernel(tmp_path) as run:
        if device == "cpu":
            run([with_source(cells[0], HIDE_THE_ACCELERATOR)])
        first = run(cells)
        assert_claims_hold(path, first, device)
        assert_each_shows_the_same(first, run(cells))
        assert_each_shows_the_same(first, run(random.Random(0).sample(cells, len(cells))))
        assert_solutions_pass(run, cells)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_on_an_accelerator_it_shows_what_it_says_and_finds_what_the_cpu_finds(
    path, tmp_path, accelerator
):
    cells = code_cells(path)
    recorded = [cell for cell in cells if re.search(r"(?m)^%%graphlab\b", cell.source)]
    needed = set().union(*(names_in(cell.source).needed for cell in recorded))
    again = [
        cell
        for cell in cells
        if cell in recorded or is_setup(cell) or names_in(cell.source).bound & needed
    ]
    with kernel(tmp_path) as run:
        on_accelerator = run(cells)
        _, *on_cpu = run([with_source(cells[0], HIDE_THE_ACCELERATOR), *again])
    assert_claims_hold(path, on_accelerator)
    assert re.search(r"torch \S+ on cpu", shown(on_cpu))
    same_cells = [on_accelerator[cells.index(cell)] for cell in again]
    assert explanations(same_cells) == explanations(on_cpu)
    assert explanations(on_cpu) or "Warning (" in shown(on_cpu)


def test_with_no_compiler_and_no_live_widgets_the_rest_still_shows(tmp_path):
    (cells,) = run_passes(WITH_INDUCTOR, tmp_path, 1, CXX="no-such-compiler", GRAPHLAB_STATIC="1")
    text = shown(cells)
    assert text.count("Skipped. Inductor needs a C++ compiler") == 3
    assert re.search(r"norms_at_output +wrong-gradient.*\nflag_after_crash +skipped", text)
    assert "widget-view" not in json.dumps(cells)
