import json

import pytest
from view.handmade import gan

from graphlab.view.widget import WIDGET_VIEW, explorer, mimebundle

pytest.importorskip("anywidget")
pytest.importorskip("pygraphviz")


def test_the_widget_carries_the_scene():
    assert json.loads(explorer(gan()).scene)["findings"][0]["kind"] == "modified-in-place"


def test_the_output_has_a_picture_and_text_for_viewers_that_run_no_script(monkeypatch):
    monkeypatch.delenv("GRAPHLAB_STATIC", raising=False)
    bundle = mimebundle(gan())
    assert bundle[WIDGET_VIEW]["model_id"]
    assert "<script" not in bundle["text/html"]
    assert 'src="data:image/svg+xml;base64,' in bundle["text/html"]
    for kind in ("text/html", "text/plain"):
        assert "critic.2.weight was changed" in bundle[kind]


def test_a_static_site_gets_the_explorer_itself(monkeypatch):
    monkeypatch.setenv("GRAPHLAB_STATIC", "1")
    bundle = mimebundle(gan())
    assert set(bundle) == {"text/html", "text/plain"}
    assert "mountExplorer(element, scene)" in bundle["text/html"]
