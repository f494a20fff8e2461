"""A lesson of an instructor's own, from a file or a variable."""

import dataclasses
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from own_lesson import LESSON, MODELS, SOURCE, VARIANTS

import graphlab
from graphlab import GraphlabError, GraphlabWarning, lessons
from graphlab.cli import main

SECOND = "\nimport dataclasses\nother = dataclasses.replace(lesson, name='other')\n"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def write(source, name="mine.py"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(source, encoding="utf-8")
    return name


def with_argument(argument):
    return SOURCE.replace("build=build", f"build=build, {argument}")


def test_a_file_as_windows_saves_it_is_checked_and_its_lines_are_quoted(capsys):
    path = Path("Mes leçons", "leçon #1.py")
    path.parent.mkdir()
    path.write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")
    assert main(["check", str(path), "--json", "out.json"]) == 0
    assert "2 of 2 verdicts" in capsys.readouterr().out
    assert json.loads(Path("out.json").read_text())["lessons"][0]["name"] == "résidu"
    lesson = lessons.load(path)
    assert ("-", "    output += x  # écrase") in lesson.diff("out_of_place")
    with pytest.raises(RuntimeError), graphlab.record() as trace:
        lesson.original.step(**lesson.setup())
    assert trace.findings[0].culprit.text == "output += x  # écrase"


def test_a_verdict_that_is_not_as_taught_gives_exit_code_1(capsys):
    assert main(["check", write(SOURCE.replace('"raises"', '"correct"'))]) == 1
    assert "the lesson teaches correct" in capsys.readouterr().out


def test_an_edit_to_the_file_or_its_neighbour_shows_at_the_next_load():
    for width, sign in ("4+", "5-"):
        write(MODELS.replace("4", width), "week1/parts/models.py")
        steps = VARIANTS.replace("output + x", f"output {sign} x")
        path = write("from parts.models import build" + LESSON + steps, "week1/mine.py")
        lesson = lessons.load(path)
        assert lesson.setup()["model"].in_features == int(width)
        assert f"output {sign} x" in lesson["out_of_place"].source
        assert bool(lesson.measure("out_of_place")) == (sign == "+")


def test_each_folder_has_its_own_neighbours_and_installed_modules_stay():
    for width in "45":
        write(MODELS.replace("4", width), f"{width}/models.py")
        write("", f"{width}/colorsys/notes.txt")
        write("import colorsys\nfrom models import build" + LESSON + VARIANTS, f"{width}/mine.py")
    first, colorsys = lessons.load("4/mine.py"), sys.modules["colorsys"]
    second = lessons.load("5/mine.py")
    assert [each.setup()["model"].in_features for each in (first, second)] == [4, 5]
    assert sys.modules["colorsys"] is colorsys


def test_a_step_may_import_a_neighbour_and_guarded_code_does_not_run(monkeypatch):
    monkeypatch.delitem(sys.modules, "late_neighbour", raising=False)
    write("", "week1/late_neighbour.py")
    source = SOURCE.replace("    sgd.step()", "    import late_neighbour\n    sgd.step()")
    path = write(source + "if __name__ == '__main__':\n    1 / 0\n", "week1/mine.py")
    assert lessons.load(path).measure("out_of_place")


def test_the_variable_may_have_any_name_and_an_alias():
    source = SOURCE.replace("lesson =", "alias = mine =").replace("@lesson", "@mine")
    assert lessons.load(write(source)).name == "résidu"


def test_check_takes_all_of_a_files_lessons_and_load_asks_for_one(capsys):
    write(SOURCE + SECOND)
    assert main(["check", "mine.py", "mine.py:other"]) == 0
    assert "4 of 4 verdicts" in capsys.readouterr().out
    assert lessons.load("mine.py:other").name == "other"
    with pytest.raises(GraphlabError, match=r"choose from mine.py:lesson, mine.py:other"):
        lessons.load("mine.py")


def test_two_lessons_with_one_name_are_both_judged():
    bad, good = write(SOURCE.replace('"raises"', '"correct"'), "bad.py"), write(SOURCE)
    assert main(["check", bad, good, "--json", "out.json"]) == 1
    assert len(json.loads(Path("out.json").read_text())["lessons"]) == 2


def test_a_file_may_extend_a_copy_of_a_lesson_of_the_course():
    source = """
import dataclasses
from graphlab import lessons
molgan = lessons.get("molgan")
mine = dataclasses.replace(molgan, title="Mine")
@mine.variant("Nothing", "wrong-gradient", "")
def nothing(): ...
"""
    assert "nothing" in lessons.load(write(source)).variants
    assert "nothing" not in lessons.get("molgan").variants


def test_a_variable_is_found_but_never_hides_a_lesson_of_the_course():
    mine, molgan = lessons.load(write(SOURCE)), lessons.get("molgan")
    assert lessons.load("mine", {"mine": mine}) is mine
    assert lessons.load("week.one", {"week": SimpleNamespace(one=mine)}) is mine
    assert lessons.load("molgan", {"molgan": molgan}) is lessons.load("molgan", {"molgan": 1})
    with pytest.warns(GraphlabWarning, match="give its variable another name"):
        assert lessons.load("molgan", {"molgan": mine}) is molgan


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "Name a lesson; choose from bigan"),
        ("number", "number is of type int, and not a Lesson"),
        ("number.lesson", "'lesson' is not defined there"),
        ("mine", "for the file, write mine.py"),
        ("yours", "no lesson 'yours'; choose from bigan.* a .py file or a variable"),
        ("yours.py", "Cannot read yours.py: No such file"),
        ("mine.ipynb", "is a notebook"),
        ("mine.py:lessen", "no variable 'lessen'; choose from lesson"),
        ("mine.py:build", "build is of type function"),
    ],
)
def test_a_bad_name_gets_a_sentence(name, message):
    write(SOURCE)
    with pytest.raises(GraphlabError, match=message):
        lessons.load(name, {"number": 1})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "mine.py holds no lesson"),
        ("\n1 / 0", "Cannot load mine.py (line 2 of mine.py): ZeroDivisionError"),
        ("raise SystemExit(0)", "(line 1 of mine.py): SystemExit"),
        ("def (", "SyntaxError: invalid syntax (mine.py, line 1)"),
        ("import no_such_neighbour", "No module named 'no_such_neighbour'"),
        (MODELS + LESSON, "no variants in the lesson résidu"),
        (SOURCE.replace("build=build, ", ""), "required keyword-only argument: 'build'"),
        (SOURCE.replace('{"plain": reference}', "reference"), "references of the lesson"),
        (SOURCE.replace('"correct"', '"corect"'), "'corect' is not a verdict; choose from raises"),
        (SOURCE.replace("original(model", "original(net"), "variant original of the lesson"),
        (SOURCE.replace("reference(model", "reference(net"), "reference plain of the lesson"),
        (SOURCE.replace("nn.Linear", "nn.Liner"), "(line 6 of mine.py): AttributeError"),
        (SOURCE.replace("return {", "{"), "must return a dictionary"),
        (SOURCE.replace("exact_step({", "exact_stop({"), "(line 14 of mine.py): NameError"),
        (SOURCE.replace("exact_step({", "({"), "The reference neither stepped an optimizer"),
        (with_argument("measured_steps=0"), "measured_steps of the lesson résidu must be 1 or"),
        (with_argument("evaluate=lambda x: x.mean()"), "one number for each metric"),
        (with_argument("evaluate=lambda x: {'x': x}"), "one number for each metric"),
        (with_argument("evaluate=lambda x: x.nope"), "Cannot evaluate the lesson résidu (line 17"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_gets_a_sentence_and_exit_code_2(source, message, capsys):
    assert main(["check", write(source)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_two_variants_of_one_name_are_not_merged_in_silence():
    with pytest.warns(GraphlabWarning, match="Two variants are named original"):
        lessons.load(write(SOURCE.replace("def out_of_place", "def original")))


def test_without_an_original_the_first_variant_stands_in():
    lesson = lessons.load(write(SOURCE.replace("def original", "def reported")))
    assert lesson.original.name == "reported"
    assert ("+", "    output = output + x") in lesson.diff("out_of_place")


def test_a_lesson_trains_only_if_it_can_be_evaluated():
    lesson = lessons.load(write(SOURCE))
    with pytest.raises(GraphlabError, match="no toy task"):
        lesson.train("out_of_place")
    lesson = dataclasses.replace(lesson, evaluate=lambda model: {"size": model.in_features})
    assert lesson.train("out_of_place", steps=2).curves == {"size": [4, 4]}
    wrapped = dataclasses.replace(lesson, evaluate=lambda *args, **named: {"rows": len(named["x"])})
    assert wrapped.train("out_of_place", steps=1).curves == {"rows": [8]}
