"""Imports point one way, and the lower layers need no torch."""

import ast
from pathlib import Path

import pytest

import graphlab

PACKAGE = Path(graphlab.__file__).parent
BASE = {"errors", "files", "trace"}
COURSE = {*BASE, "record", "compare", "lessons"}
MAY_IMPORT = {
    "trace": BASE,
    "diagnose": {*BASE, "diagnose"},
    "view": {*BASE, "view"},
    "record": {*BASE, "record", "torch"},
    "compare": {*BASE, "record", "compare", "torch"},
    "lessons": {*COURSE, "torch"},
    "exercises": {*COURSE, "exercises", "recording", "traces", "torch"},
}


def layers_imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, *rest = f"{prefix}{alias.name}".split(".")
                if top in ("torch", "graphlab"):
                    yield top if top == "torch" else (*rest, "graphlab")[0]


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_point_one_way(layer):
    imported = {name for path in (PACKAGE / layer).glob("*.py") for name in layers_imported(path)}
    assert imported and imported <= MAY_IMPORT[layer]
