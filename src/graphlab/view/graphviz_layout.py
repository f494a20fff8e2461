"""Laying out DOT source with the Graphviz that pygraphviz bundles.

It runs in a process of its own: Graphviz can crash, which must not cost a student the kernel, and
its font library writes warnings straight to stderr.
"""

from __future__ import annotations

import subprocess
import sys
from importlib.util import find_spec

from graphlab.errors import GraphlabError

# Graphviz 14 corrupts memory on an empty line of a label, and torchviz writes those.
_PROGRAM = r"""
import sys
sys.path[:] = sys.argv[1:]
import pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
for node in graph:
    if "\n" in (label := node.attr.get("label") or ""):
        node.attr["label"] = "\n".join(line or " " for line in label.split("\n"))
sys.stdout.buffer.write(graph.draw(format="svg", prog="dot"))
"""


def dot_to_svg(dot_source: str) -> str:
    """The `<svg>` element alone, so that it can be saved as a file or put in a page."""
    if find_spec("pygraphviz") is None:
        raise GraphlabError("Drawing this graph needs pygraphviz, which is not installed.")
    result = subprocess.run(
        [sys.executable, "-c", _PROGRAM, *filter(None, sys.path)],
        input=dot_source.encode(errors="replace"),
        capture_output=True,
    )
    svg = result.stdout.decode(errors="replace")
    if result.returncode or "<svg" not in svg:
        complaints = result.stderr.decode(errors="replace").strip().splitlines()
        reason = complaints[-1] if result.returncode > 0 and complaints else "it crashed"
        raise GraphlabError(f"Graphviz could not lay out this graph ({reason}).")
    return svg[svg.index("<svg") :]
