"""An instructor writes a lesson in a file and in cells, in one real kernel."""

import pytest

nbformat = pytest.importorskip("nbformat")

from course_support import kernel, text_of  # noqa: E402
from own_lesson import LESSON, MODELS, SOURCE, VARIANTS  # noqa: E402

pytestmark = pytest.mark.kernel


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("instructor")


@pytest.fixture(scope="module")
def output_of(folder):
    def output_of(*sources):
        metadata = {"tags": ["raises-exception"]}
        cells = run(nbformat.v4.new_code_cell(source, metadata=metadata) for source in sources)
        (output,) = (output for cell in cells for output in cell.outputs)
        return output

    with kernel(folder) as run:
        run([nbformat.v4.new_code_cell("%load_ext graphlab")])
        yield output_of


def verdicts(output):
    return dict(line.split()[:2] for line in text_of(output).splitlines()[1:])


def test_a_file_is_read_again_each_time(folder, output_of):
    path, magic = folder / "ma leçon.py", "%graphlab lesson ma leçon.py"
    path.write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")
    assert verdicts(output_of(magic)) == {"original": "raises", "out_of_place": "correct"}
    path.write_text(SOURCE.replace("output + x", "output - x  # edited"), encoding="utf-8")
    edited = output_of(magic)
    assert verdicts(edited)["out_of_place"] == "wrong-gradient"
    assert "# edited" in edited.data["text/html"]
    path.write_text("\n1 / 0")
    assert "(line 2 of ma leçon.py): ZeroDivisionError" in output_of(magic).evalue


def test_steps_may_be_defined_in_cells_that_run_again(output_of):
    magic = "%graphlab lesson lesson"
    assert "no variants" in output_of(MODELS + LESSON, magic).evalue
    again = VARIANTS.replace("output + x", "x + output  # edited")
    shown = output_of(VARIANTS, again, magic)
    assert verdicts(shown) == {"original": "raises", "out_of_place": "correct"}
    assert "# edited" in shown.data["text/html"]
