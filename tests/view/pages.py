"""Opening the offline page in Chromium."""

import runpy
from contextlib import ExitStack, suppress

import pytest
from browser_support import Tab

import graphlab
from graphlab.api.traces import timeline_of
from graphlab.view.page import page_html


@pytest.fixture
def visit(chromium, tmp_path):
    """Opens a trace, a timeline or some HTML. No page may log an error or ask for anything."""
    with ExitStack() as stack:
        tabs = []

        def visit(content, **options):
            path = tmp_path / f"{len(tabs)}.html"
            content = timeline_of(content) if isinstance(content, graphlab.Trace) else content
            path.write_text(content if isinstance(content, str) else page_html(content), "utf-8")
            tabs.append(stack.enter_context(Tab(chromium, **options)))
            tabs[-1].page.goto(path.as_uri())
            return tabs[-1].page

        yield visit
        for tab in tabs:
            assert tab.errors == []
            assert tab.requests_outside(tmp_path.as_uri()) == []


def record(tmp_path, program, **options):
    script = tmp_path / "train.py"
    script.write_text("import torch\nfrom torch import nn\n" + program)
    with suppress(RuntimeError), graphlab.record(**options) as trace:
        runpy.run_path(str(script))
    return trace


def card(page, name):
    return page.locator(".graph").get_by_role("button", name=name, exact=True)
