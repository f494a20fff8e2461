from xml.etree import ElementTree

import pytest
from view.handmade import gan, unrolled

from graphlab.errors import GraphlabError
from graphlab.trace.timeline import Timeline
from graphlab.view.export import to_dot, to_svg
from graphlab.view.graphviz_layout import dot_to_svg

pygraphviz = pytest.importorskip("pygraphviz")


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).findall(".//{*}text")]


def test_the_picture_shows_the_stale_tensor_and_folds_the_rest():
    shown = texts(to_svg(gan()))
    assert "critic.2.weight [5, 1]: STALE, saved at v0" in shown
    assert "backward stopped here" in shown
    assert "generator (3 nodes)" in shown


def test_the_way_to_the_fault_is_marked():
    graph = pygraphviz.AGraph(string=to_dot(gan()))
    assert sum(edge.attr["penwidth"] == "2.5" for edge in graph.edges()) == 4


@pytest.mark.parametrize("name", ['a"]; b [label="x', "<img src=x onerror=y>", r"\N&amp;\\"])
def test_names_stay_text(name):
    assert f"{name}.2.weight" in texts(to_svg(gan(critic=name)))


def test_a_huge_graph_makes_a_small_picture():
    assert len(pygraphviz.AGraph(string=to_dot(unrolled(20_000)))) < 30


def test_an_empty_trace_says_so():
    assert texts(to_svg(Timeline())) == ["No graph was recorded."]


def test_torchviz_source_is_laid_out():
    torch = pytest.importorskip("torch")
    torchviz = pytest.importorskip("torchviz")
    loss = torch.ones(2, requires_grad=True).exp().sum()
    assert "ExpBackward0" in texts(dot_to_svg(torchviz.make_dot(loss).source))


def test_bad_dot_source_is_refused_in_a_sentence():
    with pytest.raises(GraphlabError, match="could not lay out"):
        dot_to_svg("digraph { -> }")
