"""The plots that the toggles and the notebooks draw."""

import math
import subprocess
import sys
from xml.etree import ElementTree

import pytest

matplotlib = pytest.importorskip("matplotlib")

from graphlab import GraphlabError  # noqa: E402
from graphlab.view import plots  # noqa: E402

AWKWARD = "_a <b> costs $1 or $2"
DRAWINGS = [
    lambda: plots.gradient_errors({AWKWARD: {"g": 0.1}}),
    lambda: plots.learning_curves({AWKWARD: {"loss": [2.0, 1.0]}}),
    lambda: plots.peak_memory({AWKWARD: 2**20}),
]


def labels(plot):
    """Each piece of text in the picture, with its element."""
    return {each.text: each for each in ElementTree.fromstring(plot.svg).findall(".//{*}text")}


@pytest.mark.parametrize("draw", DRAWINGS)
def test_labels_stay_text_and_take_the_colour_of_the_page(draw):
    settings = matplotlib.rcParams.copy()
    plot = draw()
    assert AWKWARD in labels(plot) and "<b>" not in plot._repr_html_()
    assert all("currentColor" in each.get("style") for each in labels(plot).values())
    assert "#ffffff" not in plot.svg and "<style" not in plot.svg
    assert dict.items(matplotlib.rcParams) == dict.items(settings)


def test_a_larger_error_has_a_longer_bar_and_zero_and_nan_are_labelled():
    errors = {"a": 0.0, "b": 3e-9, "c": 20.0, "d": math.nan}
    found = labels(plots.gradient_errors({"run": errors}))
    ends = [float(found[text].get("x")) for text in ("0", "3e-09", "20")]
    assert ends[0] < ends[1] < ends[2]
    assert "not finite" in found


def test_a_curve_that_stops_being_finite_says_from_which_step():
    curves = {"late": [2.0, 1.0, math.nan], "never": [math.inf], "back": [math.nan, 1.0]}
    plot = plots.learning_curves({run: {"loss": values} for run, values in curves.items()})
    legend = {"late (loss not finite from step 3)", "never (loss not finite from step 1)", "back"}
    assert legend <= set(labels(plot))
    assert "late: loss not finite from step 3" in repr(plot)


def test_the_description_has_the_numbers():
    assert "loss 1" in repr(plots.learning_curves({"run": {"loss": [2.0, 1.0]}, "raised": {}}))
    assert "1.50 MiB" in repr(plots.peak_memory({"with": 3 * 2**19}))


@pytest.mark.parametrize("draw", [plots.gradient_errors, plots.learning_curves, plots.peak_memory])
def test_nothing_to_plot_is_one_sentence(draw):
    with pytest.raises(GraphlabError, match="to plot"):
        draw({})


def test_drawing_imports_neither_torch_nor_pyplot():
    program = (
        "import sys; from graphlab.view import plots; plots.peak_memory({'a': 1}); "
        "assert not {'torch', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
