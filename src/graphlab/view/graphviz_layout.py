"""Laying out DOT source with the Graphviz that pygraphviz bundles."""

from __future__ import annotations

import os
from functools import cache
from typing import Any

from graphlab.errors import GraphlabError


def dot_to_svg(dot_source: str) -> str:
    """The `<svg>` element alone, so that it can be saved as a file or put in a page."""
    pygraphviz = _pygraphviz()
    try:
        graph = pygraphviz.AGraph(string=dot_source)
    except ValueError:
        raise GraphlabError("Graphviz cannot read this DOT source.") from None
    svg = graph.draw(format="svg", prog="dot").decode("utf-8", errors="replace")
    return svg[svg.index("<svg") :]


@cache
def _pygraphviz() -> Any:
    try:
        import pygraphviz
    except ImportError:
        raise GraphlabError(
            "Drawing this graph needs pygraphviz, which is not installed."
        ) from None
    # When it first measures text, the bundled fontconfig complains of a newer system's settings.
    # That goes straight to the process's stderr, and would land in the student's cell.
    with open(os.devnull, "w") as nowhere:
        stderr = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            pygraphviz.AGraph(string="digraph { a }").draw(format="svg", prog="dot")
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
    return pygraphviz
