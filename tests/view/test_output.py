import pytest
from view.handmade import gan

from graphlab.view.page import mimebundle

pytest.importorskip("pygraphviz")


def test_the_output_has_the_explorer_and_for_viewers_that_run_no_script_a_picture_and_text():
    bundle = mimebundle(gan())
    static, _, script = bundle["text/html"].partition("<script")
    assert "mountExplorer(element, scene)" in script
    assert 'src="data:image/svg+xml;base64,' in static
    for text in (static, bundle["text/plain"]):
        assert "critic.2.weight was changed" in text
