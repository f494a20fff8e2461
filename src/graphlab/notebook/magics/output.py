"""What the magics display."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from IPython.display import display

from graphlab.api.traces import Trace, timeline_of
from graphlab.errors import GraphlabError, GraphlabWarning
from graphlab.trace.credentials import masked, masked_lines
from graphlab.trace.timeline import Timeline
from graphlab.view.explanation import explanation_html
from graphlab.view.text import explain

_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def show_explanation(timeline: Timeline) -> None:
    display({"text/plain": explain(timeline), "text/html": explanation_html(timeline)}, raw=True)


def show_explorer(trace: Trace) -> None:
    try:
        bundle = trace._repr_mimebundle_()
    except Exception as fault:  # the explanation matters more than the picture
        show_explanation(timeline_of(trace))
        warnings.warn(f"graphlab could not draw this trace ({fault}).", GraphlabWarning, 1)
    else:
        display(bundle, raw=True)


def cell_traceback(shell: Any, error: BaseException) -> list[str]:
    """The traceback as IPython would draw it had the cell run with no magic, but masked."""
    link = error.__traceback__
    while link and link.tb_frame.f_globals.get("__name__", "").startswith(
        "graphlab.notebook.magics"
    ):
        link = link.tb_next
    parts = shell.InteractiveTB.structured_traceback(type(error), error, link, tb_offset=0)
    return list(map(_masked_in_colour, parts))


def _masked_in_colour(text: str) -> str:
    """Colours stand between a name and its value, so a line with a credential loses them."""
    plain = _COLOUR.sub("", text).split("\n")
    lines = zip(text.split("\n"), plain, masked_lines(plain), strict=True)
    return "\n".join(coloured if safe == bare else safe for coloured, bare, safe in lines)


def render_as(error: BaseException, lines: list[str]) -> None:
    """Have IPython print `lines` for `error`, once."""

    def render() -> list[str]:
        del vars(error)["_render_traceback_"]
        return lines

    vars(error).setdefault("_render_traceback_", render)


@contextmanager
def in_one_sentence() -> Iterator[None]:
    try:
        yield
    except GraphlabError as error:
        render_as(error, [masked(f"graphlab: {error}")])
        raise
