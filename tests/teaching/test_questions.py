"""Questions, and finding them by name."""

import sys

import pytest
from course_support import NOTEBOOKS, code_cells
from nbformat.v4 import new_code_cell, new_output
from prediction_support import assert_predictions_hold, question_asked

from graphlab import GraphlabError, chapters, predictions
from graphlab.predictions import Question

CHAPTER = """
from graphlab.predictions import Question
QUESTIONS = [Question("twice", "How much?", {"2": "^grad: 2$", "4": "^grad: 4$"}, "It adds.", "4")]
"""


@pytest.fixture
def add_chapter(tmp_path, monkeypatch):
    """The package holds only the chapters that the test adds."""

    def add(name):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("NUMBER = 1")
        (tmp_path / name / "questions.py").write_text(CHAPTER)

    monkeypatch.setattr(chapters, "__path__", [str(tmp_path)])
    predictions._questions.cache_clear()
    yield add
    predictions._questions.cache_clear()
    for path in tmp_path.iterdir():
        del sys.modules[f"graphlab.chapters.{path.name}"]
        del sys.modules[f"graphlab.chapters.{path.name}.questions"]
        delattr(chapters, path.name)


def test_the_course_asks_each_of_its_questions_once():
    asked = [question_asked(cell.source) for path in NOTEBOOKS for cell in code_cells(path)]
    assert sorted(filter(None, asked)) == sorted(predictions.names())


def test_a_new_chapter_needs_no_list_and_a_near_miss_is_pointed_to_it(add_chapter):
    add_chapter("new_chapter")
    assert predictions.get("twice").ask == "How much?"
    with pytest.raises(GraphlabError, match=r"no question 'twise'.*Did you mean twice\?"):
        predictions.get("twise")


def test_two_questions_cannot_share_a_name(add_chapter):
    add_chapter("one")
    add_chapter("other")
    with pytest.raises(GraphlabError, match=r"Two questions .* 'twice'"):
        predictions.names()


@pytest.mark.parametrize(
    ("choices", "problem"),
    [
        ({"A": "a"}, "two or more choices"),
        (["A", "B"], "a dict"),
        ({"B": "b", "C": "c"}, "expects 'A', which is not a choice"),
        ({"A": "a", "B": "tensor("}, "bad pattern for 'B'"),
    ],
)
def test_a_badly_made_question_is_refused(choices, problem):
    with pytest.raises(GraphlabError, match=f"'mine'.*{problem}"):
        Question("mine", "Well?", choices, "So.", expected="A")


@pytest.mark.parametrize("wrong", ["grad: 2", "grad: 6", "grad: 2\ngrad: 4"])
def test_the_check_of_the_notebooks_wants_the_expected_choice_alone(add_chapter, wrong):
    def cell(text):
        output = new_output("display_data", {"text/plain": text})
        return new_code_cell("%%graphlab_predict twice\nrun()", outputs=[output])

    add_chapter("new_chapter")
    assert_predictions_hold([cell("first\ngrad: 4\nlast")])
    with pytest.raises(AssertionError, match="twice"):
        assert_predictions_hold([cell(wrong)])
