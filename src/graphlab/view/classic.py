"""The classic torchviz picture, with no system Graphviz."""

from graphlab.view.graphviz_layout import dot_to_svg


def classic_svg(dot_source: str) -> str:
    """Lay out the DOT source that torchviz wrote."""
    return dot_to_svg(dot_source)
